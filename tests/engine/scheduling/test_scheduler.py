import pytest

from gpudeck import UserError
from gpudeck.engine.scheduling.feasibility import check_gpus
from gpudeck.engine.scheduling.forecast import ForecastJob, finish_time
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, Slot, WaitingJob
from gpudeck.engine.scheduling.scheduler import schedule

NOW = 1000.0
G = 1 << 30


def machine(count, **changes):
    slots = tuple(Slot(f"g{i}", i, "A100", 80 * G, 80 * G) for i in range(count))
    return Machine(slots, cpus=8, memory=64 * G, cpu_jobs=2)._replace(**changes)


def waiting(job, priority=0, **demand):
    return WaitingJob(job, priority, Demand(**{"gpus": 1, **demand}), since=500)


def running(job, *gpus, since=0, **fields):
    uuids = tuple(f"g{i}" for i in gpus)
    return RunningJob(job, 0, Demand(gpus=len(gpus)), uuids, since)._replace(**fields)


def test_a_small_job_fills_the_gap_that_a_large_one_cannot_use_yet():
    plan = schedule([waiting(2, gpus=2), waiting(3)], [running(1, 0)], machine(2), NOW)
    assert plan.starts == {3: ("g1",)}
    assert plan.reasons == {2: "needs 2 GPUs, 0 free"}


def test_nothing_more_passes_once_only_jobs_that_passed_are_in_the_way():
    plan = schedule([waiting(2, gpus=2), waiting(4)], [running(3, 1, since=600)], machine(2), NOW)
    assert plan.starts == {}
    assert plan.reasons == {
        2: "needs 2 GPUs, 1 free",
        4: "what is free is kept for #2, which is ahead",
    }


@pytest.mark.parametrize(
    ("gap", "time", "passes"),
    [(600, 500, True), (600, 700, False), (600, None, False), (86400, None, True)],
)
def test_with_a_known_start_a_job_passes_if_it_ends_in_time_or_the_gap_is_long(gap, time, passes):
    queue = [waiting(2, gpus=2), waiting(3, time=time)]
    plan = schedule(queue, [running(1, 0, ends_at=NOW + gap)], machine(2), NOW)
    assert (3 in plan.starts) is passes


def test_gpus_that_the_large_job_cannot_use_are_not_kept_for_it():
    queue = [waiting(2, gpus=2, gpu_ids=("0", "1")), waiting(4), waiting(5)]
    plan = schedule(queue, [running(3, 0, since=600)], machine(3), NOW)
    assert plan.starts == {4: ("g2",)}


def test_nothing_is_kept_for_a_job_that_waits_on_other_people():
    busy = machine(2)
    busy = busy._replace(
        slots=(busy.slots[0]._replace(busy="is used by u1's process 9"), busy.slots[1])
    )
    plan = schedule([waiting(1, gpus=2), waiting(2)], [], busy, NOW)
    assert plan.starts == {2: ("g1",)}
    assert plan.reasons[1] == "needs 2 GPUs, 0 free; GPU 0 is used by u1's process 9"


@pytest.mark.parametrize(
    ("ways_out", "words"),
    [
        (("reboot", "put it back"), "GPU 0 is shut; reboot; GPU 1 is shut; put it back"),
        (("reboot", "reboot"), "GPU 0 is shut; GPU 1 is shut; reboot"),
    ],
)
def test_each_way_out_follows_the_gpus_that_it_is_for(ways_out, words):
    slots = zip(machine(3).slots, (*ways_out, "wait"), strict=True)
    shut = machine(3, slots=tuple(s._replace(closed="is shut", way_out=way) for s, way in slots))
    reason = schedule([waiting(1)], [], shut, NOW).reasons[1]
    assert reason == f"needs 1 GPU, 0 free; {words}; `gpudeck gpus` explains 1 more"


def test_a_job_that_waits_for_a_lock_does_not_use_up_the_large_jobs_protection():
    holder = RunningJob(1, 0, Demand(locks=("db",)), (), ends_at=NOW + 36000)
    queue = [waiting(2, gpus=0, locks=("db",)), waiting(3, gpus=2), waiting(5)]
    assert schedule(queue, [holder, running(4, 0, since=600)], machine(2), NOW).starts == {}


