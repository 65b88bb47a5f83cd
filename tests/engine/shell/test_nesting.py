"""The scripts that a job starts are checked too, and otherwise run as in the shell."""

import sys

import pytest

from tests.support.decks import log_of
from tests.support.projects import write_files
from tests.support.shells import CRASH, assert_as_in_the_shell, outcome

FIRST = "sh -c :"  # so that what follows is not the job's own script
PIPED = f"{CRASH} | tee log"


def write(folder, files):
    write_files({folder / name: text for name, text in files.items()})


@pytest.mark.parametrize(
    "text",
    [
        "bash inner.sh",
        "sh inner.sh; echo later",
        "./inner.sh",
        "./no-suffix",
        "PATH=.:$PATH; inner.sh",
        'here=$PWD; cd /; cd "$here"; A=1 timeout 60 sh -e "$here/inner.sh" | cat',
        "cp inner.sh made.sh; sh made.sh",
        "sh middle.sh",
        "sh inner.sh & wait",
        "sh inner.sh || exit 1",
        "for n in 1 2; do sh last.sh && break; done; true",
        "sh last.sh || true; sh last.sh; true",
        ". ./inner.sh",
        'for f in ./inner.sh; do . "$f"; done',
        ". ./library.sh; train; true",
        ". ./launch.sh; wait",
        f'sh -c "{PIPED}"; true',
        f'line="{PIPED}"; bash -c "$line"',
        f'line="{PIPED}"; eval "$line"; true',
        f'echo 1 | xargs -n1 sh -c "{PIPED}; true"',
        "best=$(sh tool/train.sh)",
        "sh tool/train.sh",
    ],
)
def test_a_crash_in_a_pipeline_further_down_fails_the_job(shell, tmp_path, text):
    files = {
        "inner.sh": f"{PIPED}\necho finished",
        "no-suffix": f"#!/bin/sh\n{PIPED}\n",
        "last.sh": PIPED,
        "middle.sh": "echo start; bash inner.sh; echo end",
        "library.sh": f"train() {{ {PIPED}; }}",
        "launch.sh": f"{CRASH} &",
        "tool/pyvenv.cfg": "",
        "tool/train.sh": f"PY={sys.executable}; $PY crash.py | gzip >log; true",
        "crash.py": "raise SystemExit(3)",
    }
    write(tmp_path, files)
    for name in ("inner.sh", "no-suffix"):
        (tmp_path / name).chmod(0o755)
    assert outcome([shell, "-c", f"{FIRST}; {text}"], tmp_path)[0] == 3


@pytest.mark.parametrize("first", ["", f"{FIRST}; "])
@pytest.mark.parametrize(
    "text",
    [
        "sh last.sh || echo handled",
        "if ! bash strict.sh; then echo handled; fi",
        "sh middle.sh | cat; [ $? = 0 ] || echo handled",
        ". ./last.sh || echo handled",
        ". ./library.sh; train || echo handled",
        "f() { sh last.sh; }; f || echo handled",
        "for n in 3 0; do sh retried.sh $n && break; done; echo handled",
        f'sh -c "{PIPED}" || echo handled',
    ],
)
def test_a_failure_further_down_that_the_caller_handles_fails_nothing(shell, tmp_path, first, text):
    files = {
        "last.sh": PIPED,
        "strict.sh": f"set -e; {PIPED}; echo finished",
        "middle.sh": "sh last.sh",
        "library.sh": f"train() {{ {PIPED}; }}",
        "retried.sh": "sh -c 'echo step; exit $0' $1 | uniq -d; [ $1 = 3 ] && exit 3; echo step",
    }
    write(tmp_path, files)
    assert outcome([shell, "-c", first + text], tmp_path) == (0, "step\nhandled\n")


@pytest.mark.parametrize("first", ["", f"{FIRST}; "])
def test_a_script_in_the_background_may_be_handled_by_its_wait(shell, tmp_path, first):
    write(tmp_path, {"last.sh": PIPED})
    text = f"{first}sh last.sh & wait $! || echo handled"
    assert outcome([shell, "-c", text], tmp_path) == (0, "step\nhandled\n")


