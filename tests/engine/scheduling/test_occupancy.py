"""Our jobs' use of a GPU is told from other people's."""

import pytest

from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.probes import processes
from gpudeck.engine.scheduling.occupancy import GpuHolder, Occupancy
from gpudeck.engine.settings.config_file import Settings

G = 1 << 30


@pytest.mark.parametrize("listed", [True, False], ids=["host pids", "no pids"])
def test_in_a_container_our_jobs_memory_does_not_pass_for_someone_elses(monkeypatch, listed):
    monkeypatch.setattr(processes, "in_container", lambda: True)
    occupancy, job = Occupancy(), GpuHolder(1, ("g",), None, None, "token")
    hidden = (GpuProcess(4194000, 9 * G),) if listed else ()

    def slot(sampled, holders, used=True):
        gpu = Gpu(0, "g", "gpu", False, 24 * G, 9 * G if used else 0)
        gpu = gpu._replace(processes=hidden if used else ())
        return occupancy.assess(GpuReport(sampled, (gpu,)), holders, Settings(), sampled)[1][0]

    assert slot(1000, [job])[5:7] == slot(1002, [job])[5:7] == (None, None)
    occupancy.release(["g"], 1003)
    assert slot(1002, []).closed == "is still being freed"
    assert slot(1003.1, [], used=False)[5:7] == (None, None)
    assert slot(1020, []).busy  # what turns up later is not ours
