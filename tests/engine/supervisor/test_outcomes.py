"""What a job is said to have done is what it did."""

import os
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Diagnosis, RunSummary
from tests.support.decks import UNTIL_GO, gpudeck, log_of, logged, reason_with, write_settings
from tests.support.experiments import run, write
from tests.support.projects import write_files

PYTHON = sys.executable


def test_work_left_in_the_background_is_waited_for_and_keeps_its_gpu(deck, gpus):
    gpus("1x24G")
    job = deck.run(f"nohup sh -c '{UNTIL_GO}; echo step 3 loss 0.5; touch model' &")
    after = deck.run(["test", "-e", "model"])
    reason_with(deck, job, "in the background")
    Path("go").touch()
    job, after = deck.wait([job, after])
    assert (job.state, job.reason, job.metrics, after.state) == (
        "done",
        None,
        {"loss": 0.5},
        "done",
    )


def test_work_that_fails_in_the_background_fails_the_job(deck):
    job = deck.run(f"sh -c '{UNTIL_GO}; echo MemoryError; exit 4' &")
    reason_with(deck, job, "in the background")
    Path("go").touch()
    (job,) = deck.wait(job)
    assert (job.state, job.exit_code, job.diagnosis.cause) == ("failed", 4, "host_oom")


def test_busy_work_in_the_background_is_never_taken_for_idle(deck):
    write_settings(grace=0.3)
    spin = "import time\nwhile time.process_time() < 4: pass"
    assert deck.wait(deck.run(f"{PYTHON} -c '{spin}' &"))[0].state == "done"


def test_a_monitor_that_is_left_behind_is_ended_and_fails_nothing(deck):
    write_files({"nvidia-smi": f"#!{PYTHON}\nopen('up', 'w')\nimport time; time.sleep(600)"})
    line = "./nvidia-smi -l | tee gpu.log & until [ -e up ]; do sleep 0.05; done"
    assert deck.wait(deck.run(line), timeout=30)[0].state == "done"


@pytest.mark.parametrize(
    "line",
    [
        f"nohup {PYTHON} train.py --logger tensorboard watch >log 2>&1 &",
        "awk 'BEGIN { for (i = 0; i < 2e7; i++); print 1 >\"model\" }' &",
        "nohup sh -c 'head -c 200M /dev/zero | tr -c a b | tail -c 1; touch model' &",
        "(while :; do sleep 300; done) & loop=$!; sleep 0.3; touch model; kill $loop",
        "echo 'sleep 1; ls; sleep 1; touch model' >prep.sh; nohup bash prep.sh &",
        "touch model; (tail -f model | grep a | cat; :) &",
    ],
)
def test_work_is_told_from_its_helpers(deck, line):
    write_settings(grace=1)
    write_files({"train.py": "import time; time.sleep(1); open('model', 'w')"})
    (job,) = deck.wait(deck.run(["bash", "-c", line]), timeout=60)
    assert job.state == "done" and Path("model").exists()


@pytest.mark.parametrize("line", ["{} &", "{} & wait", "{} & sleep 1", "({} &); sleep 1"])
def test_a_crash_in_the_background_counts_whoever_sees_it_end(deck, line):
    (job,) = deck.wait(deck.run(["bash", "-c", line.format("sh -c 'exit 4'")]))
    assert (job.state, job.exit_code) == ("failed", 4)
    assert "in the background" in log_of(deck, job)


