"""A short run of the soak in benchmarks/, which judges memory too."""

import pytest

from benchmarks.soak import soak
from benchmarks.support.job_mix import Mix


@pytest.mark.slow
def test_mixed_jobs_survive_kills_and_cancels_under_the_console(slurm):
    assert soak(400, slurm).faults == []


def test_the_audit_sees_a_job_that_is_lost_or_ran_twice(deck, gpus, tmp_path):
    gpus("8x24GiB")
    mix = Mix(deck, tmp_path, seed=1)
    mix.add(4)
    deck.wait()
    assert list(mix.faults()) == []
    with (tmp_path / "ledger").open("a") as ledger:
        ledger.write("1 1\n")
    deck.remove(2)
    assert {"job 1 ran attempt 1 twice", "job 2 is gone"} <= set(mix.faults())
