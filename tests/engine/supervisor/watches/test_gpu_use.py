import pytest

from gpudeck.engine.model.gpu import GpuProcess
from tests.support.watches import GIB, PlayedRun, gpu, process


def loader(*states):
    workers = (process(20 + n, "pt_data_worker", state, 10) for n, state in enumerate(states))
    return [process(state="S"), *workers]


def test_a_run_that_trains_on_the_cpu_is_told_so():
    run = PlayedRun()
    assert run.play(55, gpus=[gpu(0, memory=0)]) == {}
    text = run.play(10, gpus=[gpu(0, memory=0)])["unused_gpu"]
    assert text.startswith("GPU 0 has stayed at 0% while the job made steps.")
    assert "--gpus 0" in text
    assert run.play(1, gpus=[gpu(90)]) == {}


def test_the_gpus_that_a_single_process_leaves_alone_are_named():
    warnings = PlayedRun().play(70, gpus=[gpu(95), gpu(0, 1, memory=0), gpu(0, 2)])
    assert warnings["unused_gpu"].startswith("Each of GPUs 1, 2 has")
    assert "--gpus 1" in warnings["unused_gpu"]


def test_a_job_with_no_loss_gets_ten_minutes_to_open_its_gpu():
    run = PlayedRun()
    assert run.play(590, loss=None, gpus=[gpu(0, memory=0)]) == {}
    assert "no process of the job" in run.play(20, loss=None, gpus=[gpu(0, memory=0)])["unused_gpu"]
    assert run.play(1, loss=None, gpus=[gpu(0)]) == {}


def test_the_warning_of_an_xid_outlasts_the_probe_that_heard_it():
    run, xid = PlayedRun(), "had a double-bit memory error"
    assert run.play(5, gpus=[gpu(90)]) == {}
    assert xid in run.play(5, gpus=[gpu(90, xid=xid, fault=xid)])["gpu_fault"]
    assert xid in run.play(5, gpus=[gpu(90)])["gpu_fault"]


def test_a_neighbours_work_is_not_taken_for_the_jobs():
    theirs = (GpuProcess(99, GIB, "me", job=2),)
    assert "unused_gpu" in PlayedRun().play(70, gpus=[gpu(99, jobs=(1, 2), processes=theirs)])


@pytest.mark.parametrize(
    ("members", "utilization", "words"),
    [
        (loader("R", "R"), 41, "about 40% busy over the last 1m, while its 2 loader workers never"),
        (loader("D", "S"), 20, "waited for a disk"),
        ([process(state="S"), process(11, parent=10)], 40, "its 1 loader worker never rested"),
        ([process()], 15, "no loader workers"),
    ],
)
def test_a_starved_gpu_is_blamed_on_what_feeds_it(members, utilization, words):
    run = PlayedRun()
    assert words in run.play(70, gpus=[gpu(utilization)], members=members)["starved"]
    assert run.play(70, gpus=[gpu(98)], members=members) == {}


@pytest.mark.parametrize(
    "state",
    [
        {"gpus": [gpu(None, memory=0, mig=1)], "members": loader("R", "R")},
        {"gpus": [gpu(0, memory=0, simulated=True)]},
        {"gpus": [gpu(90)], "members": loader("R", "R")},
        {"gpus": [gpu(30)], "members": loader("R", "S", "S")},  # the loader keeps up
        {"gpus": [gpu(20, jobs=(1, 2))]},
        {"gpus": [gpu(20)], "stage": "evaluating"},
        {"gpus": [gpu(99, jobs=(1, 2), processes=(GpuProcess(4711, GIB),))]},  # in a container
        {"gpus": lambda now: [gpu(100 if now % 50 < 5 else 0)], "members": [process(state="S")]},
    ],
)
def test_no_false_alarm(state):
    run = PlayedRun()
    run.play(1000, **state)
    assert run.ever == {}
