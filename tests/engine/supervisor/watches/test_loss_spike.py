import math
from random import Random

import pytest

from tests.support.watches import PlayedRun


def test_a_spike_is_reported_for_as_long_as_it_lasts():
    run, random = PlayedRun(), Random(0)
    run.play(300, loss=lambda now: 2 + 8 / now + random.gauss(0, 0.05))
    assert run.ever == {}
    text = run.play(100, loss=lambda now: 7 + now / 1000)["loss_spike"]
    assert text.startswith("The loss rose from about 2")
    assert "to 7.4 since step 301" in text
    assert run.play(1, loss=2.1) == {}


@pytest.mark.parametrize(
    "loss",
    [
        lambda now, random: 9.0 if now % 100 == 0 else random.gauss(2, 0.05),
        lambda now, random: random.expovariate(10),  # as in diffusion
        lambda now, random: random.lognormvariate(0, 1),  # one example to a batch
        lambda now, random: random.gauss(0, 0.01) + (now > 500),  # a policy's loss
        lambda now, random: 1e-4 * now,
        lambda now, random: math.exp(-now / 50) + (1e-3 if now > 800 else 1e-5),
        lambda now, random: math.nan if now > 100 else 1 / now,
    ],
)
def test_no_false_alarm(loss):
    for seed in range(3):
        run, random = PlayedRun(), Random(seed)
        run.play(3000, loss=lambda now: loss(now, random))  # noqa: B023
        assert run.ever == {}
