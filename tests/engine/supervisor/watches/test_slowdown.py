from random import Random

import pytest

from tests.support.watches import PlayedRun, gpu


def test_a_lasting_slowdown_gives_both_paces_and_a_likely_cause():
    run = PlayedRun()
    run.play(600, pace=10, gpus=[gpu(99)])
    text = run.play(70, pace=4, gpus=[gpu(99, throttling=("thermal",))])["slowdown"]
    assert text.startswith("A step takes 0.25s, which is 2.5 times its usual 0.1s.")
    assert "GPU 0 is throttled (thermal)" in text
    assert run.play(40, pace=10) == {}


@pytest.mark.parametrize("pace", [0.01, 0.3, 0.49, 0.66, 0.7, 1, 1.4, 1.5, 1.9, 25])
def test_noise_polling_and_pauses_are_no_slowdown(pace):
    run, random = PlayedRun(total=10**7), Random(0)
    for _ in range(20):
        for _ in range(20):
            run.play(10, pace=pace * random.uniform(0.85, 1.15))
        run.play(random.choice((5, 20, 60)), pace=0)
    assert run.ever == {}
