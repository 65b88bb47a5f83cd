import os
import signal
import subprocess
import sys

import psutil
import pytest

from gpudeck import UserError
from gpudeck.engine.probes.process_roots import root_of
from gpudeck.engine.probes.processes import read_process
from gpudeck.engine.targets.local.by_hand import samples
from gpudeck.engine.targets.local.by_hand.hand_list import HandList
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    gpudeck_json,
    in_state,
    started,
    wait_until,
    write_settings,
)

TRAIN = """
import os, signal, sys, time
if "deaf" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
for step in range(1, 8):
    print(f"step {step}/20 loss {8 - step}.5", flush=True)
print("token", os.environ.get("HF_TOKEN"), flush=True)
os.symlink(str(os.getpid()), "holder")
while not os.path.exists("go"):
    time.sleep(0.05)
if "crash" in sys.argv:
    import seaborn_of_old
"""
PYTHON = f"{sys.executable} train.py"


@pytest.fixture
def training(deck, nvml, by_hand, tmp_path):
    """Starts a command that runs `train.py`, and puts that on GPU 1. Gives both pids."""
    (tmp_path / "train.py").write_text(TRAIN)

    def start(command, **options):
        root = by_hand(command, **options)
        wait_until((tmp_path / "holder").is_symlink)
        holder = int(os.readlink(tmp_path / "holder"))
        nvml("gpu", "gpu util=80", f"proc pid={holder} mem=4096")
        return root.pid, holder

    return start


def test_it_is_listed_with_its_command_folder_memory_and_progress(training, tmp_path):
    pid, _ = training(f"HF_TOKEN=hunter2hunter2 exec {PYTHON} --lr 3e-4 hunter2hunter2 > out.log")
    (job,) = gpudeck_json("ls")
    assert (job["host"], job["id"], job["pid"], job["managed"]) == ("pid", pid, pid, False)
    assert (job["name"], job["state"], job["gpus"]) == ("train", "running", [1])
    assert job["command"][1:] == ["train.py", "--lr", "3e-4", "***"]
    assert (job["cwd"], job["log"]) == (str(tmp_path), str(tmp_path / "out.log"))
    assert job["peak"]["gpu_memory"] == 4 << 30
    assert job["peak"]["memory"] > 1 << 20
    assert (job["progress"]["step"], job["progress"]["total"]) == (7, 20)
    assert gpudeck("logs", f"pid:{pid}").stdout.endswith("loss 1.5\ntoken ***\n")
    assert [row["loss"] for row in gpudeck_json("metrics", f"pid:{pid}")][:2] == [7.5, 6.5]
    assert gpudeck_json("gpus")[1]["processes"][0]["job_ref"] == f"pid:{pid}"


@pytest.mark.parametrize(
    ("redirection", "log"),
    [("2>&1 | tee -a out.log", "out.log"), ("2> err.log", "err.log"), ("", None)],
)
def test_its_log_is_the_file_that_its_output_reaches(deck, training, tmp_path, redirection, log):
    pid, _ = training(f"{PYTHON} {redirection}; true", stderr=subprocess.DEVNULL)
    assert deck.job(f"pid:{pid}").log == (log and str(tmp_path / log))
    gpudeck("show", f"pid:{pid}")


def test_a_queued_job_waits_for_the_whole_script(deck, training, nvml, tmp_path):
    pid, holder = training(f"{PYTHON}; until [ -e more ]; do sleep 0.05; done")
    with pytest.raises(UserError, match="--after-any"):
        deck.run(["true"], after=f"pid:{pid}")
    with pytest.raises(UserError, match=f"{holder} is part of pid:{pid}"):
        deck.run(["true"], after_any=f"pid:{holder}")
    job = deck.run(["test", "-e", "more"], after_any=f"pid:{pid}", gpus=0)
    (tmp_path / "go").touch()
    nvml("gpu", "gpu")
    wait_until(lambda: not psutil.pid_exists(holder))
    gpudeck("wait", f"pid:{pid}", "--timeout", "1s", code=124)
    assert f"pid:{pid}" in deck.job(job).reason
    (tmp_path / "more").touch()
    assert in_state(deck, job, "done", "failed").state == "done"
    ended = deck.job(f"pid:{pid}")
    assert (ended.state, ended.exit_code) == ("done", None)


def test_one_whose_log_ends_in_an_error_has_failed(deck, training, tmp_path):
    pid, _ = training(f"exec {PYTHON} crash > out.log 2> err.log")
    deck.job(f"pid:{pid}")
    (tmp_path / "go").touch()
    gpudeck("wait", f"pid:{pid}", code=1)
    assert "seaborn_of_old" in deck.job(f"pid:{pid}").diagnosis.evidence


