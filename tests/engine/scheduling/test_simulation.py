"""The scheduler and the state transitions together, on random workloads in simulated time."""

import random
from collections import Counter

import pytest

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, Slot, WaitingJob
from gpudeck.engine.scheduling.scheduler import schedule


def random_machine(rng):
    sizes = [rng.choice((24, 80)) for _ in range(rng.randint(1, 6))]
    slots = [Slot(f"g{i}", i, f"model{size}", size, size) for i, size in enumerate(sizes)]
    limits = rng.choice([{}, {}, {"": rng.randint(1, 6)}, {"a": rng.randint(1, 3)}])
    return Machine(tuple(slots), cpus=8, memory=100, cpu_jobs=2, limits=limits)


def random_spec(rng, job, length):
    gpus = rng.choice((0, 1, 1, 1, 2, 4))
    options = JobOptions(
        group=rng.choice(("a", "b")),
        priority=rng.choice((0, 0, 0, 1, 2)),
        gpus=gpus,
        gpu_memory=rng.choice((None, None, 10, 30)) if gpus else None,
        gpu_type=rng.choice((None, None, None, "80")) if gpus else None,
        cpus=rng.choice((None, None, 2, 6)),
        memory=rng.choice((None, None, 30, 70)),
        time=rng.choice((None, length, length * 3)),
        lock=rng.choice(((), (), (), ("db",))),
        preemptible=rng.random() < 0.3,
    )
    waits = job and rng.random() < 0.3
    needs = (Dependency(rng.choice(("done", "ended")), (rng.randrange(job),)),) if waits else ()
    return Spec("run", options, needs=needs)


def check_allocation(machine, records):
    """Written apart from the scheduler's own bookkeeping."""
    options = [record.spec.options for record in records]
    assert sum(o.cpus or 0 for o in options) <= machine.cpus
    assert sum(o.memory or 0 for o in options) <= machine.memory
    assert sum(not (o.gpus or o.cpus) for o in options) <= machine.cpu_jobs
    assert all(n == 1 for n in Counter(lock for o in options for lock in o.lock).values())
    assert all(len(set(r.attempt.uuids)) == r.spec.options.gpus for r in records)
    for slot in machine.slots:
        here = [r.spec.options for r in records if slot.uuid in r.attempt.uuids]
        assert sum(o.gpu_memory or slot.total for o in here) <= slot.total
        assert all((o.gpu_type or "") in slot.name for o in here)
    for group, limit in machine.limits.items():
        ours = [r for r in records if group in ("", r.spec.options.group)]
        assert len({uuid for r in ours for uuid in r.attempt.uuids}) <= limit


def feasible(machine, options):
    suited = [
        slot
        for slot in machine.slots
        if (options.gpu_type or "") in slot.name and (options.gpu_memory or 0) <= slot.total
    ]
    limits = [limit for group, limit in machine.limits.items() if group in ("", options.group)]
    return options.gpus <= min([len(suited), *limits])


def simulate(machine, jobs):
    """`jobs` holds (arrival, length, exit code, spec). Returns the final records."""
    records, ends, opens, now = {}, {}, {}, 0.0
    while True:
        for job in [job for job, end in ends.items() if end <= now]:
            result = Status(now, exit_code=jobs[job][2], stopped=records[job].stop)
            records[job] = transitions.conclude(records[job], result)
            del ends[job]
            opens.update(dict.fromkeys(records[job].attempt.uuids, now + 0.01))
        opens = {uuid: when for uuid, when in opens.items() if when > now}
        freeing = {"closed": "is still being freed", "opening": True}
        slots = tuple(s._replace(**freeing) if s.uuid in opens else s for s in machine.slots)
        for job, (arrival, _, _, spec) in enumerate(jobs):
            if arrival <= now:
                record = records.get(job) or Record(job, spec, now, now)
                states = {parent: records[parent].state for parent in spec.parents}
                records[job] = transitions.settle(record, states, now)
        ready = [
            WaitingJob(r.id, r.spec.options.priority, Demand.of(r.spec), r.queued_at)
            for r in records.values()
            if r.ready
        ]
        running = [as_running(records[job]) for job in ends]
        plan = schedule(ready, running, machine._replace(slots=slots), now)
        assert not opens.keys() & {uuid for uuids in plan.starts.values() for uuid in uuids}
        assert sorted([*plan.starts, *plan.reasons]) == [job.id for job in ready]
        assert all(reason and "None" not in reason for reason in plan.reasons.values())
        for job in plan.preempt:
            victim = records[job].spec.options
            assert victim.preemptible and victim.priority < max(w.priority for w in ready)
            records[job] = transitions.stop(records[job], "preempt", now)
            ends[job] = min(ends[job], now + 5)
        for job, uuids in plan.starts.items():
            for need in records[job].spec.needs:
                allowed = ("done",) if need.mode == "done" else ("done", "failed")
                assert records[need.jobs[0]].state in allowed
            attempt = AttemptRecord(len(records[job].attempts) + 1, "", "", now, uuids=uuids)
            records[job], ends[job] = transitions.start(records[job], attempt), now + jobs[job][1]
        check_allocation(machine, [records[job] for job in ends])
        events = [*ends.values(), *opens.values(), *(job[0] for job in jobs if job[0] > now)]
        if not events:
            return records
        now = min(events)


def as_running(record):
    options, attempt = record.spec.options, record.attempt
    return RunningJob(
        record.id,
        options.priority,
        Demand.of(record.spec),
        attempt.uuids,
        attempt.started_at,
        options.time and attempt.started_at + options.time,
        options.preemptible,
        record.stop is not None,
    )


@pytest.mark.parametrize("seed", range(60))
def test_nothing_is_over_allocated_dependencies_hold_and_every_feasible_job_runs(seed):
    rng = random.Random(seed)
    machine, jobs = random_machine(rng), []
    for job, arrival in enumerate(sorted(rng.uniform(0, 9000) for _ in range(40))):
        length = rng.choice((10, 300, 5000))
        jobs.append((arrival, length, int(rng.random() < 0.1), random_spec(rng, job, length)))
    records = simulate(machine, jobs)
    for record in records.values():
        fates = {records[parent].state for parent in record.spec.parents}
        if record.state == "blocked":
            assert fates & {"failed", "blocked"}
        elif record.state == "queued":
            assert "queued" in fates or not feasible(machine, record.spec.options), record
    assert any(record.state == "done" for record in records.values())


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("timed", [False, True])
def test_a_large_job_starts_although_small_ones_never_stop_coming(seed, timed):
    rng, longest = random.Random(seed), 100
    machine = Machine(tuple(Slot(f"g{i}", i, "gpu", 80, 80) for i in range(4)), 8, 100, 2)

    def job(arrival, gpus):
        length = rng.uniform(20, longest)
        return (
            arrival,
            length,
            0,
            Spec("run", JobOptions(gpus=gpus, time=length if timed else None)),
        )

    jobs = [*(job(0, 1) for _ in range(4)), job(1, 4), *(job(2 + n * 5, 1) for n in range(80))]
    records = simulate(machine, jobs)
    # It waits for those that were there, and with no estimates for one round of gap fillers.
    assert records[4].attempt.started_at <= longest * (1 if timed else 2)
    assert timed or records[5].attempt.started_at < records[4].attempt.started_at
