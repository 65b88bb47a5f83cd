"""Several hosts write to one deck, each through a database and a lock of its own."""

import os
import shutil
import subprocess
import sys

import pytest

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.store.sharing import turn
from gpudeck.engine.store.store import Store, StoreError

SPEC = Spec("run", JobOptions(name="job", target="slurm", hold=True))
COUNT = """
import sys
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.store.store import Store

def count(store):
    record = store.record(1)
    store.save(record._replace(failures=record.failures + 1))
    store.add([record.spec])

store = Store(DeckFolder(*sys.argv[1:]))
for _ in range(25):
    store.write(count)
"""


def first_job(store):
    store.add([SPEC])
    store.share("lab")


@pytest.fixture
def hosts(tmp_path):
    stores = [Store(DeckFolder(f"{tmp_path}/home/a", name)) for name in ("", "b", "c")]
    stores[0].write(first_job)
    yield stores
    for store in stores:
        store.close()
        shutil.rmtree(store.deck.runtime())


def ids(store):
    return store.read(lambda reader: reader.ids())


def test_no_change_is_lost_and_no_id_is_used_twice(hosts):
    writers = [subprocess.Popen([sys.executable, "-c", COUNT, *store.deck]) for store in hosts]
    assert [writer.wait() for writer in writers] == [0] * 3
    for store in hosts:
        assert store.read(lambda reader: reader.record(1)).failures == 75
        assert ids(store) == list(range(1, 77))
    assert len({store.path for store in hosts}) == 3


def test_a_removed_job_goes_everywhere_and_its_id_is_not_used_again(hosts):
    a, b, c = hosts
    b.write(lambda store: store.add([SPEC]))
    assert ids(a) == [1, 2]
    b.write(lambda store: store.remove([2]))
    assert ids(a) == ids(c) == [1]
    assert c.write(lambda store: store.add([SPEC]))[0].id == 3


def test_a_slow_writer_keeps_its_turn(hosts, monkeypatch):
    monkeypatch.setattr(turn, "RENEWAL", 0.01)
    monkeypatch.setattr(turn, "ABANDONED", 1.0)
    assert hosts[0].write(lambda store: turn.Turn(hosts[1].deck).take(1.5)) is False


def test_a_host_that_stands_still_loses_its_turn_and_then_changes_nothing(hosts, monkeypatch):
    a, b, _ = hosts
    monkeypatch.setattr(turn.Turn, "_keep", lambda self: None)
    monkeypatch.setattr(turn, "RENEWAL", 0.01)
    monkeypatch.setattr(turn, "ABANDONED", 0.1)
    theirs = SPEC._replace(kind="theirs")

    def overtaken(store):
        store.add([SPEC])
        assert ids(b) == [1]  # a reader waits for nobody
        b.write(lambda other: other.add([theirs]))

    with pytest.raises(StoreError, match="another login node went ahead"):
        a.write(overtaken)
    assert [record.spec.kind for record in a.read(lambda r: r.records())] == ["run", "theirs"]


def test_a_line_that_a_full_disk_cut_short_hides_no_later_one(hosts):
    a, b, _ = hosts
    with open(f"{a.deck.shared}/changes", "a") as log:
        log.write("\n[[7,")
    a.write(lambda store: store.add([SPEC]))
    assert ids(b) == [1, 2]


def test_a_copy_forgets_a_deck_that_was_deleted_and_made_anew(hosts):
    a, b, _ = hosts
    a.write(lambda store: store.add([SPEC] * 2))
    assert ids(b) == [1, 2, 3]
    shutil.rmtree(a.deck.path)
    with pytest.raises(StoreError, match="closed to other hosts"):
        b.write(lambda store: store.add([SPEC]))
    assert not os.path.exists(a.deck.path)
    a.write(first_job)
    assert ids(b) == [1]
