"""A failure is charged to the GPU or the driver that caused it, and else to the job."""

from pathlib import Path

import pytest

from tests.support.decks import UNTIL_GO, gpudeck, in_state, reason_with, started, wait_until

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"


def failing(message, on="0", otherwise="true"):
    fail = f"echo '{message}' >&2; exit 1"
    Path("train.sh").write_text(f"case $CUDA_VISIBLE_DEVICES in {on}) {fail};; esac; {otherwise}\n")
    return ["sh", "train.sh"]


def queue(deck, command, count, **options):
    jobs = [deck.run(command, hold=True, **options) for _ in range(count)]
    deck.release(*jobs)
    return jobs


def warning(deck, job, kind):
    return wait_until(lambda: [w.text for w in deck.job(job).warnings if w.kind == kind])[0]


@pytest.mark.parametrize("message", [ECC, ILLEGAL], ids=["ecc", "illegal access"])
def test_a_gpu_that_fails_its_jobs_is_set_aside_and_they_run_again(gpus, deck, message):
    gpus("2x24GiB")
    command = failing(message, otherwise=UNTIL_GO)
    started(deck, deck.run(command, gpu_ids=[1]))
    first = queue(deck, command, 1)[0]
    child = deck.run(["true"], after=[first.id], gpus=0)

    def set_aside():
        if not deck.jobs(state="queued") and len(deck.jobs(state="running")) == 1:
            deck.run(command)
        return deck.gpus()[0].set_aside

    assert message in wait_until(set_aside)
    Path("go").touch()
    assert {job.state for job in deck.wait(deck.jobs())} == {"done"}
    assert deck.job(first).attempts[0].reason == "GPU 0 fails its jobs; no retry was used"
    assert deck.job(child).state == "done"


@pytest.mark.parametrize("message", [ECC, ILLEGAL], ids=["ecc", "illegal access"])
def test_jobs_that_fail_everywhere_leave_every_gpu_in_use(gpus, deck, message):
    gpus("2x24GiB")
    jobs = deck.wait(queue(deck, failing(message, on="*"), 7))
    assert {job.state for job in jobs} == {"failed"}
    assert [gpu.set_aside for gpu in deck.gpus()] == [None, None]


def test_a_gpu_is_put_back_when_its_jobs_fail_elsewhere_too(gpus, deck):
    gpus("2x24GiB")
    command = failing(ILLEGAL)
    deck.wait(deck.run(command, gpu_ids=[1]))
    blocker = started(deck, deck.run(UNTIL_GO, gpu_ids=[1]))
    jobs = queue(deck, failing(ILLEGAL, on="*"), 4)
    reason_with(deck, jobs[0], "gpudeck gpus --put-back 0")
    deck.cancel(blocker)
    assert {job.state for job in deck.wait(jobs)} == {"failed"}
    assert [gpu.set_aside for gpu in deck.gpus()] == [None, None]


def test_a_gpu_that_is_lost_under_a_job_warns_it_and_costs_it_nothing(nvml, deck):
    nvml("gpu", "gpu")
    job = started(deck, deck.run(f"[ $GPUDECK_ATTEMPT = 2 ] || {{ {UNTIL_GO}; exit 1; }}"))
    nvml("gpu fail=GpuIsLost", "gpu")
    assert "GPU 0 has fallen off the bus" in warning(deck, job, "gpu_fault")
    Path("go").touch()
    job = in_state(deck, job, "done")
    assert [attempt.gpus for attempt in job.attempts] == [(0,), (1,)]


def test_a_job_that_would_overwrite_its_work_is_not_restarted(nvml, deck):
    nvml("gpu", "gpu")
    steps = "echo 'step 1/9 loss=2'; echo 'step 2/9 loss=1'"
    job = started(deck, deck.run(f"{steps}; {UNTIL_GO}; exit 1"))
    nvml("gpu recovery=1", "gpu")
    Path("go").touch()
    assert in_state(deck, job, "failed").reason.endswith("GPU 0 needs a reset, says its driver")


def test_an_xid_outlasts_the_daemon_until_the_gpu_is_put_back(nvml, deck):
    nvml("gpu")
    job = started(deck, deck.run(UNTIL_GO))
    nvml("gpu xid=48")
    assert "Xid 48" in warning(deck, job, "gpu_fault")
    Path("go").touch()
    deck.wait(job)
    gpudeck("daemon", "stop")
    reason_with(deck, later := deck.run(["true"]), "is set aside: it had a double-bit")
    deck.put_gpu_back(0)
    assert in_state(deck, later, "done")


def test_a_gpu_with_a_lasting_fault_can_be_put_back_until_it_has_another(nvml, deck):
    nvml("gpu remap_failed=1")
    reason_with(deck, job := deck.run(["true"]), "failed to replace")
    deck.put_gpu_back(0)
    assert in_state(deck, job, "done")
    nvml("gpu remap_failed=1 recovery=2")
    assert "needs a reboot" in deck.gpu_report(fresh=True).gpus[0].set_aside


def test_an_upgrade_of_the_driver_fails_no_job(nvml, deck):
    nvml("gpu")
    started(deck, deck.run(UNTIL_GO))
    error = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 803"
    jobs = queue(deck, f"[ -e mended ] || {{ echo '{error}'; exit 1; }}", 3)
    nvml("system fail.Init=LibRmVersionMismatch", "gpu")
    Path("go").touch()
    reason_with(deck, jobs[0], "differ in version. A reboot")
    Path("mended").touch()
    nvml("gpu")
    assert {job.state for job in deck.wait(jobs)} == {"done"}


@pytest.mark.parametrize(("count", "given"), [(1, "GPU 0"), (0, "none")])
def test_a_job_on_a_gpu_that_it_was_not_given_is_warned(nvml, deck, count, given):
    nvml("gpu", "gpu")
    job = started(deck, deck.run(UNTIL_GO, gpus=count))
    nvml("gpu", "gpu mem_used=9000", f"proc pid={job.pid} mem=9000")
    assert f"It uses GPU 1, but was given {given}." in warning(deck, job, "wrong_gpu")
    assert deck.job(job).peak.gpu_memory is None
