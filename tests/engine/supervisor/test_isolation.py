"""One job's trouble, or one shell's, stays its own."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpudeck.engine import wake
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.probes import processes
from tests.support.decks import (
    GPUDECK,
    UNTIL_GO,
    gpudeck,
    in_state,
    log_of,
    logged,
    reason_with,
    started,
    wait_until,
)
from tests.support.projects import write_files


def supervisor_of(deck, job):
    return processes.find_by_identity(
        JobFolder(deck.folder, started(deck, job).id).attempt(1).claimant()
    )


@pytest.mark.parametrize("victim", ["supervisor", "daemon", "launcher", "relay"])
def test_the_queue_goes_on_when_one_of_our_processes_is_stopped(deck, victim):
    job = deck.run(f"{UNTIL_GO}; seq 100000; exit 3")
    supervisor = psutil.Process(supervisor_of(deck, job).pid)
    pids = {"supervisor": supervisor.pid, "launcher": supervisor.ppid()}
    pids["daemon"] = wake.await_daemon(deck.folder).pid
    for process in psutil.process_iter(["name", "open_files"]):
        files = [file.path for file in process.info["open_files"] or ()]
        if process.info["name"] == "cat" and deck.job(job).log in files:
            pids["relay"] = process.pid
    os.kill(pids[victim], signal.SIGSTOP)
    Path("go").touch()
    gpudeck("run", "--", "true")
    assert [job.exit_code for job in deck.wait(timeout=60)] == [3, 0]


@pytest.mark.parametrize(
    "limit", ["ulimit -n 256", "ulimit -Sn 256", "ulimit -f 9999", "renice 5 $$"]
)
def test_each_job_has_the_limits_of_its_own_shell(deck, limit):
    report = "cat /proc/self/limits; nice"
    limited = ["bash", "-c", f'{limit} >/dev/null; exec "$@"', "bash"]
    subprocess.run([*limited, *GPUDECK, "run", "--shell", f"{UNTIL_GO}; {report}"], check=True)
    started(deck, 1)
    deck.wait(deck.run(report))
    subprocess.run([*limited, *GPUDECK, "run", "--shell", report], check=True)
    Path("go").touch()
    deck.wait()
    expected = [subprocess.check_output([*shell, "sh", "-c", report]) for shell in (limited, [])]
    assert [log_of(deck, job).encode() for job in (1, 2, 3)] == [*expected, expected[0]]


def test_a_jobs_limits_do_not_bind_its_supervisor(deck):
    line = [
        "bash",
        "-c",
        'ulimit -St 1000; exec "$@"',
        "bash",
        *GPUDECK,
        "run",
        "--shell",
        UNTIL_GO,
    ]
    subprocess.run(line, check=True)
    soft, hard = resource.prlimit(supervisor_of(deck, 1).pid, resource.RLIMIT_CPU)
    assert (soft, resource.prlimit(deck.job(1).pid, resource.RLIMIT_CPU)[0]) == (hard, 1000)


def test_a_job_of_a_deleted_deck_leaves_the_new_decks_jobs_alone(deck):
    event = 'echo \'{"step": 9, "metrics": {"loss": 9}}\' >>$GPUDECK_EVENTS'
    supervisor = supervisor_of(deck, deck.run(f"{UNTIL_GO}; {event}; touch ended; exit 3"))
    shutil.rmtree(shutil.move(deck.folder.home, "gone"), ignore_errors=True)
    new = started(deck, deck.run("while [ ! -e second ]; do sleep 0.05; done"))
    Path("go").touch()
    wait_until(lambda: not processes.find_by_identity(supervisor.identity))
    assert Path("ended").exists() and deck.job(new).state == "running"
    Path("second").touch()
    assert [(job.state, job.metrics) for job in deck.wait()] == [("done", {})]


def mounted(arguments, folder, **options):
    folder.mkdir(exist_ok=True)
    if subprocess.run(["mount", *arguments, folder], capture_output=True, **options).returncode:
        pytest.skip("this needs the right to mount")


@pytest.fixture
def small_home(own_environment, tmp_path, monkeypatch):
    mounted(["-t", "tmpfs", "-o", "size=2m", "gpudeck-test"], disk := tmp_path / "disk")
    monkeypatch.setenv("GPUDECK_HOME", str(disk / "state"))
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_job_that_prints_while_the_state_disk_is_full_goes_on(small_home, deck):
    script = """
        import os, time
        def until(name):
            while not os.path.exists(name): time.sleep(0.02)
        print("up"); until("full"); print("lost " * 50000); open("printed", "w")
        until("go"); print("\\nstep 5 loss 0.5")
    """
    write_files({"train.py": script})
    logged(deck, deck.run([sys.executable, "train.py"]), "up")
    subprocess.run(f"cat /dev/zero > {small_home}/filler", shell=True, capture_output=True)
    Path("full").touch()
    wait_until(Path("printed").exists)
    (small_home / "filler").unlink()
    Path("go").touch()
    (job,) = deck.wait()
    assert (job.state, job.metrics) == ("done", {"loss": 0.5})
    assert "Part of this log is missing" in log_of(deck, job)


@pytest.fixture
def hang(deck):
    """`hang(folder)` mounts there a disk that never answers, and returns what makes it fail."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this needs FUSE")
    with open("/dev/fuse", "r+b", buffering=0) as server:
        folders = []

        def mount(folder):
            options = f"fd={server.fileno()},rootmode=40000,user_id={os.getuid()},group_id=0"
            arguments = ["-i", "-c", "-t", "fuse", "-o", options, "gpudeck-test"]
            mounted(arguments, folder, pass_fds=[server.fileno()])
            folders.append(folder)
            return server.close

        yield mount
    for folder in folders:
        subprocess.run(["umount", "--lazy", "-c", folder], check=True)


@pytest.mark.parametrize("when", ["running", "starting"])
def test_a_job_whose_disk_hangs_can_be_cancelled(deck, gpus, hang, tmp_path, when):
    gpus("1x24G")
    job = deck.run(["sleep", "600"], output="nas/run", hold=True)
    if when == "running":
        started(deck, deck.release(job)[0])
    hang(tmp_path / "nas")
    if when == "starting":
        deck.release(job)
        wait_until(JobFolder(deck.folder, job.id).attempt(1).claimant)
    deck.cancel(job)
    after = deck.run(["true"])
    assert [job.state for job in deck.wait([job, after], timeout=60)] == ["cancelled", "done"]


def test_a_job_that_ends_on_a_hung_disk_frees_its_gpu_and_is_read_later(deck, gpus, hang, tmp_path):
    gpus("1x24G")
    job = started(deck, deck.run(f"{UNTIL_GO}; echo step 1 val_loss 0.5", output="nas/run"))
    give_up = hang(tmp_path / "nas")
    Path("go").touch()
    in_state(deck, deck.run(["true"]), "done")
    reason_with(deck, job, "still being read")
    give_up()
    (job,) = deck.wait(job)
    assert (job.state, job.best.value) == ("done", 0.5)
