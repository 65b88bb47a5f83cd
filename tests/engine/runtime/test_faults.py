"""Real processes are killed, and no job may be lost, run twice, or leave anything behind."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import gpudeck as package
from gpudeck.common import version
from gpudeck.engine import wake
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.probes import processes
from gpudeck.engine.store.store import Store
from tests.support.decks import (
    GPUDECK,
    UNTIL_GO,
    gpudeck,
    in_state,
    log_of,
    reason_with,
    started,
    wait_until,
    without_slurm_hint,
    write_settings,
)


def alive(pid):
    return processes.read_process(pid) is not None


def pid_in(name):
    return int(wait_until(lambda: os.path.exists(name) and Path(name).read_text().strip()))


def supervisor_of(deck, job):
    job = started(deck, job)
    return processes.find_by_identity(
        JobFolder(deck.folder, job.id).attempt(job.attempt).claimant()
    )


def kill(process):
    process.send(signal.SIGKILL)
    wait_until(lambda: not processes.find_by_identity(process.identity))


def some_daemon(deck):
    wake.ensure_daemon(deck.folder)
    return wake.running_daemon(deck.folder)


def daemons_of(deck):
    return [
        p.pid
        for p in psutil.process_iter(["name", "cmdline"])
        if p.info["name"] == "gpudeck-daemon" and deck.folder.path in (p.info["cmdline"] or ())
    ]


@pytest.mark.parametrize("count", [30, pytest.param(200, marks=pytest.mark.slow)])
def test_each_job_runs_once_on_its_own_gpu_while_the_daemon_is_killed(deck, gpus, count):
    gpus("4x24G")
    script = (
        'echo $GPUDECK_JOB_ID >> ran; for g in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do'
        " mkdir gpu$g || echo $g >> clashes; done; sleep 0.2;"
        ' for g in $(echo $CUDA_VISIBLE_DEVICES | tr , " "); do rmdir gpu$g; done;'
        # A failure with a cause of its own is not tried on another GPU.
        " [ $((GPUDECK_JOB_ID % 5)) = 0 ] || echo \"ModuleNotFoundError: No module named 'x'\";"
        " exit $((GPUDECK_JOB_ID % 5))"
    )
    deck.queue([Draft(["sh", "-c", script], {"gpus": 1 + (n % 7 == 0)}) for n in range(count)])
    rng, kills, deadline = random.Random(1), 0, time.monotonic() + 400
    while deck.rows(state="queued,running"):
        assert time.monotonic() < deadline
        # Sometimes as it starts, sometimes in the middle of its work.
        daemon = wait_until(lambda: some_daemon(deck))
        if rng.random() < 0.7:
            wake.await_daemon(deck.folder)
        time.sleep(rng.random() * 0.3)
        kill(daemon)
        kills += 1
    assert kills >= 3
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(1, count + 1))
    assert not Path("clashes").exists()
    assert [(j.exit_code, j.attempt) for j in deck.jobs()] == [(j.id % 5, 1) for j in deck.jobs()]


def test_a_killed_daemon_comes_back_with_no_client_to_start_it(deck):
    deck.run(["true"], hold=True)
    kill(wake.await_daemon(deck.folder))
    assert wait_until(lambda: wake.running_daemon(deck.folder))


def test_a_job_that_ends_while_the_daemon_is_stopped_keeps_its_exit_code(deck):
    job = started(deck, deck.run(f"{UNTIL_GO}; exit 7"))
    supervisor = supervisor_of(deck, job)
    gpudeck("daemon", "stop")
    Path("go").touch()
    wait_until(lambda: not processes.find_by_identity(supervisor.identity))
    assert json.loads(gpudeck("daemon", "status", "--json").stdout) == {
        "running": False,
        "pid": None,
    }
    assert "daemon is stopped" in gpudeck("ls").stderr
    assert deck.wait(job)[0].exit_code == 7


def test_a_gpu_stays_taken_while_an_orphaned_job_lives_and_then_it_is_retried(deck, gpus):
    gpus("1x24G")
    job = deck.run(f"[ $GPUDECK_ATTEMPT = 2 ] || {{ {UNTIL_GO}; }}", retries=1)
    waiting = deck.run(["true"])
    kill(supervisor_of(deck, job))
    reason_with(deck, job, "supervisor died")
    assert deck.job(waiting).state == "queued"
    assert deck.gpus()[0].jobs == (job.id,)
    Path("go").touch()
    job, waiting = deck.wait([job, waiting])
    assert [attempt.state for attempt in job.attempts] == ["lost", "done"]
    assert waiting.state == "done"


@pytest.mark.parametrize("how", ["cancel", "time"])
def test_the_daemon_takes_over_from_a_dead_supervisor(deck, how):
    write_settings(grace=0.3, checkpoint_grace=0.3)
    script = "trap '' TERM; env -i setsid sh -c 'echo $$ > child; exec sleep 600' & wait"
    job = deck.run(["sh", "-c", script], time=4 if how == "time" else None)
    child = pid_in("child")
    kill(supervisor_of(deck, job))
    if how == "cancel":
        deck.cancel(job)
    (job,) = deck.wait(job)
    assert not alive(child)
    assert (job.state, job.diagnosis and job.diagnosis.cause) == (
        ("cancelled", None) if how == "cancel" else ("failed", "time_limit")
    )


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_stranger_with_the_old_pid_is_never_signalled(deck, rebooted):
    job = started(deck, deck.run(["sleep", "600"]))
    supervisor = supervisor_of(deck, job)
    wake.stop_daemon(deck.folder)
    kill(supervisor)
    kill(processes.read_process(job.pid))
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            found = processes.read_process(stranger.pid)
            boot, start = (
                ("old", found.start) if rebooted else (processes.boot_id(), found.start - 1)
            )
            identity = f"host {boot} {stranger.pid} {start}"
            folder = JobFolder(deck.folder, job.id).attempt(1)
            Path(folder.file("claim")).write_text(identity)
            folder.write("status", folder.status()._replace(process=identity).to_json())
            if rebooted:
                Store(deck.folder).write(lambda t: t.put(t.record(job.id).with_attempt(boot=boot)))
                assert deck.wait(job)[0].state == "lost"
            else:
                deck.cancel(job)
                assert deck.wait(job)[0].state == "cancelled"
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_deleting_a_running_jobs_folder_does_not_run_it_again(deck):
    job = started(deck, deck.run(f"echo once >> ran; {UNTIL_GO}"))
    # Moved first, in one step: the supervisor may add a file to a folder that is being emptied.
    shutil.rmtree(shutil.move(JobFolder(deck.folder, job.id).path, "gone"), ignore_errors=True)
    wake.stop_daemon(deck.folder)
    deck.start_daemon()
    reason_with(deck, job, "keeps its GPUs")
    Path("go").touch()
    assert (deck.wait(job)[0].attempt, Path("ran").read_text()) == (1, "once\n")


def test_cancel_ends_the_whole_tree_before_its_gpu_is_handed_on(deck, gpus):
    gpus("1x24G")
    write_settings(grace=1)
    escape = "(setsid sh -c 'trap \"\" TERM; echo $$ > escaped; while :; do sleep 1; done' &)"
    job = deck.run(
        ["sh", "-c", f"trap '' TERM; {escape}; echo $$ > main; while :; do sleep 1; done"]
    )
    pids = pid_in("escaped"), pid_in("main")
    after = deck.run(f"! kill -0 {pids[0]} && ! kill -0 {pids[1]}")
    asked = time.time()
    deck.cancel(job)
    job, after = deck.wait([job, after])
    assert (job.state, job.signal, after.state) == ("cancelled", signal.SIGKILL, "done")
    assert job.ended_at >= asked + 1


def test_workers_left_behind_are_ended_before_the_gpu_is_handed_on(deck, gpus):
    gpus("1x24G")
    write_settings(grace=0.5)
    worker = "trap '' TERM; echo $$ > worker; sleep 600; :"
    job = deck.run(["sh", "-c", 'setsid sh -c "$0" & while [ ! -s worker ]; do :; done', worker])
    after = deck.run("! kill -0 $(cat worker)")
    job, after = deck.wait([job, after])
    assert (job.state, job.exit_code, job.diagnosis.cause) == ("failed", 0, "left_running")
    assert after.state == "done"


def test_twenty_clients_at_once_get_distinct_ids_and_one_daemon(deck):
    clients = [
        subprocess.Popen(
            [*GPUDECK, "run", "--", "true"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        for _ in range(20)
    ]
    outputs = [client.communicate() for client in clients]
    assert [without_slurm_hint(error.decode()) for _, error in outputs] == [""] * 20
    assert sorted(int(out) for out, _ in outputs) == list(range(1, 21))
    assert {job.state for job in deck.wait()} == {"done"}
    assert len(daemons_of(deck)) == 1


def test_a_daemon_that_a_job_starts_is_not_taken_for_one_of_its_workers(deck):
    job = started(deck, deck.run(f"{UNTIL_GO}; {sys.executable} -m gpudeck run -- touch second"))
    wake.stop_daemon(deck.folder)
    Path("go").touch()
    wait_until(Path("second").exists)
    assert in_state(deck, job, "done")
    assert len(daemons_of(deck)) == 1


def test_a_newer_client_replaces_the_daemon_which_adopts_running_jobs(deck, tmp_path):
    old = tmp_path / "old"
    shutil.copytree(Path(package.__file__).parent, old / "gpudeck")  # the rest is as installed
    shutil.copytree(Path(version.__file__).parent, old / "gpudeck" / "common")
    (old / "gpudeck" / "common" / "version.py").write_text('VERSION = "0.0.1"')
    gpudeck("run", "--shell", f"{UNTIL_GO}; exit 3", env={**os.environ, "PYTHONPATH": str(old)})
    before, pid = wake.await_daemon(deck.folder), started(deck, 1).pid
    shutil.rmtree(old)
    second = deck.run(["true"])
    assert in_state(deck, second, "done")
    assert wake.running_daemon(deck.folder).pid != before.pid
    assert deck.job(1).pid == pid
    Path("go").touch()
    (job,) = deck.wait(1)
    assert (job.exit_code, job.attempt) == (3, 1)


def test_awkward_arguments_reach_the_job_unchanged(deck):
    words = [
        b"a b",
        b"'q' \"d\"",
        b"$HOME ${x} $${y}",
        b"100%s %j",
        b"one\ntwo",
        b"\xff\xfe",
        b"",
        b"--",
    ]
    dump = "import os, sys; open('got', 'wb').write(b'\\0'.join(map(os.fsencode, sys.argv[1:])))"
    gpudeck("run", "--env", b"ODD=\xff $x", "--", sys.executable, "-c", dump, *words)
    gpudeck("wait")
    assert Path("got").read_bytes().split(b"\0") == words
    assert [
        os.fsencode(w) for w in json.loads(gpudeck("show", 1, "--json").stdout)["command"][3:]
    ] == words
    gpudeck("show", 1)


def test_the_shell_that_started_the_daemon_decides_nothing(deck):
    odd = "trap '' INT HUP QUIT USR1; umask 000; ulimit -Sn 99; export STALE=1"
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    command = [*one_cpu, "sh", "-c", f'{odd}; exec "$@"', "sh", *GPUDECK, "daemon", "start"]
    subprocess.run(command, check=True)
    report = ["sh", "-c", "umask; ulimit -Sn; echo $STALE; grep Cpus_allowed: /proc/self/status"]
    signals = deck.run(["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"])
    job = deck.run(report)
    deck.wait()
    assert log_of(deck, job) == subprocess.check_output(report, text=True)
    assert log_of(deck, signals).split() == ["SigBlk:", "0" * 16, "SigIgn:", "0" * 16]


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "gpudeck-test", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("filling a disk needs the right to mount a tmpfs")
    monkeypatch.setenv("GPUDECK_HOME", str(disk / "state"))
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_explained_and_costs_no_job(own_environment, small_disk, deck):
    first = started(deck, deck.run(f"{UNTIL_GO}; touch survived; exit 4"))
    second = deck.run(["true"], after_any=first)
    filler = started(deck, deck.run(["sleep", "600"]))
    subprocess.run(f"cat /dev/zero > {small_disk}/filler", shell=True, capture_output=True)

    assert "is full" in gpudeck("run", "--", "true", code=2).stderr
    assert len(deck.rows()) == 3
    gpudeck("cancel", filler.id)
    wait_until(lambda: not alive(filler.pid))
    Path("go").touch()
    wait_until(Path("survived").exists)

    (small_disk / "filler").unlink()
    jobs = deck.wait([first, second, filler])
    assert [(j.state, j.exit_code) for j in jobs] == [
        ("failed", 4),
        ("done", 0),
        ("cancelled", None),
    ]
    assert deck.run(["true"]).id == 4
