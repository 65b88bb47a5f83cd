"""Real processes that hang are ended by --hang-timeout, and healthy ones are not."""

import sys
from pathlib import Path

import pytest

from tests.support import hangs
from tests.support.decks import (
    gpudeck,
    gpudeck_json,
    log_of,
    logged,
    reason_with,
    wait_until,
    write_settings,
)
from tests.support.hangs import STEPS, line_of, script

UNTIL_GO = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\n"


def test_a_busy_loop_is_ended_and_its_line_is_named(deck):
    job = deck.wait(deck.run(script(hangs.BUSY_LOOP), hang_timeout=1))[0]
    assert (job.state, job.diagnosis.cause) == ("failed", "stalled")
    line = line_of(hangs.BUSY_LOOP, "here")
    assert f"at step 20. The process was at train.py:{line} in spin." in job.diagnosis.evidence
    assert job.diagnosis.evidence in log_of(deck, job)
    [saved] = gpudeck_json("stack", job.id)
    file = str(Path("train.py").resolve())
    assert saved["frames"][0] == {"file": file, "line": line, "function": "spin"}


@pytest.mark.parametrize("launcher", ["spawn", pytest.param("torchrun", marks=pytest.mark.slow)])
def test_ranks_that_disagree_on_a_collective_are_told_apart(deck, monkeypatch, launcher):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    text = hangs.DISAGREEING_RANKS
    command = script(text)
    if launcher == "torchrun":
        command[1:1] = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    job = deck.wait(deck.run(command, hang_timeout=3))[0]
    assert job.diagnosis.evidence.endswith(
        f"Rank 0 was at train.py:{line_of(text, 'reducing')} in reduce; "
        f"rank 1 was at train.py:{line_of(text, 'waiting')} in wait."
    )
    roles = {(stack.role, stack.rank) for stack in deck.stack(job)}
    assert roles == {("launcher", None), ("rank", 0), ("rank", 1)}


def test_a_deadlocked_loader_is_found_in_its_workers(deck):
    pytest.importorskip("torch")
    text = hangs.DEADLOCKED_LOADER
    write_settings(hang_warning=1)
    job = deck.run(script(text))
    [warning] = wait_until(lambda: deck.job(job).warnings)
    assert warning.kind == "hung"
    assert f"gpudeck stack {job.id}" in warning.text
    wait_until(lambda: gpudeck("stack", job.id).stdout.count("in __getitem__") == 1)
    wait_until(lambda: "2 workers (pids" in gpudeck("stack", job.id).stdout)
    places = [(stack.role, *stack.own_frames[0][1:]) for stack in deck.stack(job)]
    assert sorted(places) == [
        ("process", line_of(text, "fetching"), "train"),
        *[("worker", line_of(text, "loading"), "__getitem__")] * 2,
    ]
    assert deck.job(job).state == "running"  # without a timeout, it only warns


def test_a_retry_resumes_from_the_checkpoint_of_a_job_that_hung(deck):
    text = f"""{STEPS}
import sys, threading
if len(sys.argv) > 1:
    sys.exit(print("resumed from", sys.argv[1]))
steps()
open("out/checkpoint-20.pt", "w").write("weights")
threading.Event().wait()
"""
    options = {"retries": 1, "output": "out", "resume_args": "${checkpoint}"}
    job = deck.wait(deck.run(script(text), hang_timeout=3, **options))[0]
    assert [(each.state, each.reason) for each in job.attempts] == [
        ("failed", "stalled"),
        ("done", None),
    ]
    assert "out/checkpoint-20.pt" in log_of(deck, job)
    assert deck.stack(job, 1)[0].own_frames[0].function == "<module>"
    assert "Only a job that runs, or that stalled" in gpudeck("stack", job.id, code=2).stderr


def test_what_is_no_hang_outlasts_a_job_that_hung_later(deck):
    write_settings(cpu_jobs=10)
    beginnings = {
        "evaluating": "steps(); print('Running evaluation')",
        "saving": "steps(); print('Saving checkpoint to out')",
        "compiling": "steps(); print('Compiling the model...')",
        "first step": "print('  0%|          | 0/100 [00:00<?, ?it/s]')",
        "resumed": "print(' 50%|#####     | 50/100 [00:00<?, ?it/s]')",
        "after the last": "steps(1, 100)",
        "no counter": "print('batch=32 epochs=100')",
    }
    jobs = {}
    for number, (name, code) in enumerate(beginnings.items()):
        text = f"{STEPS}{code}\nprint('ready')\n{UNTIL_GO}"
        jobs[name] = deck.run(script(text, f"{number}.py"), hang_timeout=2)
    for job in jobs.values():
        logged(deck, job, "ready")
    hung = deck.run([sys.executable, "-c", STEPS + "steps()\n" + UNTIL_GO], hang_timeout=3)
    assert deck.wait(hung)[0].reason == "stalled"
    reason_with(deck, jobs["no counter"], "no step counter")
    assert "no step counter" in gpudeck("show", jobs["first step"].id).stdout.split("Hangs")[1]
    assert deck.job(jobs["saving"]).has_counter
    Path("go").touch()
    states = {name: deck.wait(job)[0].state for name, job in jobs.items()}
    assert states == dict.fromkeys(jobs, "done")
    assert "--hang-timeout did not guard it" in log_of(deck, jobs["no counter"])


@pytest.mark.slow
def test_time_spent_paused_is_no_hang(deck):
    job = deck.run(script(f"{STEPS}steps()\n{UNTIL_GO}"), hang_timeout=10)
    wait_until(lambda: deck.job(job).has_counter)
    deck.pause(job)
    clock = deck.run(["sleep", "600"], time=11)
    deck.wait(clock)
    deck.resume(job)
    assert deck.stack(job)  # its supervisor has looked at it again
    Path("go").touch()
    assert deck.wait(job)[0].state == "done"