def test_a_diverged_run_feeds_no_later_job(deck):
    curves = {"1": "0.9 0.5", "2": "0.1 nan"}
    for name, curve in curves.items():
        lines = (f"step {n} loss {x} val_loss {x}\n" for n, x in enumerate(curve.split(), 1))
        Path(name).write_text("".join(lines))
    write("""
        jobs:
          fit: {run: "cat ${n}", sweep: {n: [1, 2]}}
          ship: {run: "echo ${fit.best}"}
          use: {run: "echo ${fit-n2.output}"}
          pick: {run: "echo ${fit-n2.best}"}
          tidy: {run: "true", after_any: fit}
    """)
    run(deck, "study.yaml")
    assert log_of(deck, "ship").strip().endswith("fit-n1")
    assert (deck.job("fit-n2").state, deck.job("tidy").state) == ("done", "done")
    for name in ("use", "pick"):
        assert (deck.job(name).state, deck.job(name).reason) == ("blocked", "#2 diverged")
    assert deck.run(["true"], after="fit-n2").state == "blocked"


SAVES_SLOWLY = """
    import signal, sys, time
    def save(*_):
        with open("saved", "w") as file:
            time.sleep(1.5)
            print("saving")
            file.write("whole")
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    print("ready")
    time.sleep(600)
"""


@pytest.mark.parametrize("limit", [{"time": 3}, {"stall_timeout": 3}])
def test_a_planned_stop_gives_time_to_save_and_breaks_no_pipe(deck, limit):
    write_settings(grace=0.1)
    write_files({"train.py": SAVES_SLOWLY})
    (job,) = deck.wait(deck.run(f"{PYTHON} train.py 2>&1 | tee log", **limit))
    assert (job.state, Path("saved").read_text()) == ("failed", "whole")
    assert Path("log").read_text() == "ready\nsaving\n"


@pytest.mark.parametrize("source", ["log", "events"])
def test_the_best_of_a_flood_is_the_true_best(deck, source):
    line = "f\"step {n} loss 1.5 test_acc {acc} lr 0.001 {'.' * 40}\""
    if source == "events":
        line = 'json.dumps({"step": n, "metrics": {"test_acc": acc}, "pad": "." * 600})'
    script = f"""
        import json, os, sys
        out = open(os.environ["GPUDECK_EVENTS"], "a") if "{source}" == "events" else sys.stdout
        accuracies = ((n, 0.95 if n == 15000 else 0.5) for n in range(1, 60001))
        out.write("".join({line} + "\\n" for n, acc in accuracies))
    """
    write_files({"train.py": script})
    (job,) = deck.wait(deck.run([PYTHON, "train.py"], select="test_acc:max"))
    assert (job.best.value, job.best.step) == (0.95, 15000)
    assert [row["step"] for row in deck.metrics(job)] == list(range(1, 60001))


def test_a_job_that_reopens_its_output_does_not_erase_the_log(deck):
    deck.wait(deck.run("echo first; echo second >/dev/stderr"))
    assert logged(deck, 1, "second") == "first\nsecond\n"


def test_a_command_that_linux_would_refuse_is_refused_at_once(deck):
    longest = "x" * ((128 << 10) - 1)
    for command, options in (
        (["true", f"{longest}x"], {}),
        (f"true {longest}", {}),
        (["true"], {"env": {"A": longest}}),
        (["true", *[longest] * (os.sysconf("SC_ARG_MAX") // len(longest) + 1)], {}),
    ):
        with pytest.raises(UserError, match="Linux allows"):
            deck.run(command, **options)
    deck.run(["true", longest])
    deck.run(f"true {longest[:-20]} | cat")
    gpudeck("wait")


def test_an_intruder_restarts_no_job_that_would_begin_again_over_its_work():
    def after(checkpoint, **options):
        attempts, spec = (AttemptRecord(1, "", "", 0),), Spec("run", JobOptions(**options))
        record = Record(1, spec, 0, 0, state="running", attempts=attempts)
        summary = RunSummary(checkpoint=checkpoint, diagnosis=Diagnosis("cuda_oom", "", None, ""))
        result = Status(5, summary=summary, exit_code=1)
        return transitions.conclude(record, result, intruded=True).state

    assert after(None) == after("ckpt-1.pt", resume_args="${checkpoint}") == "queued"
    assert after("ckpt-1.pt") == "failed"
