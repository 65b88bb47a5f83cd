import sys

import pytest

from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.jobs.tally import consumption
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.supervisor.usage_meter import UsageMeter
from tests.support.decks import gpudeck, gpudeck_json, wait_until


def usage_after(readings, *, jobs=(1,), members=(), **options):
    """Return the usage of a job whose GPUs gave these readings, a tuple for each second."""
    meter = UsageMeter(0)
    for second, each in enumerate(readings, 1):
        gpus = [Gpu(n, f"GPU-{n}", "H100", utilization=u, jobs=jobs) for n, u in enumerate(each)]
        meter.sample(members, gpus, second)
    attempt = AttemptRecord(1, "", "", 0, tuple(range(len(readings[0]))), ended_at=len(readings))
    record = Record(1, Spec("run", JobOptions(**options)), 0, 0, attempts=(attempt,))
    return consumption(record, [meter.tally], 1e9), meter


def test_each_gpu_is_counted_for_itself():
    usage, meter = usage_after([(0, 0)] * 10 + [(90, 0)] * 30)
    assert usage[:3] == (80, 50, pytest.approx(90 * 30 / 80, abs=0.1))
    assert (meter.tally.used_gpus, meter.utilization) == (1, 45)


def test_a_mig_slice_is_neither_idle_nor_busy():
    usage, meter = usage_after([(None,)] * 10)
    assert usage[:3] == (10, None, None) and meter.tally.used_gpus is meter.utilization is None


def test_jobs_that_share_a_gpu_share_its_time_and_have_no_utilisation_of_their_own():
    usage, _ = usage_after([(0,)] * 4 + [(100,)] * 6, jobs=(1, 2))
    assert usage[:3] == (5, 2, None)


def test_a_cluster_job_counts_every_node_and_no_cpu_time_that_srun_hides():
    srun = Process(1, "srun", "S", 0, 0, 1, 0)
    usage, _ = usage_after([(80, 80)] * 10, members=[srun], target="slurm", nodes=3, gpus=2)
    assert usage == (60, 0, 80, None)


def test_a_job_reports_its_gpu_time_over_all_attempts_and_the_cpu_of_its_children(deck, nvml):
    nvml("gpu util=0")
    burn = "import time\nwhile time.process_time() < 0.5: pass"
    script = f'{sys.executable} -c "{burn}"; until [ -e go ]; do sleep 0.05; done; false'
    job = deck.run(script, gpus=1, retries=1)
    wait_until(lambda: deck.job(job).usage.idle_gpu_seconds)
    nvml("gpu util=80")
    wait_until(lambda: (deck.rows(job)[0].utilization or 0) > 10)
    assert "UTIL" in gpudeck("ls").stdout
    nvml("gpu util=0")
    open("go", "w").close()
    [job] = deck.wait(job, timeout=90)
    seconds = sum(attempt.ended_at - attempt.started_at for attempt in job.attempts)
    usage = gpudeck_json("show", job.id)["usage"]
    assert len(job.attempts) == 2 and usage["gpu_seconds"] == pytest.approx(seconds)
    assert 0 < usage["idle_gpu_seconds"] < seconds and 0 < usage["gpu_utilization"] < 80
    assert 0.9 <= usage["cpu_cores"] * seconds < 3
    assert "of GPU time" in gpudeck("show", job.id).stdout
