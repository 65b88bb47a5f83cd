"""The work of changing a sweep grows with its size, whatever waits for it."""

import random
import sys
from collections import Counter

import pytest

from gpudeck import UserError
from gpudeck.engine import wake
from gpudeck.engine.actions import control
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.draft import Dependency, Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import WAITING
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.store.store import Store, StoreError
from gpudeck.engine.submission.upstream import Upstream

POINTS = 100
SPEC = Spec("run", JobOptions(name="job", gpus=0, target="local"), ("true",), submitter="none")


def after(*jobs, mode="done"):
    return SPEC._replace(needs=(Dependency(mode, jobs),))


@pytest.fixture
def store(deck, monkeypatch):
    """The deck's store, with no daemon to run its jobs."""
    for module in ("actions.control", "submission.intake"):
        monkeypatch.setattr(f"gpudeck.engine.{module}.ensure_daemon", lambda *_, **__: None)
    found = Store(deck.folder)
    yield found
    found.close()
    assert not wake.running_daemon(deck.folder)


@pytest.fixture
def work(monkeypatch):
    """Counts the records that are read, and the states that are looked up."""
    counts = Counter()
    from_json = Record.from_json

    def counted_record(data):
        counts["records"] += 1
        return from_json(data)

    def counted(lookup):
        def counted_states(reader, ids):
            counts["states"] += len(ids := list(ids))
            return lookup(reader, ids)

        return counted_states

    monkeypatch.setattr(Record, "from_json", counted_record)
    for name in ("states", "outcomes"):
        monkeypatch.setattr(Reader, name, counted(getattr(Reader, name)))
    return counts


def refused_removal(deck, jobs):
    with pytest.raises(UserError, match="still needed"):
        deck.remove(jobs)


@pytest.mark.parametrize("waiters", [1, POINTS])
def test_each_action_on_an_awaited_sweep_reads_each_job_a_few_times(deck, store, work, waiters):
    deck.queue([Draft(["true"], {"name": f"point{n}", "gpus": 0}) for n in range(POINTS)])
    deck.queue([Draft(["true"], {"name": "next", "after": "point*", "gpus": 0})] * waiters)
    last = POINTS + waiters
    for action, jobs, state in (
        (deck.hold, "point*", "queued"),
        (deck.release, "point*", "queued"),
        (lambda jobs: deck.set_priority(3, jobs), "*", "queued"),
        (lambda jobs: deck.edit(jobs, cpus=1), "point*", "queued"),
        (deck.cancel, "point*", "blocked"),
        (lambda jobs: refused_removal(deck, jobs), "point*", "blocked"),
        (deck.retry, "point*", "queued"),
    ):
        work.clear()
        action(jobs)
        assert work["records"] < 8 * last and work["states"] < 8 * last, (action, work)
        assert deck.job(last).state == state


def test_holding_points_one_by_one_never_reads_the_job_that_waits(store, work):
    store.write(lambda t: t.add([SPEC] * POINTS + [after(*range(1, POINTS + 1))]))
    work.clear()
    store.write(lambda t: [t.save(transitions.hold(r)) for r in t.records(f"id <= {POINTS}")])
    assert work == {"records": POINTS, "states": POINTS}


def test_a_point_that_ends_rewrites_only_the_reason_of_those_that_wait(store, work):
    waiter = after(*range(1, POINTS + 1), mode="ended")
    store.write(lambda t: t.add([SPEC] * POINTS + [waiter] * 20))
    before = JobFolder(store.deck, POINTS + 1).read()
    work.clear()
    store.write(lambda t: t.save(transitions.stop(t.record(1), "cancel", t.now)))
    assert work["states"] == POINTS + 1
    assert JobFolder(store.deck, POINTS + 1).read() == before
    assert store.read(lambda s: s.record(POINTS + 1)).reason == "after #2, #3, #4 and 96 more"


def test_a_long_chain_and_a_job_after_all_of_it_are_settled_once_each(deck, store, work):
    chain = [SPEC, *(after(job) for job in range(1, 1500))]
    store.write(lambda t: t.add([*chain, after(*range(1, 1501))]))
    work.clear()
    deck.cancel(1)
    assert work["records"] < 1510 and work["states"] < 3010
    assert len(deck.rows(state="blocked")) == 1500


@pytest.mark.parametrize("seed", range(8))
def test_every_waiting_job_is_settled_after_any_action(deck, store, monkeypatch, seed):
    monkeypatch.setattr(control, "BATCH_SIZE", 4)
    rng, ids = random.Random(seed), list(range(1, 25))
    order = rng.sample(ids, len(ids))  # so that some wait for newer jobs
    store.write(lambda t: t.add([SPEC] * len(ids)))
    for place, job in enumerate(order[3:], 3):
        spec = after(*rng.sample(order[:place], 2), mode=rng.choice(["done", "ended", "best"]))
        store.write(lambda t, job=job, spec=spec: t.save(t.record(job)._replace(spec=spec)))
    for _ in range(15):
        action = rng.choice([deck.cancel, deck.hold, deck.release, deck.retry])
        try:
            action(rng.sample(ids, rng.choice([1, 3, 12])))
        except UserError:
            continue
        records = store.read(lambda s: s.records())
        states = {record.id: record.state for record in records}
        assert [transitions.settle(record, states, 0) for record in records] == records


def test_between_turns_the_store_is_free_and_no_doomed_job_is_ready(deck, store, monkeypatch):
    store.write(lambda t: t.add([SPEC] * 6))
    for job, parent in ((1, 6), (2, 1), (5, 3)):
        spec = after(parent, mode="ended")
        store.write(lambda t, job=job, spec=spec: t.save(t.record(job)._replace(spec=spec)))
    ready = []
    monkeypatch.setattr(control, "BATCH_SIZE", 1)
    look = lambda t: ready.append({r.id for r in t.records() if r.ready})  # noqa: E731
    monkeypatch.setattr(Store, "give_way", lambda _: store.write(look))
    assert [job.id for job in deck.cancel("1-6")] == [1, 2, 3, 4, 5, 6]
    assert len(deck.retry("1-6")) == 6
    assert len(ready) == 10 and set().union(*ready) == {3, 4, 6}


def test_an_action_that_fails_midway_says_how_far_it_got(deck, store, monkeypatch):
    def fail(_):
        raise StoreError("The disk is full.")

    store.write(lambda t: t.add([SPEC] * 3))
    monkeypatch.setattr(control, "BATCH_SIZE", 2)
    monkeypatch.setattr(Store, "give_way", fail)
    with pytest.raises(UserError, match=r"2 jobs were changed.*disk is full"):
        deck.cancel("1-3")
    assert len(deck.rows(state=WAITING)) == 1


def test_the_outputs_to_come_are_found_with_one_reading_of_each_job(store, work):
    def writing(job):
        spec = after(job - 1) if job > 1 else SPEC
        options = SPEC.options.replace(output=f"/out/{job}")
        return spec._replace(kind="merge", options=options, backend={}, python=sys.executable)

    store.write(lambda t: t.add([writing(job) for job in range(1, 1501)]))
    work.clear()
    upstream = Upstream(store)
    for job in (1500, 700, 1, 1499):
        expected = upstream.may_write([Dependency("done", (job,))], [])
        paths = ("/out/1", f"/out/{job}/model", f"/out/{job + 1}", "/out", "/out/1x")
        assert list(map(expected, paths)) == [True, True, False, False, False]
    assert work["records"] == 1500