def test_only_naming_it_cancels_it_and_then_all_of_it(deck, training):
    write_settings(grace="0.2s")
    pid, holder = training(f"{PYTHON} deaf; sleep 600")
    gpudeck("ls")
    gpudeck("cancel", "--state", "running", code=None)
    gpudeck("wait", "--timeout", "60s")
    assert deck.job(f"pid:{pid}").state == "running"
    gpudeck("cancel", f"pid:{pid}")
    wait_until(lambda: read_process(holder) is None)
    assert in_state(deck, f"pid:{pid}", "cancelled")


def test_a_later_process_with_its_pid_is_not_it(deck, training, nvml):
    pid, _ = training(f"exec {PYTHON}")
    deck.job(f"pid:{pid}")
    nvml("gpu", "gpu")
    with HandList(deck.folder).changing() as runs:
        runs[pid] = runs[pid]._replace(identity=runs[pid].identity.rpartition(" ")[0] + " 1")
    with pytest.raises(UserError, match="ended"):
        deck.cancel(f"pid:{pid}")
    assert read_process(pid)


def test_one_that_is_stopped_shows_as_paused(deck, training):
    pid, _ = training(f"exec {PYTHON}")
    os.kill(pid, signal.SIGSTOP)
    assert in_state(deck, f"pid:{pid}", "paused")


def test_jobs_desktops_and_processes_off_the_gpus_are_not_listed(deck, nvml, by_hand):
    nvml("gpu")
    ours = started(deck, deck.run(UNTIL_GO, gpus=1))
    desktop, browser, idle, work = (by_hand(["sleep", "600"]).pid for _ in range(4))
    slurms = by_hand(["sleep", "600"], env={**os.environ, "SLURM_JOB_ID": "4411"}).pid
    others = [by_hand(["sleep", "600"], user=65534).pid] if os.getuid() == 0 else []
    nvml(
        "gpu",
        *(f"proc pid={pid} mem=900" for pid in (ours.pid, slurms, work, 4194300, *others)),
        f"proc pid={desktop} mem=900 type=graphics",
        f"proc pid={browser} mem=50 type=compute+graphics",
    )
    for pid in (ours.pid, desktop, idle, slurms, 4194300, *others):
        with pytest.raises(UserError, match=f"rocess {pid}"):
            deck.cancel(f"pid:{pid}")
    assert [row.ref for row in deck.rows(other_hosts=True)] == ["1", f"pid:{work}"]


def test_a_hung_driver_is_not_waited_for(deck, nvml):
    nvml("system delay.Init=3000", "gpu")
    assert samples.own_sample(deck.folder, 0.05) is None
    assert samples.own_sample(deck.folder, None).gpus


LAUNCHER = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"


@pytest.mark.parametrize(
    ("typed", "root"),
    [
        ("$HOLD", "sleep"),
        ("$HOLD | cat", "sleep"),
        ("nohup $HOLD &", "sleep"),
        ("bash steps.sh", "steps.sh"),
        ("nohup bash side_by_side.sh &", "side_by_side.sh"),
        ("bash detaches.sh", "sleep"),
        ("$PYTHON torchrun $HOLD", "torchrun"),
        ("timeout 99 $HOLD", "timeout"),
        ("find . -maxdepth 0 -exec $HOLD ';'", "sleep"),  # as an editor, in the same group
        ("$PYTHON notebook $HOLD", "sleep"),
    ],
)
def test_the_root_is_what_was_typed_at_the_prompt(by_hand, tmp_path, typed, root):
    files = {
        "steps.sh": "$HOLD; true",
        "side_by_side.sh": "$HOLD & wait",
        "detaches.sh": "nohup $HOLD & wait",
        **dict.fromkeys(["torchrun", "notebook"], LAUNCHER),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    variables = {**os.environ, "HOLD": "sleep 61", "PYTHON": sys.executable}
    shell = ["env", "--default-signal=HUP", "bash", "--norc", "-m"]  # the tests may be under nohup
    prompt = by_hand(shell, stdin=subprocess.PIPE, env=variables)
    with prompt.stdin:
        prompt.stdin.write(f"{typed}\n".encode())
        prompt.stdin.flush()
        below = psutil.Process(prompt.pid).children
        (holder,) = wait_until(lambda: [p for p in below(recursive=True) if p.name() == "sleep"])
        found = psutil.Process(root_of(read_process(holder.pid)).pid).cmdline()
        holder.kill()
    assert root in found[:2]
