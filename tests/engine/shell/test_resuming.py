from contextlib import nullcontext

import pytest

from gpudeck import UserError
from gpudeck.engine.shell.resuming import check, resumed
from tests.support.projects import write_files


@pytest.mark.parametrize(
    "line",
    [
        "python t.py --lr 1@ 2>&1 | tee -a log",
        "cd src && A=1 python t.py@ >log && echo done # note",
        "python t.py >log --lr 1@",
        "python prepare.py; torchrun train.py@ && python score.py --on train.csv",
        "python make_train_split.py && python train.py@",
        "cat rows | my-trainer -v@ | grep loss",
        "timeout 2h python t.py --seed $(python seed.py)@ &\nwait\n",
        "python t.py \\\n  --from ${base.best}@;",
    ],
)
def test_the_arguments_go_to_the_trainer(line):
    command = ["bash", "-c", line.replace("@", "")]
    expected = ["bash", "-c", line.replace("@", " --resume '/a b'")]
    for shell in (True, False):
        assert resumed(command, shell, "--resume ${checkpoint}", "/a b") == expected


def test_shell_text_that_takes_arguments_gets_them_as_arguments():
    command = ["sh", "-c", 'python t.py "$@" | cat', "sh"]
    assert resumed(command, False, "${checkpoint}", "/a") == [*command, "/a"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sh a.sh && sh b.sh", "which of these commands trains"),
        ("python make_train_split.py && python main.py", "which of these commands trains"),
        ("python train_tokenizer.py && python main.py", "which of these commands trains"),
        (["sh", "a.sh"], "does not pass"),
        ("./a.sh | tee log", "does not pass"),
    ],
)
def test_arguments_that_would_not_reach_a_trainer_are_refused(deck, command, words):
    write_files({"a.sh": "#!/bin/sh\npython train.py", "b.sh": 'python train.py "$@"'})
    with pytest.raises(UserError, match=words):
        deck.run(command, resume_args="${checkpoint}")
    assert deck.run(["sh", "b.sh"], resume_args="${checkpoint}", hold=True).id == 1


@pytest.mark.parametrize(
    ("script", "passes"),
    [
        ("OUT=$1; python train.py --out $OUT", False),
        ('log() { echo "$1" "$@"; }; log start; python train.py', False),
        ('echo "$@"; python train.py # "$@"', False),
        ('python prepare.py "$@"; python train.py', False),
        ('OUT=$1; shift; python train.py --out $OUT "$@" | tee log', True),
        ('more=("${@:2}"); python train.py "${more[@]}"', True),
        ("python train.py $2 $3", True),
        ('main() { python train.py "$@"; }; main "$@"', True),
        ("while [ $# -gt 0 ]; do from=$1; shift; done; python train.py $from", True),
    ],
)
def test_a_script_must_pass_the_arguments_on(tmp_path, script, passes):
    (tmp_path / "run.sh").write_text(script)
    with nullcontext() if passes else pytest.raises(UserError, match="does not pass"):
        check(["bash", "run.sh", "out"], False, str(tmp_path), "--resume ${checkpoint}")