PROBES = f"""
    {sys.executable} -c 'import no_such' 2>&1 | sed 1q >/dev/null
    no-such-compiler --version 2>&1 | sort >/dev/null
    version=`sh -c 'exit 1' | cat`; other=$(sh -c 'exit 1' | cat)
    sh -c 'exit 1' & wait
    echo configured
"""


@pytest.mark.parametrize(
    "text",
    [
        "sh configure",
        "./configure",
        ". ./conda/etc/conda.sh",
        ". ./.nvm/nvm.sh; sh clone/build.sh; sh third_party/build.sh",
        'eval "$(cat configure)"',
        "sh -n place.sh; bash place.sh a 'b c' <place.sh; ./place.sh; sh ./place.sh",
        ". ./sets.sh; echo $? $kept; f",
        "f=./sets.sh; . $f; . ./missing.sh 2>/dev/null",
        'a="x  y"; eval "b=\\$a"; eval echo \'"$b"\' "|" cat; eval "c=1;" "echo \\$c"',
        "./missing.sh 2>/dev/null; echo $?; ./sets.sh 2>/dev/null; echo $?",
        "echo place.sh | xargs grep -c sh; find . -name sets.sh -exec sh {} \\;",
        "sh flood.sh | head -1",
        "export LC_ALL= LC_CTYPE= LANG=C; sh environment.sh",
        "sh pid.sh >pid & wait; [ $(cat pid) = $! ] && echo same",
    ],
)
def test_other_scripts_do_just_what_they_do_in_the_shell(shell, tmp_path, text):
    files = {
        **dict.fromkeys(("conda/etc/conda.sh", ".nvm/nvm.sh", "clone/build.sh"), PROBES),
        "third_party/build.sh": PROBES,
        **dict.fromkeys(("conda/conda-meta/history", "clone/.git/HEAD"), ""),
        "configure": f"\n    #!/bin/sh{PROBES}".lstrip(),
        "place.sh": '#!/bin/bash\necho "$0" $# "$@" | cat; [ -f /dev/stdin ] && head -1; :',
        "sets.sh": "kept=$(echo a | cat); f() { echo b | cat; }; echo c | cat; return 4",
        "flood.sh": f"yes | {sys.executable} -c 'while 1: print(1)' 2>errors",
        "environment.sh": "env | grep ^L | sort; grep SigIgn /proc/self/status",
        "pid.sh": "echo $$ | cat",
    }
    write(tmp_path, files)
    for name in ("configure", "place.sh"):
        (tmp_path / name).chmod(0o755)
    assert_as_in_the_shell([shell, "-c", f"{FIRST}; {text}"], tmp_path)


def test_a_script_further_down_knows_its_place_and_gets_exported_functions(tmp_path):
    inner = 'echo "${BASH_SOURCE[0]}" $(dirname $BASH_SOURCE) $0 $1 $LINENO | cat; f'
    write(tmp_path, {"lib/inner.sh": inner})
    text = f"{FIRST}; f() {{ echo f; }}; export -f f; source lib/inner.sh a; bash lib/inner.sh b"
    assert_as_in_the_shell(["bash", "-c", text], tmp_path)


def test_a_job_still_runs_its_scripts_once_gpudeck_has_gone(tmp_path, monkeypatch):
    write(tmp_path, {"inner.sh": "echo a | cat"})
    text = f"{FIRST}; sh inner.sh; . ./inner.sh; eval 'echo a | cat'"
    text = f'sed -i s/gpudeck.engine/gone/ "$TMPDIR"/it*/helper.py; {text}'
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert outcome(["bash", "-c", text], tmp_path) == (0, "a\na\na\n")


def test_the_job_fails_and_its_log_says_what_could_not_be_checked(deck):
    write_files({"inner.sh": f"echo `sh -c : | cat`\n{PIPED}"})
    (job,) = deck.wait(deck.run(["bash", "-c", f"{FIRST} && bash inner.sh"]))
    assert (job.state, job.exit_code) == ("failed", 3)
    assert "Line 1 of inner.sh cannot be checked" in log_of(deck, job)
