import os
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from tests.support.decks import UNTIL_GO, gpudeck, gpudeck_json, log_of, logged, wait_until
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


RESUMES_BY_ITSELF = "cat $1/step_5.pt 2>/dev/null || echo $2 | tee $1/step_5.pt"


@pytest.mark.parametrize("interrupted", [False, True])
def test_a_job_with_another_value_resumes_the_old_weights_only_if_it_asks_to(deck, interrupted):
    def study(words, more=""):
        return deck.submit(write(f"jobs: {{fit: {{run: 'sh fit.sh ${{output}} {words}'{more}}}}}"))

    write(RESUMES_BY_ITSELF, "fit.sh")
    deck.wait(study("slow"))
    if interrupted:
        deck.cancel(study("fast", ", hold: true"))
    assert printed(deck, deck.wait(study("fast"))[0]) == ["fast"]
    assert printed(deck, deck.wait(study("longer --resume"))[0]) == ["fast"]


def test_a_stale_job_sets_aside_its_own_checkpoints_in_a_folder_that_it_was_given(deck):
    write("another run's", "out/step_9.pt")
    os.utime("out/step_9.pt", (1, 1))
    write(RESUMES_BY_ITSELF, "fit.sh")
    deck.wait(deck.run("sh fit.sh out leaked", output="out"))
    write(RESUMES_BY_ITSELF.replace("$2", "mended"), "fit.sh")
    assert printed(deck, deck.wait(deck.retry(1))[0]) == ["mended"]
    assert [path.name for path in Path().glob("out/.previous/*/*")] == ["step_5.pt"]
    assert Path("out/step_9.pt").exists()


def test_a_stage_that_runs_again_keeps_what_the_stage_before_saved_in_their_folder(deck):
    for word in ("old", "new"):
        path = write(f"""
            jobs:
              first: {{run: echo w >out/step_1.pt, output: out}}
              second: {{run: echo {word} >>out/step_2.pt, output: out, after: first}}
        """)
        deck.wait(deck.submit(path))
    assert [path.read_text() for path in sorted(Path("out").glob("*.pt"))] == ["w\n", "new\n"]


def test_a_stale_job_does_not_save_over_the_newer_result_in_its_output(deck):
    for value in ("old", "new"):
        write(f"echo $1 >out/model # {value}", "fit.sh")
        deck.wait(deck.run(f"sh fit.sh {value}", output="out"))
    assert "replaced by #2" in gpudeck("retry", "--stale", code=2).stderr
    deck.wait()
    assert Path("out/model").read_text() == "new\n"
    assert "will overwrite the output of #2" in gpudeck("retry", "1").stderr


def test_data_that_is_mended_while_the_job_runs_makes_it_stale(deck):
    for name in ("rows.csv", "table.csv"):
        write("leaked", name)
    deck.run(f": --data rows.csv table.csv; echo ready; {UNTIL_GO}")
    logged(deck, 1, "ready")
    wait_until(lambda: list(Path(os.environ["GPUDECK_HOME"]).rglob("sources")))
    for name in ("rows.csv", "table.csv", "go"):
        write("mended!", name)
    deck.wait()
    assert deck.job(1).stale == "rows.csv changed"


def test_a_link_that_leads_to_other_data_now_makes_a_result_stale(deck):
    write("1", "v1/rows.csv"), write("22", "v2/rows.csv")
    os.symlink("v1", "data")
    deck.wait(deck.run("cat data/rows.csv"))
    os.unlink("data"), os.symlink("v2", "data")
    assert deck.job(1).stale == "data/rows.csv changed"
