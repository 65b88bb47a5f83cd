"""Whatever a program gives to `Deck` is read as the command line would read it, or refused."""

import json
import math
import sqlite3
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from gpudeck import Deck, UserError
from gpudeck.engine import wake
from tests.support.decks import gpudeck

LOOP: list = []
LOOP.append(LOOP)
ODD = [
    *(None, True, -1, 1.5, math.nan, math.inf, 10**30, 10**5000, "", "x\0", "\ud800", b"\xff"),
    *(np.float32("nan"), np.array([[1.5]]), Path("/nowhere"), {1: 2}, [None], object(), LOOP, 1j),
]
CALLS = {
    "warn": lambda deck, v: Deck(warn=v),
    "command": lambda deck, v: deck.run(v, hold=True),
    "word": lambda deck, v: deck.run(["true", v], hold=True),
    "option": lambda deck, v: deck.run(["true"], hold=True, priority=v),
    "after": lambda deck, v: deck.run(["true"], hold=True, after=v),
    "env": lambda deck, v: deck.run(["true"], hold=True, env={"A": v}),
    "cwd": lambda deck, v: deck.preview(["true"], cwd=v),
    "kind": lambda deck, v: deck.backend(v, {}),
    "arguments": lambda deck, v: deck.backend("merge", v),
    "drafts": lambda deck, v: deck.queue(v),
    "file": lambda deck, v: deck.submit(v),
    "submit": lambda deck, v: deck.submit("none.yaml", only=v, set=v, force=v, save_dir=v),
    "copy": lambda deck, v: deck.copy(1, v, group=v),
    "import": lambda deck, v: deck.import_runs("run.log", group=v),
    "import path": lambda deck, v: deck.import_runs(v),
    "job": lambda deck, v: deck.job(v),
    "jobs": lambda deck, v: deck.jobs(v),
    "state": lambda deck, v: deck.rows(state=v),
    "group": lambda deck, v: deck.rows(group=v),
    "recent": lambda deck, v: deck.rows(recent=v, other_hosts=v),
    "successors": lambda deck, v: deck.successors(v),
    "counts": lambda deck, v: deck.counts(v),
    "usage": lambda deck, v: deck.usage(1, v),
    "timeout": lambda deck, v: deck.wait([], timeout=v),
    "cancel": lambda deck, v: deck.cancel(v),
    "retry": lambda deck, v: deck.retry(1, fresh=v),
    "priority": lambda deck, v: deck.set_priority(v, 1),
    "edit": lambda deck, v: deck.edit(1, time=v),
    "remove": lambda deck, v: deck.remove(v),
    "age": lambda deck, v: deck.collect_garbage(v),
    "limit": lambda deck, v: deck.limit(v),
    "limit group": lambda deck, v: deck.limit(1, v),
}


def test_no_value_raises_anything_but_a_user_error_or_stops_the_queue(deck):
    Path("run.log").write_text("step 1 loss 2.5\n")
    deck.run(["true"], hold=True)
    faults = []
    for name, call in CALLS.items():
        for index, value in enumerate(ODD):
            try:
                with suppress(UserError):
                    call(deck, value)
            except Exception as error:
                faults.append((name, index, repr(error)))
    assert faults == []
    assert all(type(limit) is int for limit in deck.limits().values())
    assert all(type(row.priority) is int for row in deck.rows())
    assert deck.wait(deck.release(1), timeout=60)[0].state == "done"
    gpudeck("ls", "--json")


def test_values_of_other_types_mean_what_they_would_if_typed(deck, tmp_path):
    command = [Path("echo"), b"a", np.float32(0.1), np.int64(2), Decimal("1.5")]
    job = deck.run(command, hold=np.True_, name=b"first", cwd=bytes(tmp_path), time=np.int8(90))
    assert job.command == ("echo", "a", "0.1", "2", "1.5")
    assert (job.name, job.cwd, job.request.time) == ("first", str(tmp_path), 90)
    for priority in ("5", 5.0, np.int64(5), b"5"):
        assert repr(deck.set_priority(priority, job)[0].priority) == "5"
    for ref in (b"1", np.int64(1), np.array([1]), Path("first"), iter([1]), {1}):
        assert [row.id for row in deck.rows(ref)] == [1]
    deck.limit("2", 7)
    deck.limit(np.int64(3))
    assert deck.limits() == {"7": 2, None: 3}
    with pytest.raises(TimeoutError):
        deck.wait(job, timeout="0.01s")
    assert deck.edit(iter([1]), cpus="1")[0].request.cpus == 1
    deck.cancel(1)
    assert [job.id for job in deck.retry(iter([1]), fresh="false")] == [1]


@pytest.mark.parametrize("value", [1.5, True, math.nan, math.inf, 10**30, "high", [1]])
def test_a_priority_or_limit_that_is_no_whole_number_is_refused(deck, value):
    job = deck.run(["true"], hold=True)
    with pytest.raises(UserError, match="priority"):
        deck.set_priority(value, job)
    with pytest.raises(UserError, match="gpus"):
        deck.limit(value)
    assert (deck.job(job).priority, deck.limits()) == (0, {})


def test_an_age_as_text_needs_its_unit(deck):
    with pytest.raises(UserError, match="add a unit"):
        deck.collect_garbage("7")
    assert deck.collect_garbage("7d") == deck.collect_garbage(7)


def test_a_deck_that_holds_bad_values_opens_and_its_queue_goes_on(deck, gpus):
    gpus("2x24GiB")
    stored = ["5", None, "high", 1.5, "Infinity"]
    jobs = [deck.run(["true"], hold=True) for _ in stored]
    wake.end_daemon(deck.folder)
    with closing(sqlite3.connect(f"{deck.folder.path}/store-1.db")) as store, store:
        for job, priority in zip(jobs, stored, strict=True):
            (text,) = store.execute("SELECT record FROM jobs WHERE id = ?", (job.id,)).fetchone()
            record = json.loads(text)
            record["spec"]["options"].update(priority=priority, group=7)
            change = "UPDATE jobs SET record = ?, priority = ?, grp = ? WHERE id = ?"
            store.execute(change, (json.dumps(record), priority or 0, b"7", job.id))
        limits = json.dumps({"": 1.5, "7": math.nan, "g": math.inf})
        store.execute("INSERT OR REPLACE INTO facts VALUES ('limits', ?)", (limits,))
    for found in (deck.rows(), deck.jobs()):
        assert [(job.priority, job.group) for job in found] == [(5, "7")] + [(0, "7")] * 4
    assert deck.limits() == {None: 1}
    assert {job.state for job in deck.wait(deck.release(jobs), timeout=60)} == {"done"}
