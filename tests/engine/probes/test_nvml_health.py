"""Each of the driver's calls can be old, missing or failing, and its faults are understood."""

import subprocess
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from gpudeck.engine.probes import gpus
from gpudeck.engine.probes.gpus import GpuProbe
from gpudeck.engine.probes.nvml_driver import card_makers

MIB = 1 << 20
CALLS = """GetName GetUUID GetPciInfo GetMemoryInfo GetMemoryInfo_v2 RunningProcesses Utilization
    Temperature Power Throttle MigMode NvLink ComputeMode Display Ecc RemappedRows FieldValues
    RegisterEvents NumGpuCores ComputeCapability DriverModel MaxClock"""


@pytest.fixture
def probe(nvml):
    with closing(GpuProbe()) as probe:
        yield probe


@pytest.mark.parametrize("error", ["Unknown", "FunctionNotFound", "NoPermission"])
def test_a_call_that_fails_alone_leaves_the_gpu_usable(nvml, probe, error):
    nvml(*(f"gpu util=7 fail.{call}={error}" for call in CALLS.split()))
    gpus = probe.sample().gpus
    assert [(gpu.error, gpu.fault) for gpu in gpus] == [(None, None)] * len(CALLS.split())
    assert [gpu.cuda_name for gpu in gpus] == [str(gpu.index) for gpu in gpus]
    assert sum(gpu.utilization == 7 for gpu in gpus) == len(gpus) - 1
    assert sum(gpu.memory_total is not None for gpu in gpus) == len(gpus) - 1


def test_a_gpu_with_no_reading_of_its_use_is_not_free_and_puts_later_numbers_in_doubt(nvml, probe):
    nvml("gpu", "gpu fail.Memory=Unknown fail.Processes=Unknown", "gpu")
    first, bad, last = probe.sample().gpus
    assert bad.error == "cannot be read (Unknown Error)"
    assert (first.cuda_name, last.cuda_name) == ("0", last.uuid)


def test_a_gpu_keeps_its_identity_while_it_fails_and_when_it_is_no_longer_listed(nvml, probe):
    nvml("gpu uuid=GPU-a", "gpu uuid=GPU-b")
    probe.sample()
    probe.close()
    nvml("gpu uuid=GPU-a fail.GetUUID=Unknown", "gpu fail=GpuIsLost")
    assert [(g.uuid, bool(g.error)) for g in probe.sample().gpus] == [("GPU-a", 0), ("GPU-b", 1)]
    probe.close()
    nvml("gpu uuid=GPU-b")
    found = [(gpu.uuid, gpu.error, gpu.cuda_name) for gpu in probe.sample().gpus]
    assert found == [("GPU-b", None, "GPU-b"), ("GPU-a", "has fallen off the bus", "GPU-a")]


@pytest.mark.parametrize("system", ["", "process_size=32", "fail._v3=FunctionNotFound"])
@pytest.mark.parametrize("count", [1, 2, 40])
def test_every_kind_of_process_is_listed_on_every_driver(nvml, probe, system, count):
    kinds = ["graphics", "compute+graphics", "mps"]
    lines = [f"proc pid={100 + n} mem={n + 1}" for n in range(count)]
    lines += [f"proc pid={n + 1} mem=NA type={kind}" for n, kind in enumerate(kinds)]
    nvml(f"system {system}", "gpu", *lines)
    found = sorted((p.pid, p.memory, p.type, p.graphics) for p in probe.sample().gpus[0].processes)
    assert found[:3] == [(n + 1, None, kind, n == 0) for n, kind in enumerate(kinds)]
    assert found[3:] == [(100 + n, (n + 1) * MIB, "compute", False) for n in range(count)]