def test_nothing_is_preempted_for_a_job_whose_gpu_is_about_to_open():
    first, second = machine(2).slots
    freeing = machine(
        2, slots=(first._replace(closed="is still being freed", opening=True), second)
    )
    plan = schedule([waiting(9, priority=1)], [running(2, 1, preemptible=True)], freeing, NOW)
    assert (plan.starts, plan.preempt) == ({}, [])


def test_shares_go_to_the_fullest_gpu_that_has_room():
    queue = [waiting(job, gpu_memory=size * G) for job, size in enumerate((50, 40, 30, 40, 1))]
    plan = schedule(queue, [], machine(2), NOW)
    assert plan.starts == {0: ("g0",), 1: ("g1",), 2: ("g0",), 3: ("g1",)}


def test_cpus_memory_and_unreserved_jobs_are_each_limited():
    queue = [
        waiting(1, gpus=0, cpus=6),
        waiting(2, gpus=0, cpus=6),
        waiting(3, memory=40 * G),
        waiting(4, memory=40 * G),
        *(waiting(job, gpus=0) for job in (5, 6, 7)),
    ]
    plan = schedule(queue, [], machine(2), NOW)
    assert sorted(plan.starts) == [1, 3, 5, 6]
    assert plan.reasons[2] == "needs 6 CPUs, 2 free"
    assert "40G of RAM" in plan.reasons[4]
    assert "cpu_jobs" in plan.reasons[7]


def test_only_as_many_are_preempted_as_needed_and_the_newest_first():
    jobs = [running(job, job, since=job, preemptible=True) for job in range(3)]
    plan = schedule([waiting(9, priority=1), waiting(10)], jobs, machine(3), NOW)
    assert plan.preempt == [2]
    assert plan.reasons[9] == "waiting for #2 to stop"


def test_nothing_is_preempted_in_vain_or_twice():
    jobs = [running(1, 0, preemptible=True), running(2, 1)]
    assert schedule([waiting(9, priority=1, gpus=2)], jobs, machine(2), NOW).preempt == []
    jobs = [running(1, 0, preemptible=True, stopping=True), running(2, 1, preemptible=True)]
    assert schedule([waiting(9, priority=1)], jobs, machine(2), NOW).preempt == []


def test_a_gpu_freed_by_preemption_is_not_taken_back_by_its_last_holder():
    stopping = [running(2, 1, preemptible=True, stopping=True)]
    plan = schedule([waiting(1), waiting(9, priority=1, gpus=2)], stopping, machine(2), NOW)
    assert plan.starts == {}
    assert "kept for #9" in plan.reasons[1]


@pytest.mark.parametrize(
    ("demand", "allowed", "words"),
    [
        (Demand(gpus=3), None, "This machine has 2"),
        (Demand(gpus=2), ["0"], "the settings allow 1"),
        (Demand(gpus=1, visible=()), None, "CUDA_VISIBLE_DEVICES leaves none"),
        (Demand(gpus=1, gpu_ids=("5",)), None, "--gpu-ids leaves none"),
        (Demand(gpus=1, gpu_type="h100"), None, r"'h100' matches none.*A100 \(80G\)"),
        (Demand(gpus=1, gpu_memory=81 * G), None, "--gpu-memory fits on none"),
    ],
)
def test_an_impossible_request_names_the_condition_at_fault(demand, allowed, words):
    with pytest.raises(UserError, match=words):
        check_gpus(demand, machine(2).slots, allowed, None)


def test_the_forecast_follows_gpus_and_dependencies_and_admits_ignorance():
    queue = [ForecastJob(2, 1, 50), ForecastJob(3, 2, 10), ForecastJob(4, 0, 5, parents=(3,))]
    assert finish_time([ForecastJob(1, 1, 100)], queue, gpus=2, cpu_jobs=1, now=0) == 115
    assert finish_time([ForecastJob(1, 1, None)], queue, gpus=2, cpu_jobs=1, now=0) is None
