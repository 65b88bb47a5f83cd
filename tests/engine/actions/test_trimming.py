"""`trim` deletes a run's own spare checkpoints, and nothing else."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.actions.trimming.keeping import reasons_to_keep
from gpudeck.engine.model.run import Best, Diagnosis, Progress, RunSummary
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from tests.support.checkpoints import left, trained
from tests.support.decks import UNTIL_GO, gpudeck, gpudeck_json, logged, started, wait_until


def going(deck, job=1):
    return [int(each.path.rpartition("-")[2]) for each in deck.plan_trim(job)[0].going]


def answering(answer, *arguments, code):
    ours, theirs = pty.openpty()
    with open(ours, "wb", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(answer)
        return gpudeck(*arguments, input=None, stdin=terminal, code=code)


def test_it_lists_and_asks_and_then_leaves_the_best_and_the_newest(deck):
    trained(deck, 3000)
    before = left()
    counted = subprocess.check_output(["du", "-sB1", "runs/a"]).split()[0]
    assert gpudeck_json("du")[0]["bytes"] == int(counted)
    assert deck.disk_use(1)[0].size in gpudeck("show", 1).stdout
    assert not deck.disk_use(1, timeout=0)[0].complete
    assert "keep: best" in gpudeck("trim", 1, "--dry-run", "--yes").stdout
    assert "--yes" in gpudeck("trim", 1, code=2).stderr
    gpudeck("trim", "--yes", code=2)
    assert "Delete 28 checkpoints" in answering(b"\n", "trim", 1, code=1).stderr
    with pytest.raises(UserError, match="plan_trim"):
        deck.trim(1)
    assert left() == before
    answering(b"y\n", "trim", 1, code=0)
    assert left() == [200, 3000]


def test_what_the_run_did_not_save_stays(deck):
    Path("runs/a/checkpoint-50").mkdir(parents=True)
    Path("runs/a/checkpoint-50/model.bin").write_text("from before")
    os.utime("runs/a/checkpoint-50/model.bin", (1, 1))
    trained(deck, 900)
    Path("runs/a/checkpoint-300/scores.json").write_text("mine")
    shutil.move("runs/a/checkpoint-400", "archived")
    Path("runs/a/checkpoint-400").symlink_to("../../archived")
    Path("runs/a/chosen").symlink_to("checkpoint-500/model.bin")
    trained(deck, 100)  # which saves over checkpoint-100
    assert going(deck, 2) == []
    deck.trim(deck.plan_trim(1))
    assert left() == [50, 100, 200, 300, 400, 500, 900]
    assert Path("archived/model.bin").exists()


def test_nothing_goes_through_an_output_that_is_a_link(deck):
    trained(deck)
    os.rename("runs/a", "elsewhere")
    os.symlink("../elsewhere", "runs/a")
    assert deck.trim(deck.plan_trim(1))[0].reason == "its output is a link"
    assert len(left("elsewhere")) == 6


def test_the_saves_of_a_job_that_ran_beside_it_stay(deck):
    save = "mkdir -p out/checkpoint-$n; echo w > out/checkpoint-$n/w.bin"
    loop = f"for n in $N; do {save}; echo Saved out/checkpoint-$n; done; echo waits; {UNTIL_GO}"
    for steps in ("1 3 5", "2 4 6"):
        deck.run(loop, output="out", env={"N": steps})
    logged(deck, 1, "waits"), logged(deck, 2, "waits")
    Path("go").touch()
    deck.wait()
    deck.remove(2)
    deck.trim(deck.plan_trim(1))
    assert left("out") == [2, 4, 5, 6]


def test_what_an_unfinished_job_may_use_stays(deck, monkeypatch):
    trained(deck, output="my runs/a")
    Path("eval.yaml").write_text("model: my runs/a/checkpoint-300\n")
    Path("alias").symlink_to("my runs/a/checkpoint-300")
    assert going(deck) == [100, 300, 400, 500]
    one = [100, 400, 500]
    for command, options, expected in [
        (["true", "--resume=my runs/a/checkpoint-300/model.bin"], {}, one),
        ("true 'my runs/a/checkpoint-300' > log", {}, one),
        ("true $RUN/checkpoint-300", {}, one),
        ("true */a/checkpoint-3*", {}, one),
        (["true", "alias"], {}, one),
        (["true", "eval.yaml"], {}, one),
        (["true"], {"env": {"FROM": "my runs/a/checkpoint-300"}}, one),
        (["true"], {"cwd": "my runs/a/checkpoint-300"}, one),
        (["true", "my runs/a"], {}, []),
        (["true"], {"output": "my runs/a"}, []),
        (["true"], {"after": 1}, []),
        (["true", "my runs/a/checkpoint-3000"], {"output": "my runs/ab"}, [100, 300, 400, 500]),
    ]:
        job = deck.run(command, hold=True, **options)
        assert going(deck) == expected, (command, options)
        deck.cancel(job)
    job = started(deck, deck.run(f"echo loading a/checkpoint-$((3 * 100)); {UNTIL_GO}"))
    logged(deck, job, "loading")
    assert going(deck) == one
    Path("go").touch()
    deck.wait(job)
    monkeypatch.setenv("FROM", "my runs/a/checkpoint-300")
    deck.run(["true"], hold=True)
    assert going(deck) == one


def test_an_adapters_base_and_what_a_failed_job_needs_for_its_retry_stay(deck):
    trained(deck)
    Path("lora").mkdir()
    Path("lora/adapter_config.json").write_text(
        '{"base_model_name_or_path": "runs/a/checkpoint-100"}'
    )
    deck.run("true", output="lora")
    deck.run("false --model=runs/a/checkpoint-300/model.bin runs/a")
    deck.run("true runs/a/checkpoint-400")
    deck.wait()
    assert going(deck) == [400, 500]


def test_a_plan_is_judged_again_before_anything_goes(deck):
    trained(deck)
    plan = deck.plan_trim(1)
    deck.run(["true", "runs/a/checkpoint-300"], hold=True)
    Path("runs/a/checkpoint-400/model.bin").write_text("saved again")
    precious = plan[0].checkpoints[0]._replace(path=os.path.abspath("runs"))
    (done,) = deck.trim([plan[0]._replace(checkpoints=(precious, *plan[0].checkpoints[1:]))])
    assert (len(done.going), left()) == (1, [100, 200, 300, 400, 600])
    deck.limit(0)
    plan = deck.plan_trim(1)
    deck.edit(1, hold=True, after=2)
    deck.retry(1)
    wait_until(lambda: not deck.job(1).ended)
    assert plan[0].going and not deck.trim(plan)[0].going and 100 in left()


def kept(names, summary=None, series=None, broken=()):
    own = [Checkpoint(f"/o/{name}", None, at) for at, name in enumerate(names)]
    reasons = reasons_to_keep(own, summary or RunSummary(), series or {}, lambda p: p not in broken)
    return [name for name in names if f"/o/{name}" in reasons]


def best_at(step, **more):
    return RunSummary(best=Best("eval_loss", 0.1, step, mode="min"), **more)


def test_only_an_older_save_of_the_same_thing_is_spare():
    names = ["model_seed1.pt", "model_seed2.pt", "model_7.pt", "last.ckpt", "best_step1.pt"]
    names += ["fold1/ckpt_1.pt", "fold2/ckpt_1.pt", "step2_rank0.pt", "step2_rank1.pt"]
    assert kept(["step1_rank0.pt", "epoch=0-v=0.31.ckpt", *names, "epoch=1-v=0.4.ckpt"]) == [
        *names,
        "epoch=1-v=0.4.ckpt",
    ]


def test_the_newest_whole_one_stays_and_all_of_a_run_that_diverged():
    names = ["checkpoint-1", "checkpoint-2", "checkpoint-3"]
    assert kept(names, broken=["/o/checkpoint-3"]) == names[1:]
    assert kept(names, RunSummary(diagnosis=Diagnosis("diverged", None, None, ""))) == names


def test_where_the_best_step_has_no_checkpoint_all_stay_that_may_be_the_best():
    steps = [f"checkpoint-{n}00" for n in range(1, 8)]
    scores = {"eval_loss": {100: 0.2, 200: 0.5, 400: 0.6, 450: 0.1, 500: 0.7, 700: 0.9}}
    assert kept(steps, best_at(450), scores) == [steps[n] for n in (0, 3, 4, 6)]
    assert kept(steps, best_at(None), scores) == steps
    by_epoch = [f"checkpoint_{n}.pt" for n in range(1, 8)]  # and so not by the logged steps
    assert kept(by_epoch, best_at(450), scores) == by_epoch
    epochs, scores = [f"epoch_{n}.pt" for n in range(8)], {"eval_loss": {3: 0.1, 8: 0.5}}
    summary = best_at(3, progress=Progress(8, epoch=8))
    assert kept(epochs, summary, scores) == [epochs[n] for n in (2, 3, 4, 7)]
    assert kept(epochs, best_at(3), scores) == epochs
    scores = {"eval_loss": {50 * n: 0.1 + abs(n - 3) for n in range(9)}}  # one for each epoch
    assert kept(epochs, best_at(150), scores) == [epochs[n] for n in (2, 3, 4, 7)]
