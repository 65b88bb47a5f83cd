import os
import signal
import sqlite3
import subprocess
import sys

import psutil
import pytest

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.store import store as module
from gpudeck.engine.store.store import Store, StoreError, on_network_file_system
from tests.support.decks import wait_until

SPEC = Spec("run", JobOptions(name="job'; DROP TABLE jobs; --", env=("A=1",), gpus=0), ("true",))


@pytest.fixture
def store():
    found = Store(DeckFolder.of_this_host())
    yield found
    found.close()


def pragma(store, statement):
    connection = sqlite3.connect(store.path)
    try:
        return connection.execute(f"PRAGMA {statement}").fetchall()
    finally:
        connection.close()


def test_a_record_reads_back_the_same_from_the_store_and_its_folder(store):
    added = store.write(lambda t: t.add([SPEC, SPEC._replace(needs=(Dependency("done", (~0,)),))]))
    assert store.read(lambda reader: reader.records()) == added
    assert [JobFolder(store.deck, job).read() for job in (1, 2)] == added
    assert (added[1].spec.parents, added[1].reason) == ((1,), "after #1")


def test_a_failed_transaction_leaves_no_job_and_no_folder(store):
    def fail(transaction):
        transaction.add([SPEC])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.write(fail)
    assert (store.read(lambda reader: reader.ids()), os.listdir(store.deck.jobs)) == ([], [])


def test_a_folder_that_the_store_does_not_know_is_never_reused(store):
    store.check()
    os.makedirs(JobFolder(store.deck, 1).attempt(1).path)
    assert store.write(lambda t: t.add([SPEC]))[0].id == 2


def test_a_newer_store_is_refused_and_left_alone(store):
    store.check()
    store.close()
    pragma(store, "user_version = 99")
    with pytest.raises(StoreError, match="newer gpudeck"):
        store.read(lambda reader: reader.ids())
    assert pragma(store, "user_version") == [(99,)]


def test_an_older_store_is_migrated_after_its_daemon_is_ended(store, monkeypatch):
    added = store.write(lambda t: t.add([SPEC]))
    monkeypatch.setattr(module, "MIGRATIONS", [*module.MIGRATIONS, ["CREATE TABLE later (x)"]])
    monkeypatch.setattr(module, "VERSION", module.VERSION + 1)
    seen = []
    newer = Store(store.deck, before_migration=lambda: seen.extend(pragma(store, "user_version")))
    assert newer.read(lambda reader: reader.records()) == added
    assert (seen, pragma(store, "user_version")) == ([(module.VERSION - 1,)], [(module.VERSION,)])
    newer.close()


@pytest.mark.parametrize(("network", "mode"), [(False, "wal"), (True, "delete")])
def test_a_network_file_system_gets_a_rollback_journal(store, monkeypatch, network, mode):
    monkeypatch.setattr(module, "on_network_file_system", lambda path: network)
    store.write(lambda t: t.add([SPEC]))
    assert pragma(store, "journal_mode") == [(mode,)]


def test_the_innermost_mount_decides_the_file_system(tmp_path):
    table = tmp_path / "mounts"
    table.write_text("a / ext4 rw\nb /my\\040home nfs4 rw\nc /my\\040home/local xfs rw\n")
    paths = ("/my home/me", "/my home/local/me", "/my homestead")
    assert [on_network_file_system(path, table) for path in paths] == [True, False, False]


def test_ctrl_z_waits_until_the_transaction_is_over(store):
    code = (
        "import os, signal, sys\n"
        "from gpudeck.engine.home import DeckFolder\n"
        "from gpudeck.engine.store.store import Store\n"
        "os.setpgid(0, 0)\n"
        "Store(DeckFolder(sys.argv[1])).write("
        "lambda t: (os.kill(os.getpid(), signal.SIGTSTP), t.set_fact('written', 1)))"
    )
    with subprocess.Popen([sys.executable, "-c", code, store.deck.path]) as client:
        try:
            wait_until(lambda: psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
            assert store.write(lambda t: t.fact("written")) == 1
        finally:
            client.send_signal(signal.SIGKILL)


def test_only_the_first_claim_on_an_attempt_succeeds(tmp_path):
    folder = AttemptFolder(str(tmp_path / "attempt-1"))
    assert [folder.claim("first"), folder.claim("second")] == [True, False]
    assert (folder.claimant(), os.listdir(folder.path)) == ("first", ["claim"])


def test_a_runtime_folder_that_others_can_enter_is_refused(store):
    runtime = store.deck.runtime()
    os.chmod(runtime, 0o755)
    try:
        with pytest.raises(module.UserError, match="only you can open"):
            store.write(lambda t: t.add([SPEC]))
    finally:
        os.chmod(runtime, 0o700)
