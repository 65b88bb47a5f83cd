"""Opens and locks the store, and rebuilds it from the job folders when it is damaged."""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import sqlite3
import time
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder, read_json
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.store.schema import MIGRATIONS, VERSION
from gpudeck.engine.store.sharing import change_log
from gpudeck.engine.store.sharing.turn import Turn, TurnLost
from gpudeck.engine.store.writes import Transaction

T = TypeVar("T")
LOCK_TIMEOUT = 60.0
_LOCK_POLL = 0.005

_NETWORK_FILE_SYSTEMS = (
    *("nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs"),
    *("afs", "panfs", "wekafs", "fuse", "9p", "virtiofs"),
)
_DAMAGE = ("no such table", "no such column", "malformed", "could not decode", "unsupported file")


class StoreError(UserError):
    """The store cannot be used just now. Nothing was changed."""


class Store:
    """Runs functions in transactions on a deck's database, and again after a rebuild.

    A damaged `store-N.db` is left as it is, and `store-N+1.db` takes over.
    """

    def __init__(
        self,
        deck: DeckFolder,
        warn: Callable[[str], None] = lambda message: None,
        before_migration: Callable[[], object] = lambda: None,
    ) -> None:
        self.deck = deck
        self._warn = warn
        self._before_migration = before_migration
        self._connection: sqlite3.Connection | None = None
        self._generation = 1
        self._inode = 0
        self._threads = RLock()
        self._lock: int | None = None

    @property
    def path(self) -> str:
        return self._path(self._generation)

    def read(self, function: Callable[[Reader], T]) -> T:
        """Call a function with one consistent view of the store, and return its result."""

        def attempt() -> T:
            if change_log.is_shared(self.deck):
                self._follow_other_hosts()
            connection = self._connect()
            connection.execute("BEGIN")
            try:
                return function(Reader(connection))
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

        return self._run(attempt)

    def write(self, function: Callable[[Transaction], T], *, facts_only: bool = False) -> T:
        """Call a function under the write lock, and commit its changes unless it raises.

        Facts are this host's own, so with `facts_only` it does not wait for other hosts.
        """

        def attempt() -> T:
            self._connect()  # may stop an older daemon, which needs the lock to finish its pass
            with self._write_lock(), nullcontext() if facts_only else self._turn() as turn:
                return self._transact(function, turn)

        return self._run(attempt)

    def give_way(self) -> None:
        """Pause between two writes for long enough that a waiting process takes the lock."""
        time.sleep(2 * _LOCK_POLL)

    def check(self) -> None:
        """Read every page, and rebuild the store if one is damaged."""

        def attempt() -> None:
            (verdict,), *_ = self._connect().execute("PRAGMA integrity_check").fetchall()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict)

        self._run(attempt)

    def close(self) -> None:
        with self._threads:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _transact(self, function: Callable[[Transaction], T], turn: Turn | None) -> T:
        connection = self._connect()
        connection.execute("BEGIN IMMEDIATE")
        transaction = Transaction(connection, self.deck, turn)
        try:
            if turn:
                transaction.follow_log()
            result = function(transaction)
            transaction.commit()
        except BaseException:
            transaction.roll_back()
            raise
        return result

    def _follow_other_hosts(self) -> None:
        """Take in what other hosts have changed. That needs no turn, so none can hold it up."""
        known = change_log.Position(*Reader(self._connect()).fact(change_log.POSITION, ()))
        # On a full disk, what we have can still be read.
        with suppress(sqlite3.OperationalError, OSError):
            if change_log.read(self.deck, known).end != known:
                with self._write_lock():
                    self._transact(Transaction.follow_log, None)

    @contextmanager
    def _turn(self) -> Iterator[Turn | None]:
        """Keep other hosts from writing, if the deck is shared with any."""
        if not change_log.is_shared(self.deck):
            if self.deck.visitor:
                raise StoreError(f"The deck of {self.deck.host} is closed to other hosts.")
            yield None
            return
        turn = Turn(self.deck)
        if not turn.take(LOCK_TIMEOUT):
            raise StoreError(
                f"Another login node has held {self.deck.path} for a minute. Try again later. If "
                f"no gpudeck runs on any, delete {self.deck.shared}."
            )
        try:
            yield turn
        except TurnLost:
            raise StoreError(
                "This command stood still for so long that another login node went ahead. "
                "Run it again."
            ) from None
        finally:
            turn.give_back()

    def _run(self, attempt: Callable[[], T]) -> T:
        with self._threads:
            try:
                try:
                    return attempt()
                except sqlite3.DatabaseError as error:
                    damaged = type(error) is sqlite3.DatabaseError
                    if not (damaged or any(sign in str(error).lower() for sign in _DAMAGE)):
                        raise
                    self._replace(str(error))
                    return attempt()
            except (sqlite3.OperationalError, OSError) as error:
                if self._lock is None:
                    self.close()
                raise self._explain(error) from error

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None:
            with suppress(FileNotFoundError):
                replaced = os.path.exists(self._path(self._generation + 1))
                if not replaced and os.stat(self.path).st_ino == self._inode:
                    return self._connection
            self.close()
        if not (self.deck.visitor or os.path.isdir(self.deck.submitters)):
            self.deck.create()
        files = os.listdir(self.deck.databases)
        names = [name[6:-3] for name in files if name.startswith("store-")]
        self._generation = max((int(name) for name in names if name.isdecimal()), default=1)
        return self._open()

    def _open(self) -> sqlite3.Connection:
        if not os.path.exists(self.path):
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600))
        self._inode = os.stat(self.path).st_ino
        connection = sqlite3.connect(
            self.path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            if (version := _version(connection)) != VERSION:
                if 0 < version < VERSION:
                    self._before_migration()
                with self._write_lock():
                    self._migrate(connection)
            connection.execute("PRAGMA synchronous = FULL")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        version = _version(connection)
        if version > VERSION:
            raise StoreError(f"{self.path} was written by a newer gpudeck. Upgrade this one.")
        if version == 0:  # WAL needs shared memory, which a network file system cannot give
            mode = "DELETE" if on_network_file_system(self.deck.databases) else "WAL"
            connection.execute(f"PRAGMA journal_mode = {mode}").fetchall()
        connection.execute("BEGIN IMMEDIATE")
        for statements in MIGRATIONS[version:]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {VERSION}")
        if version == 0 and not self.deck.visitor:  # whose copy is filled from the change log
            self._rebuild(Transaction(connection, self.deck))
        connection.execute("COMMIT")

    def _rebuild(self, transaction: Transaction) -> None:
        for name, copy in (("limits", self.deck.limits), ("set_aside", self.deck.set_aside)):
            if isinstance(fact := read_json(copy), dict):
                transaction.set_fact(name, fact)
        ids = sorted(int(name) for name in os.listdir(self.deck.jobs) if name.isdecimal())
        if not ids:
            return
        # Readers notice changes by the revision, so a new store must start above the old one.
        transaction.set_fact("revision", time.time_ns() // 1000)
        records = [record for job in ids if (record := JobFolder(self.deck, job).read())]
        for record in records:
            transaction.put(record, mirror=False)
        transaction.set_fact("last_id", ids[-1])
        transaction.set_fact("removed_at", transaction.revision)
        read = f"{len(records)} of {len(ids)} jobs were readable"
        self._warn(f"Rebuilt the store from the job folders: {read}.")

    def _replace(self, problem: str) -> None:
        damaged = self._generation
        self.close()
        self._warn(f"The store {self.path} is damaged ({problem}). It is kept as it is.")
        with self._write_lock():
            self._generation = damaged + 1
            self._open()

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Hold the deck's write lock, which unlike SQLite's covers job folders and rebuilds."""
        if self._lock is not None:
            yield
            return
        # Stopped with Ctrl+Z while it held the lock, this process would stall the whole queue.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
        try:
            self._lock = os.open(self.deck.runtime("write.lock"), os.O_RDWR | os.O_CREAT, 0o600)
            started = time.monotonic()
            while not try_lock(self._lock):
                if (waited := time.monotonic() - started) > LOCK_TIMEOUT:
                    raise StoreError(
                        f"Another gpudeck process has held {self.path} for a minute. "
                        "If one is stopped or in a debugger, resume or end it."
                    )
                time.sleep(min(_LOCK_POLL, 0.0005 + waited / 10))
            yield
        finally:
            if self._lock is not None:
                os.close(self._lock)
                self._lock = None
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _explain(self, error: Exception) -> StoreError:
        full = "disk is full" in str(error)
        full = full or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        with suppress(OSError):
            full = full or os.statvfs(self.deck.home).f_bavail < 16
        if full:
            return StoreError(
                f"The disk that holds {self.deck.home} is full, so nothing was changed. "
                "Running jobs go on. Free some space, and the queue carries on by itself.",
                cause="disk_full",
            )
        return StoreError(
            f"Cannot use the store in {self.deck.path}: {getattr(error, 'strerror', '') or error}."
            " Check that folder, or set GPUDECK_HOME to one that you can write and lock files in."
        )

    def _path(self, generation: int) -> str:
        return f"{self.deck.databases}/store-{generation}.db"


def try_lock(descriptor: int) -> bool:
    """Take a file's lock without waiting, and say whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def on_network_file_system(path: str, mounts: str = "/proc/self/mounts") -> bool:
    kind, longest = "", -1
    with open(mounts, errors="surrogateescape") as table:
        for line in table:
            _, point, name = line.split()[:3]
            point = point.replace("\\040", " ").rstrip("/") + "/"
            if f"{path}/".startswith(point) and len(point) >= longest:
                kind, longest = name, len(point)
    return kind.startswith(_NETWORK_FILE_SYSTEMS)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])
