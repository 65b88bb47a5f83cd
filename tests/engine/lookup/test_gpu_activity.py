import getpass
import os
import signal
import sys
import time

import psutil
import pytest

from gpudeck import UserError
from gpudeck.engine.probes import gpu_details, gpu_holders, processes
from tests.support.decks import UNTIL_GO, gpudeck, gpudeck_json, started, wait_until

SLEEP = ["sleep", "600"]


def workers():
    below = psutil.Process().children()
    return [p for p in below if gpu_details.WORKER_MODULE in processes.command_of(p.pid)]


def test_a_process_is_listed_with_its_user_command_age_and_use(deck, nvml, by_hand):
    before = time.time()
    busy = by_hand([sys.executable, "-c", "while True: pass", "--hub_token", "hunter2hunter2"])
    idle = by_hand(SLEEP)
    nvml("gpu", f"proc pid={busy.pid} mem=900 util=71", "gpu", f"proc pid={idle.pid} mem=NA")
    first, second = deck.gpu_activity().processes
    assert first[:4] == (busy.pid, "0", 900 << 20, 71)
    assert (first.user, first.own, first.parent) == (getpass.getuser(), True, os.getpid())
    assert first.command_line.endswith("-c 'while True: pass' --hub_token '***'")
    assert before - 0.1 < first.started_at < time.time()
    assert first.host_memory > 1 << 20
    assert second[:4] == (idle.pid, "1", None, 0)
    wait_until(lambda: [bool(p.cpu) for p in deck.gpu_activity().processes] == [True, False])


def test_a_process_names_its_job(deck, nvml):
    nvml("gpu")
    job = started(deck, deck.run(UNTIL_GO, gpus=1))
    nvml("gpu", f"proc pid={job.pid} mem=900")
    (process,) = deck.gpu_activity(tree=False).processes
    assert process.job_name == "#1"
    assert not any("daemon" in p.command_line for p in deck.gpu_activity(tree=True).processes)


def test_a_tree_adds_the_children(deck, nvml, by_hand):
    parent = by_hand("sleep 600 & wait")
    (child,) = wait_until(psutil.Process(parent.pid).children)
    nvml("gpu", f"proc pid={parent.pid} mem=900")
    assert len(deck.gpu_activity().processes) == 1
    listed = {process.pid: process for process in deck.gpu_activity(tree=True).processes}
    assert (listed[child.pid].parent, listed[child.pid].gpu) == (parent.pid, None)
    assert os.getpid() in listed


def test_each_sensor_can_fail_alone(deck, nvml, by_hand):
    nvml(
        "gpu clock=1410 fan=55 mem_util=40 ecc_errors=2 compute_mode=3 pstate=2",
        "gpu fail.Fan=NotSupported fail.Ecc=Unknown fail.ProcessUtil=NotSupported pstate=32",
        f"proc pid={by_hand(SLEEP).pid} mem=900 util=50",
        "gpu fail=GpuIsLost",
    )
    activity = deck.gpu_activity(sensors=True)
    assert activity.sensors == {
        0: (1410, 1980, 1410, 1980, 55, 40, 2, 2, "exclusive", 2),
        1: (1980, 1980, 1980, 1980, None, 0, None, None, "default", None),
    }
    assert activity.processes[0].sm is None
    assert activity.host.cpus == os.cpu_count()


def test_a_hung_sensor_costs_only_its_own_gpu(deck, nvml, monkeypatch):
    nvml("gpu", "gpu", "gpu")
    report = deck.gpu_report(fresh=True)
    assert len(deck.gpu_activity(report, sensors=True).sensors) == 3
    nvml("gpu", "gpu delay.Fan=60000", "gpu")
    monkeypatch.setattr(gpu_details, "GPU_TIMEOUT", 1.0)
    monkeypatch.setattr(gpu_details, "RETRY_AFTER", 600)
    assert 1 not in deck.gpu_activity(report, sensors=True).sensors
    assert set(deck.gpu_activity(report, sensors=True).sensors) == {0, 2}
    assert [gpu.error for gpu in deck.gpus()] == [None] * 3


def test_the_driver_is_not_asked_for_what_nobody_looks_at(deck, nvml):
    nvml("gpu")
    assert (deck.gpu_activity().sensors, workers()) == ({}, [])
    deck.gpu_activity(sensors=True)
    assert workers()
    deck.close()
    assert not workers()


