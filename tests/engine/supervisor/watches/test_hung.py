import pytest

from gpudeck.engine.model.run import Progress
from gpudeck.engine.supervisor.watches.steps import Activity
from tests.support.watches import PlayedRun, gpu, process


def test_a_run_with_no_steps_is_hung_however_busy_it_is_and_whatever_it_prints():
    run, busy = PlayedRun(), {"gpus": [gpu(100)], "activity": Activity(wrote=True)}
    run.play(100, **busy)
    assert run.play(290, pace=0, **busy) == {}
    text = run.play(20, pace=0, **busy)["hung"]
    assert text.startswith("No step for 5m since step 100; its longest pause before was 1s.")
    assert run.play(1, **busy) == {}


def test_one_that_is_also_idle_is_hung_sooner():
    run = PlayedRun()
    run.play(100)
    assert "hung" in run.play(65, pace=0, idle=lambda now: now - 100)
    assert run.play(1, pace=0, idle=66, members=[process(name="srun")]) == {}


def test_a_run_is_judged_by_its_own_longest_pause():
    run = PlayedRun()
    for pause in (250, 900):
        run.play(100)
        run.play(pause, pace=0)
    run.play(100)
    run.play(3600, pace=0)
    assert run.ever == {}
    assert "longest pause before was 15m" in run.play(10, pace=0)["hung"]


@pytest.mark.parametrize(
    "stage", ["evaluating", "saving", "compiling", "preparing data", "rollouts"]
)
def test_announced_work_is_a_hang_only_after_a_long_silence(stage):
    run = PlayedRun()
    run.play(100)
    run.play(5000, pace=0, stage=stage, activity=Activity(wrote=True))
    run.play(2000, pace=0, stage=stage)
    assert run.ever == {}
    assert "hung" in run.play(200, pace=0, stage=stage)


@pytest.mark.parametrize(
    "state",
    [
        {"members": [process(), process(11, "ptxas")]},
        {"activity": Activity(unread=True)},
        {"loss": lambda now: 1 / now},
    ],
)
def test_a_compiler_a_log_that_is_held_up_and_new_scores_are_no_hang(state):
    run = PlayedRun()
    run.play(100)
    run.play(3000, pace=0, **state)
    assert run.ever == {}


@pytest.mark.parametrize("progress", [None, Progress(0, 100), Progress(32)])
def test_a_counter_that_never_rose_is_not_judged(progress):
    run = PlayedRun()
    run.play(5000, progress=progress)
    assert (run.ever, run.steps.counting) == ({}, False)


def test_an_earlier_loop_does_not_vouch_for_the_slow_first_step_of_the_next():
    run = PlayedRun(total=50)
    run.play(50)
    run.play(5000, progress=Progress(0, 1000))
    assert run.ever == {}


def test_a_loader_that_hangs_as_an_epoch_begins_is_a_hang():
    run = PlayedRun(total=50)
    run.play(50)
    assert "hung" in run.play(310, progress=Progress(0, 50))
