"""Jobs that fail on one GPU without a word are tried on another, which shows whose fault it is."""

import time
from pathlib import Path

import pytest

from tests.support.decks import UNTIL_GO, reason_with, started, wait_until


@pytest.fixture
def on_trial(gpus, deck):
    """Run the script with `good` on GPU 1, and with `bad` on GPU 0 until that is suspected."""

    def run(fails):
        gpus("2x24GiB")
        Path("train.sh").write_text(f"{fails} && exit 1; [ $1 = quick ] || {{ {UNTIL_GO}; }}\n")
        started(deck, deck.run(["sh", "train.sh", "good"], gpu_ids=[1]))

        def ended_or_on_trial(job):
            job = deck.job(job)
            return job.state == "failed" or "may have made it fail" in (job.reason or "")

        jobs = []
        while len(jobs) < 3 or deck.job(jobs[-1]).state == "failed":
            jobs.append(deck.run(["sh", "train.sh", "bad"]))
            wait_until(lambda: ended_or_on_trial(jobs[-1]))
            assert len(jobs) < 30
        reason_with(deck, jobs[0], "GPU 0 may have made it fail")
        assert [gpu.set_aside for gpu in deck.gpus()] == [None, None]
        return jobs

    return run


def test_a_gpu_is_set_aside_once_a_job_that_failed_there_passes_elsewhere(deck, on_trial):
    jobs = on_trial("[ $CUDA_VISIBLE_DEVICES = 0 ]")
    Path("go").touch()
    assert {job.state for job in deck.wait(jobs)} == {"done"}
    first = deck.job(jobs[0]).attempts[0]
    assert first.reason == "exit code 1; GPU 0 may be at fault; no retry was used"
    assert "#2 passed elsewhere" in deck.gpus()[0].set_aside


def test_bad_points_of_a_sweep_cost_no_gpu(deck, on_trial):
    jobs = on_trial("[ $1 = bad ]")
    (other,) = deck.wait(deck.run(["sh", "train.sh", "quick"]))
    assert (other.state, other.gpus) == ("done", (0,))
    Path("go").touch()
    assert {(job.state, len(job.attempts)) for job in deck.wait(jobs)} == {("failed", 2)}
    assert [gpu.set_aside for gpu in deck.gpus()] == [None, None]


def test_a_program_that_was_broken_after_it_worked_is_not_run_again(gpus, deck):
    gpus("2x24GiB")
    deck.wait(deck.run(["sh", "-c", "exit 0"], gpu_ids=[1]))
    jobs = [deck.wait(deck.run(["sh", "-c", "exit 1"]))[0] for _ in range(4)]
    assert [(job.state, len(job.attempts), *job.gpus) for job in map(deck.job, jobs)] == [
        *[("failed", 1, 0)] * 3,
        ("failed", 1, 1),
    ]


def test_failures_that_differ_from_one_job_to_the_next_are_not_run_again(gpus, deck):
    gpus("2x24GiB")
    Path("train.sh").write_text(f"[ $1 = 0 ] || exit $1; {UNTIL_GO}\n")
    started(deck, deck.run(["sh", "train.sh", "0"], gpu_ids=[1]))
    time.sleep(2)  # so that it has come much further than those that fail
    jobs = [deck.wait(deck.run(["sh", "train.sh", code]), timeout=20)[0] for code in "121212"]
    Path("go").touch()
    deck.wait()
    assert {(job.state, len(job.attempts)) for job in map(deck.job, jobs)} == {("failed", 1)}
