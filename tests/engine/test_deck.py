"""The Python API, on real jobs."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.probes import processes
from tests.support.decks import (
    UNTIL_GO,
    in_state,
    log_of,
    logged,
    reason_with,
    started,
    wait_until,
    write_settings,
)

OOM = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'"


def python(code):
    return [sys.executable, "-c", code]


def test_a_job_gets_its_gpus_and_the_submitters_environment(deck, gpus, monkeypatch, tmp_path):
    gpus("4x24G")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setenv("MINE", "kept")
    dump = "import json, os, sys; print(json.dumps([dict(os.environ), sys.stdin.read()]))"
    (job,) = deck.wait(deck.run(python(dump), gpus=2, env={"EXTRA": 1}, output="out"))
    environment, stdin = json.loads(log_of(deck, job))
    assert (job.state, job.gpus, job.simulated, stdin) == ("done", (2, 3), True, "")
    assert {
        "CUDA_VISIBLE_DEVICES": "2,3",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PYTHONUNBUFFERED": "1",
        "PET_MASTER_PORT": environment["MASTER_PORT"],
        "GPUDECK_JOB_ID": "1",
        "GPUDECK_ATTEMPT": "1",
        "GPUDECK_OUTPUT": str(tmp_path / "out"),
        "MINE": "kept",
        "EXTRA": "1",
    }.items() <= environment.items()
    socket.create_server(("127.0.0.1", int(environment["MASTER_PORT"]))).close()


def test_a_job_with_no_gpus_sees_none(deck, gpus):
    gpus("2x24G")
    (job,) = deck.wait(deck.run('echo "[${CUDA_VISIBLE_DEVICES-unset}]"', gpus=0))
    assert log_of(deck, job) == "[]\n"
    assert deck.run(["true"]).request.gpus == 1


def test_a_job_that_queues_jobs_is_not_limited_to_its_own_gpus(deck, gpus):
    gpus("2x24G")
    deck.wait(deck.run([sys.executable, "-m", "gpudeck", "run", "--gpus", "2", "true"], gpus=0))
    assert deck.wait(2)[0].gpus == (0, 1)


def test_higher_priority_starts_first_and_then_the_oldest(deck, gpus):
    gpus("1x24G")
    started(deck, deck.run(UNTIL_GO))
    for name, priority in (("a", 0), ("b", 5), ("c", 0), ("d", -1)):
        deck.run(f"echo {name} >> order", name=name, priority=priority)
    assert reason_with(deck, "a", "needs") == "needs 1 GPU, 0 free"
    deck.set_priority(9, "d")
    Path("go").touch()
    deck.wait()
    assert Path("order").read_text().split() == ["d", "b", "a", "c"]


def test_a_failure_blocks_what_follows_until_it_is_retried(deck):
    first = deck.run("test -e mended")
    second = deck.run(["true"], after=first)
    third = deck.run(["true"], after=second)
    anyway = deck.run(["true"], after_any=first)
    jobs = deck.wait([first, second, third, anyway])
    assert [job.state for job in jobs] == ["failed", "blocked", "blocked", "done"]
    assert [job.reason for job in jobs[1:3]] == ["#1 failed", "#2 is blocked"]
    with pytest.raises(UserError, match="Retry that job"):
        deck.retry(second)
    with pytest.raises(UserError, match="still needed by #2"):
        deck.remove(first)
    Path("mended").touch()
    deck.retry(first)
    assert {job.state for job in deck.wait()} == {"done"}
    assert [attempt.state for attempt in deck.job(first).attempts] == ["failed", "done"]


def test_retries_are_used_up_but_not_on_what_they_cannot_fix(deck):
    flaky = deck.run("test $GPUDECK_ATTEMPT = 3", retries=5)
    hopeless = deck.run("exit 9", retries=1)
    missing = deck.run(python("import no_such_module"), retries=3)
    jobs = deck.wait([flaky, hopeless, missing])
    assert [(j.state, j.attempt) for j in jobs] == [("done", 3), ("failed", 2), ("failed", 1)]
    assert jobs[2].diagnosis.cause == "missing_module"


def test_hold_release_cancel_and_remove(deck):
    job = deck.run("touch out/result", hold=True, output="out")
    other = deck.run(["true"], hold=True)
    assert deck.cancel(other)[0].state == "cancelled"
    with pytest.raises(TimeoutError):
        deck.wait(job, timeout=0.2)
    with pytest.raises(UserError, match="cancel it first"):
        deck.remove(job)
    deck.release(job)
    (job,) = deck.wait(job)
    assert [gone.id for gone in deck.remove("1-2")] == [1, 2]
    assert Path("out/result").exists()
    assert not Path(job.log).exists()
    assert os.listdir(deck.folder.submitters) == []
    assert deck.run(["true"]).id == 3


def test_a_paused_job_stops_in_place_and_keeps_its_gpu(deck, gpus):
    gpus("1x24G")
    job = started(deck, deck.run(UNTIL_GO))
    deck.pause(job)
    wait_until(lambda: processes.read_process(job.pid).state == "T")
    waiting = deck.run(["true"])
    reason_with(deck, waiting, "0 free")
    Path("go").touch()
    assert deck.job(job).state == "paused"
    deck.resume(job)
    assert [j.state for j in deck.wait()] == ["done", "done"]


def test_a_paused_job_can_be_cancelled(deck):
    job = started(deck, deck.run(["sleep", "600"]))
    deck.pause(job)
    wait_until(lambda: processes.read_process(job.pid).state == "T")
    deck.cancel(job)
    assert deck.wait(job)[0].signal == signal.SIGTERM


def test_a_job_past_its_time_fails_even_if_it_exits_cleanly(deck):
    (job,) = deck.wait(deck.run("trap 'exit 0' TERM; while :; do sleep 0.05; done", time="1s"))
    assert (job.state, job.exit_code, job.diagnosis.cause) == ("failed", 0, "time_limit")


def test_a_silent_idle_job_stalls_and_a_silent_busy_one_does_not(deck, gpus):
    gpus("2x24G")
    write_settings(stall_warning=0.5)
    busy = "import os\nwhile not os.path.exists('go'): pass"
    working = deck.run(python(busy), stall_timeout=4)
    idle = deck.run(["sleep", "600"], stall_timeout=4)
    reason_with(deck, idle, "silent and idle")
    assert deck.wait(idle)[0].diagnosis.cause == "stalled"
    Path("go").touch()
    assert deck.wait(working)[0].state == "done"


def test_a_preempted_job_saves_and_resumes_without_using_a_retry(deck, gpus):
    gpus("1x24G")
    Path("train.sh").write_text(
        '[ "$1" ] && { echo "resumed $1"; exit; }\n'
        "trap 'mkdir out/checkpoint-5; echo {} > out/checkpoint-5/trainer_state.json;"
        " touch out/checkpoint-5/model.safetensors;"
        """ echo "{\\"checkpoint\\": \\"$PWD/out/checkpoint-5\\", \\"step\\": 5}" """
        ">> $GPUDECK_EVENTS; exit 0' TERM\necho up; while :; do sleep 0.05; done\n"
    )
    options = {"output": "out", "preemptible": True, "resume_args": "ckpt=${checkpoint}"}
    low = deck.run(["sh", "train.sh"], **options)
    logged(deck, low, "up")
    high = deck.run(["true"], priority=1)
    low, high = deck.wait([low, high])
    assert [(a.state, a.reason) for a in low.attempts] == [
        ("cancelled", "preempted"),
        ("done", None),
    ]
    assert low.attempts[0].ended_at <= high.started_at <= low.started_at
    assert log_of(deck, low) == f"resumed ckpt={low.output}/checkpoint-5\n"


def test_locks_limits_and_the_allow_list_hold_jobs_back_with_a_reason(deck, gpus):
    gpus("4x24G")
    write_settings(gpus=[1, 2])
    deck.limit(1, "study")
    first = started(deck, deck.run(UNTIL_GO, lock="db", group="study"))
    assert first.gpus == (1,)
    assert reason_with(deck, deck.run(["true"], lock="db"), "lock") == "#1 holds the lock 'db'"
    limited = deck.run(["true"], group="study")
    reason_with(deck, limited, "group 'study' holds 1 and its limit is 1")
    deck.limit(None, "study")
    assert in_state(deck, limited, "done").gpus == (2,)

    wide = deck.run(["true"], gpus=2)
    reason_with(deck, wide, "needs 2 GPUs, 1 free")
    write_settings(gpus=[0, 1, 3])
    assert in_state(deck, wide, "done").gpus == (0, 3)
    Path("go").touch()


def test_three_quick_failures_with_one_cause_hold_the_rest_of_a_sweep(deck, gpus):
    gpus("1x24G")
    deck.queue(deck.sweep([Draft(f"{OOM} ${{n}}; exit 1")], {"n": range(5)}))
    deck.wait("1-3")
    rest = deck.jobs("4-5")
    assert [job.state for job in rest] == ["held", "held"]
    assert "CUDA out of memory" in rest[0].reason


def test_progress_metrics_and_memory_are_reported(deck):
    code = (
        "import gpudeck, os, time\n"
        "gpudeck.log(step=1, total=4, stage='load', loss=2.5)\n"
        "block = bytearray(200 << 20)\n"
        "if all(os.fork() for _ in range(3)): gpudeck.log(step=2, total=4, loss=float('nan'))\n"
        "while not os.path.exists('go'): time.sleep(0.02)\n"
    )
    job = deck.run(python(code))
    wait_until(lambda: (now := deck.job(job)).progress and now.progress.step == 2)
    seen = len(deck.usage(job).samples)
    wait_until(lambda: len(deck.usage(job).samples) > seen + 1)
    Path("go").touch()
    (job,) = deck.wait(job)
    assert 200 << 20 < job.peak.memory < 320 << 20  # four processes share one block
    assert {stage.stage: stage.memory for stage in deck.usage(job).stages}["load"] > 200 << 20
    assert [row["step"] for row in deck.metrics(job)] == [1, 2]
    assert job.provenance["python"]["executable"] == sys.executable
    assert "pytest" in job.provenance["packages"]


def test_edit_checks_the_change_and_keeps_the_rest(deck, gpus):
    gpus("2x24G")
    first = deck.run("echo $A$B", hold=True, env=["A=1"], time="1h")
    second = deck.run(["true"], after=first)
    with pytest.raises(UserError, match="needs 3 GPUs"):
        deck.edit(first, gpus=3)
    with pytest.raises(UserError, match="wait for itself"):
        deck.edit(first, after=second)
    deck.edit(first, gpus=2, env={"B": 2}, time=None, hold=False)
    first, second = deck.wait([first, second])
    assert (first.gpus, first.request.time, log_of(deck, first)) == ((0, 1), None, "12\n")
    assert second.after == (1,)


def test_a_retry_keeps_the_old_environment_unless_it_is_fresh(deck, monkeypatch):
    monkeypatch.setenv("WORD", "old")
    (job,) = deck.wait(deck.run("echo $WORD"))
    monkeypatch.setenv("WORD", "new")
    for fresh, expected in ((False, "old\n"), (True, "new\n")):
        deck.wait(deck.retry(job, fresh=fresh))
        assert log_of(deck, job) == expected


def test_notify_gets_each_ended_job_once(deck):
    write_settings(notify="cat >> told")
    deck.run("test $GPUDECK_ATTEMPT = 2", retries=1)
    deck.cancel(deck.run(["true"], hold=True))
    deck.wait()
    wait_until(lambda: Path("told").exists() and Path("told").read_text().count("\n") == 2)
    told = sorted(
        (j["id"], j["state"]) for j in map(json.loads, Path("told").read_text().splitlines())
    )
    assert told == [(1, "done"), (2, "cancelled")]


def test_a_venv_is_found_by_name_and_activated(deck, tmp_path, monkeypatch):
    conda = tmp_path / "conda" / "envs" / "lab"
    for folder in ("conda-meta", "bin", "etc/conda/activate.d"):
        (conda / folder).mkdir(parents=True)
    (conda / "etc/conda/activate.d/cuda.sh").write_text("export CUDA_HOME=$CONDA_PREFIX")
    (conda / "bin/only-here").write_text("#!/bin/sh\necho $CUDA_HOME")
    (conda / "bin/only-here").chmod(0o755)
    monkeypatch.setenv("CONDA_EXE", str(tmp_path / "conda/bin/conda"))
    (job,) = deck.wait(deck.run(["only-here"], venv="lab"))
    assert log_of(deck, job) == f"{conda}\n"
    with pytest.raises(UserError, match="Did you mean 'lab'"):
        deck.run(["true"], venv="labs")


def test_a_script_that_an_earlier_job_writes_is_not_refused(deck):
    writer = deck.run("echo 'exit 0' > later.sh", hold=True)
    deck.run(["sh", "later.sh"], after=writer)
    absent = deck.run(["./never"], after=writer)
    deck.release(writer)
    assert [job.state for job in deck.wait()] == ["done", "done", "failed"]
    assert (deck.job(absent).exit_code, deck.job(absent).diagnosis.cause) == (127, "missing_file")


def test_a_watch_reports_changes_and_when_the_queue_should_finish(deck, gpus):
    gpus("1x24G")
    first = started(deck, deck.run(["sleep", "600"], time="1h"))
    deck.run(["true"], time="2h")
    reason_with(deck, 2, "needs")
    watch = deck.watch()
    assert [row.state for row in watch.poll()] == ["running", "queued"]
    assert watch.finish_time == pytest.approx(first.started_at + 3 * 3600, abs=1)
    assert watch.poll() is None
    deck.remove(deck.cancel(2))
    assert [row.id for row in watch.poll()] == [1]


def test_simulated_and_real_jobs_never_mix(deck, gpus, nvml, monkeypatch):
    gpus("1x24G")
    deck.run(["true"], hold=True)
    monkeypatch.delenv("GPUDECK_SIMULATE")
    nvml("gpu")
    with pytest.raises(UserError, match="unfinished jobs on simulated GPUs"):
        deck.run(["true"])


def test_the_deck_reads_logs_past_runs_and_its_own_health(deck):
    assert deck.log(deck.run(["true"], hold=True)) is None
    (job,) = deck.wait([deck.run("echo step 1 loss 2.5; echo step 2 loss 1.5")])
    log = deck.log(job)
    log.refresh()
    assert log.read(0, log.size) == b"step 1 loss 2.5\nstep 2 loss 1.5\n"
    assert [row["loss"] for row in deck.inspect(log.path).history] == [2.5, 1.5]
    assert len(deck.jobs()) == 2
    write_settings(venvs={"lost": "/no/such/venv"})
    (finding,) = (each for each in type(deck)().doctor() if each.check == "settings")
    assert "/no/such/venv" in finding.detail