def test_faults_are_told_from_causes_for_caution(nvml, probe):
    faults = "remap_failed=1", "recovery=1", "recovery=2", "ecc_errors=1 retire_pending=1"
    cautions = "ecc_errors=1", "remap_pending=1", "recovery=3"
    nvml(*(f"gpu {state}" for state in (*faults, *cautions, "")))
    gpus = probe.sample().gpus
    assert [bool(gpu.fault) for gpu in gpus] == [True] * 4 + [False] * 4
    assert [bool(gpu.caution) for gpu in gpus[4:]] == [True] * 3 + [False]


def test_only_the_xids_of_hardware_count(nvml, probe):
    harmless, mild, fatal = (13, 31, 63), (94, 109), (46, 110, 119, 136, 155, 156, 158)
    xids = (*harmless, *mild, *fatal)
    nvml(*["gpu"] * len(xids))
    probe.sample()
    nvml(*(f"gpu xid={xid}" for xid in xids))
    found = dict(zip(xids, probe.sample().gpus, strict=True))
    assert tuple(xid for xid, gpu in found.items() if gpu.xid) == (*mild, *fatal)
    assert tuple(xid for xid, gpu in found.items() if gpu.fault) == fatal


def test_an_upgrade_shows_in_a_new_process_while_the_readings_go_on(nvml, probe):
    nvml("gpu")
    probe.sample()
    nvml("system fail.Init=LibRmVersionMismatch", "gpu util=9")
    report = probe.sample(check=True)
    assert (report.broken, report.gpus[0].utilization) == (True, 9)
    assert "differ in version" in probe.sample().problem
    nvml("gpu")
    assert probe.sample(check=True).problem is None


def test_the_gpus_of_a_hung_driver_stay_listed_and_work_again_when_it_does(
    nvml, probe, monkeypatch
):
    nvml("gpu")
    (before,) = probe.sample().gpus
    nvml("system delay=600000", "gpu")
    with monkeypatch.context() as patch:
        patch.setattr("gpudeck.engine.probes.gpus.START_TIMEOUT", 0.2)
        report = probe.sample()
    assert report.broken
    assert [(gpu.uuid, gpu.error) for gpu in report.gpus] == [(before.uuid, "does not answer")]
    nvml("gpu")
    assert probe.sample()[1:4] == ((before,), "550.54.15", None)


def test_a_hung_gpu_is_tried_again_at_growing_pauses(nvml, monkeypatch):
    nvml("gpu")
    with closing(GpuProbe(patience=0)) as probe:
        probe.sample()
        nvml("gpu delay=600000")
        began = time.time()

        def error_after(seconds, timeout=30):
            monkeypatch.setattr(gpus, "GPU_TIMEOUT", timeout)
            clock = SimpleNamespace(time=lambda: began + seconds, monotonic=time.monotonic)
            monkeypatch.setattr(gpus, "time", clock)
            return probe.sample().gpus[0].error

        assert error_after(0, timeout=1) == error_after(11, timeout=1) == "does not answer"
        nvml("gpu")
        assert error_after(30) == "does not answer"
        assert error_after(32) is None


def test_no_worker_is_added_while_one_is_stuck_in_the_driver(nvml, probe, monkeypatch):
    nvml("gpu")
    probe.sample()
    nvml("system delay=600000", "gpu")
    stuck = []
    with monkeypatch.context() as patch:
        patch.setattr(gpus, "START_TIMEOUT", 0.2)
        patch.setattr(subprocess.Popen, "kill", lambda worker: stuck.append(worker))
        assert all(probe.sample().broken for _ in range(3))
    for worker in stuck:
        worker.kill()
        worker.communicate()
    assert len(stuck) == 1
    nvml("gpu")
    assert probe.sample().problem is None


def test_cards_are_found_on_the_bus(tmp_path):
    for name, kind, vendor in (("a", "0x038000", "0x1002"), ("b", "0x020000", "0x8086")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "class").write_text(f"{kind}\n")
        (tmp_path / name / "vendor").write_text(f"{vendor}\n")
    assert card_makers(str(tmp_path)) == ["AMD"]