def test_a_pid_that_has_passed_on_since_the_sample_is_not_described(deck, nvml, by_hand):
    nvml("gpu", f"proc pid={by_hand(SLEEP).pid} mem=900")
    report = deck.gpu_report(fresh=True)
    (process,) = deck.gpu_activity(report._replace(time=report.time - 60)).processes
    assert (process.command_line, process.identity) == (None, None)
    with pytest.raises(UserError, match="cannot be seen"):
        deck.signal_process(process)


def test_in_a_container_a_pid_counts_only_if_it_has_the_driver_open(by_hand, tmp_path, monkeypatch):
    (device := tmp_path / "nvidiactl").touch()
    monkeypatch.setattr(gpu_holders, "CONTROL_DEVICE", str(device))
    monkeypatch.setattr(gpu_holders, "_pids_may_be_the_hosts", lambda: True)
    stranger = by_hand(SLEEP)
    assert gpu_holders.find_holder(stranger.pid, time.time()) is None
    assert not gpu_holders.user_may_hold_gpus()
    with device.open() as opened:
        holder = by_hand(SLEEP, stdin=opened)
    assert gpu_holders.find_holder(holder.pid, time.time()).pid == holder.pid
    assert gpu_holders.user_may_hold_gpus()


def test_only_the_very_process_that_was_listed_is_signalled(deck, nvml, by_hand):
    sleeper = by_hand(SLEEP)
    nvml("gpu", f"proc pid={sleeper.pid} mem=900")
    (listed,) = deck.gpu_activity().processes
    earlier = listed._replace(identity=listed.identity.rpartition(" ")[0] + " 1")
    for process, number, refusal in [
        (earlier, "KILL", "has ended"),
        (sleeper.pid, "KILL", "A pid alone"),
        (listed, "STAB", "not a signal"),
    ]:
        with pytest.raises(UserError, match=refusal):
            deck.signal_process(process, number)
    sleeper.send_signal(signal.SIGSTOP)
    wait_until(lambda: deck.gpu_activity().processes[0].stopped)
    deck.signal_process(listed)
    assert sleeper.wait(60) == -signal.SIGTERM


@pytest.mark.skipif(os.getuid() != 0, reason="only root can start another user's process")
def test_even_root_signals_only_its_own(deck, nvml, by_hand):
    theirs = by_hand(SLEEP, user=65534)
    nvml("gpu", f"proc pid={theirs.pid} mem=900")
    (listed,) = deck.gpu_activity().processes
    with pytest.raises(UserError, match="only your own"):
        deck.signal_process(listed._replace(own=True))
    assert not listed.own
    assert theirs.poll() is None


def test_the_command_prints_the_processes(deck, nvml, by_hand):
    odd = by_hand([sys.executable, "-c", "import time; time.sleep(600)", "\x1b[2J"])
    nvml("gpu fan=55", f"proc pid={odd.pid} mem=2048 util=71", "proc pid=4194300 mem=NA")
    *_, ours, hidden = gpudeck("gpus").stdout.splitlines()
    assert {str(odd.pid), getpass.getuser(), "2G", "71%", r"'\x1b[2J'"} <= set(ours.split())
    assert "cannot be seen" in hidden
    (gpu,) = gpudeck_json("gpus")
    assert [(p["sm"], p["own"]) for p in gpu["processes"]] == [(71, True), (0, False)]
    assert gpu["sensors"]["fan"] == 55


def test_the_command_names_the_job_of_a_process_that_was_given_no_gpu(deck, nvml):
    nvml("gpu")
    job = started(deck, deck.run(UNTIL_GO, gpus=0))
    nvml("gpu", f"proc pid={job.pid} mem=900")
    (gpu,) = gpudeck_json("gpus")
    assert [process["job"] for process in gpu["processes"]] == [1]
    assert gpu["reason"] == "is used by #1, which was not given it"


@pytest.mark.parametrize("lost", [(), ("gpu fail=GpuIsLost",)])
def test_the_command_lists_a_lost_gpu_with_its_name_and_its_job(deck, nvml, lost):
    nvml("gpu", "gpu name=Second")
    started(deck, deck.run(UNTIL_GO, gpu_ids=[1]))
    nvml("gpu", *lost)
    _, gpu = gpudeck_json("gpus")
    assert (gpu["name"], gpu["jobs"], gpu["error"]) == ("Second", [1], "has fallen off the bus")
