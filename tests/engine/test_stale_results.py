import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from tests.support.decks import gpudeck, gpudeck_json, log_of
from tests.support.experiments import write
from tests.support.projects import finish, printed

PYTHON = sys.executable


def curve(every, scale, end=""):
    lines = (f"echo step {n}/20 loss 1 val_loss {scale / n:.4f}" for n in range(every, 21, every))
    write("\n".join((*lines, end)), "train.sh")


def test_a_stale_result_is_marked_everywhere_and_one_command_runs_it_again(deck):
    write("rate: 1", "conf.yaml")
    write("echo step 1 loss 1 val_loss 0.5; echo row >>$2", "train.sh")
    write("", "table.csv")
    fit = deck.run("sh train.sh conf.yaml table.csv", group="g")
    deck.wait([deck.run("true", after=fit.id), deck.run("sh train.sh - table.csv")])
    assert deck.stale() == [] and deck.job(1).code == deck.job(3).code is not None
    write("rate: 2", "conf.yaml")
    for command in (["ls"], ["show", "1"], ["report"], ["digest"]):
        assert "conf.yaml changed" in gpudeck(*command).stdout
    assert [job["stale"] for job in gpudeck_json("ls")] == ["conf.yaml changed", "follows #1", None]
    assert [row.id for row in deck.report(1, 3)] == [3, 1]
    assert "Queued again: #1, #2." in gpudeck("retry", "--stale").stderr
    deck.wait()
    assert deck.stale() == []


@pytest.mark.parametrize("end", ["", "exit 1"])
def test_a_run_that_starts_over_keeps_nothing_of_the_old_history(deck, end):
    curve(6, 0.036, end)
    deck.wait(deck.run("sh train.sh"))
    old = deck.job(1).code
    curve(10, 8)
    (job,) = deck.wait(deck.retry(1))
    assert job.best[:3] == ("val_loss", 0.4, 20) and job.code != old
    assert [row["step"] for row in deck.metrics(1)] == [10, 20]


def test_a_stale_result_is_not_resumed_from_its_own_checkpoint(deck):
    write('echo "from $1"; echo w >out/step_5.pt', "train.sh")
    deck.wait(deck.run("sh train.sh", output="out", resume_args="${checkpoint}"))
    deck.wait(deck.retry(1))
    assert "step_5.pt" in log_of(deck, 1)
    write('echo "mended, from $1."', "train.sh")
    deck.wait(deck.retry(1))
    assert "mended, from ." in log_of(deck, 1)


def test_a_retry_runs_the_mended_code_unless_told_otherwise(deck, project, monkeypatch):
    write("raise ValueError", "main.py")
    monkeypatch.setenv("WORD", "queued")
    deck.wait(deck.run([PYTHON, "main.py"], snapshot=True))
    monkeypatch.setenv("WORD", "later")
    write("import os; print(os.environ['WORD'])", "main.py")
    assert "the old code, though main.py changed" in gpudeck("retry", "--same-code", "1").stderr
    assert deck.wait(1)[0].state == "failed"
    assert "the present code, as main.py changed" in gpudeck("retry", "1").stderr
    assert printed(deck, deck.wait(1)[0]) == ["queued"]
    with pytest.raises(UserError, match="Keep one"):
        deck.retry(1, fresh=True, same_code=True)


@pytest.mark.parametrize(
    ("before", "after", "params"),
    [
        ("--lr ${lr}", "--lr 0.05", {"lr": 0.05}),
        ("--rate=${lr}", "--rate=0.05", {"rate": 0.05, "lr": 0.05}),
        ("${lr} x", "0.05 x", {"lr": 0.05}),
        ("${lr} x", "0.2 y", {"lr": 0.2}),
        ("conf/${lr}.yaml", "other.yaml", {}),
    ],
)
def test_a_copied_point_has_the_values_of_its_own_command(deck, before, after, params):
    gpudeck("run", "--hold", "--sweep", "lr=0.2", "--shell", f"echo {before}")
    assert deck.copy(1, command=f"echo {after}").params == params
    assert deck.edit(1, command=f"echo {after}")[0].params == params


def test_no_sweep_or_copy_saves_over_an_earlier_point(deck):
    write("echo $GPUDECK_JOB_ID >$2/model", "fit.sh")
    for _ in range(2):
        gpudeck("run", "--hold", "--sweep", "n=1", "--", "sh", "fit.sh", "${n}", "${output}")
    deck.copy(1, command="sh fit.sh 7 runs/fit-n1")
    finish(deck)
    deck.copy(1)
    models = {Path(job.output).name: Path(job.output, "model").read_text() for job in finish(deck)}
    assert models == {"fit-n1": "1\n", "fit-n1-2": "2\n", "fit-n7": "3\n", "fit-n1-3": "4\n"}


def test_only_like_is_ranked_with_like(deck):
    deck.run("echo step 1 loss 1 val_loss 0.1; exit 1", name="failed")
    deck.run("echo step 1 loss 0.01", name="lacking", select="bleu:max")
    deck.run("echo step 1 loss 0.5", name="by-loss", output="out")
    deck.wait()
    deck.wait(deck.run("echo step 1 loss 1 val_loss 0.9", name="done", output="out"))
    assert [(row.name, row.note) for row in deck.report()] == [
        ("done", None),
        ("by-loss", "#4 reused its output"),
        ("failed", None),
        ("lacking", "no metric 'bleu' among loss"),
    ]


@pytest.mark.parametrize("values", [["[64,64]", "[128]"], ["{a:1,b:2}", "'x,y'"], ["it's", "'tis"]])
def test_commas_inside_brackets_or_quotes_do_not_divide_a_sweeps_values(deck, values):
    gpudeck("run", "--hold", "--sweep", f"v={','.join(values)}", "--", "echo", "${v}")
    assert [job.command[1] for job in deck.jobs()] == values


def test_a_name_that_a_job_and_a_sweep_share_means_the_newer(deck):
    deck.run("true", name="fit", hold=True)
    gpudeck("run", "--hold", "--name", "fit", "--sweep", "n=1,2", "--", "echo", "${n}")
    assert deck.run("true", after="fit").after == (2, 3)
    deck.run("true", name="fit", hold=True)
    assert deck.run("true", after="fit").after == (5,)


@pytest.mark.parametrize("again", [["submit", "study.yaml"], ["retry", "--stale"]])
def test_a_script_that_resumes_by_itself_does_not_find_the_stale_weights(deck, again):
    script = "cat $1/step_5.pt 2>/dev/null || echo {} | tee $1/step_5.pt"
    write(script.format("leaked"), "fit.sh")
    deck.wait(deck.submit(write("jobs: {fit: {run: 'sh fit.sh ${output}'}}")))
    write(script.format("mended"), "fit.sh")
    gpudeck(*again)
    assert printed(deck, deck.wait()[-1]) == ["mended"]
    assert [path.read_text() for path in Path().glob("runs/*/*/.previous/*/*")] == ["leaked\n"]
