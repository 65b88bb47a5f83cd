"""Finds, wakes, starts and stops a deck's daemon, from outside it.

Whoever holds the lock on the runtime folder is the daemon, or is about to be. A daemon binds
its socket before it first reads the store, and reads the store again after it lets the lock
go. So a client that commits, and then finds either the socket or the lock, has been heard.
"""

from __future__ import annotations

import _socket  # `socket` itself costs every command 3 ms, for enums that we do not use
import fcntl
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.common.version import VERSION
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.jobs.shell_environment import ceilings, outside_job
from gpudeck.engine.probes import processes

LOG_LIMIT = 1 << 20
STOPPED_NOTICE = "The daemon is stopped, so no job starts or ends. Run: gpudeck daemon start"


def running_daemon(deck: DeckFolder) -> processes.Process | None:
    """Return the daemon's process, which is woken if a SIGSTOP has frozen it."""
    daemon = processes.find_by_identity(
        (read_json(deck.runtime("daemon.json")) or {}).get("identity")
    )
    if daemon:
        daemon.wake_if_stopped()
    return daemon


def daemon_notice(deck: DeckFolder) -> str | None:
    """Return the problem that the running daemon reports, if there is one."""
    about = read_json(deck.runtime("daemon.json")) or {}
    return about.get("notice") if processes.find_by_identity(about.get("identity")) else None


def is_outdated(deck: DeckFolder) -> bool:
    """Say whether the last daemon to start was of an older release than ours."""
    about = read_json(deck.runtime("daemon.json"))
    return bool(about) and _release(about["version"]) < _release(VERSION)


def stopped_by_user(deck: DeckFolder) -> bool:
    return os.path.exists(deck.runtime("stopped"))


def wake(deck: DeckFolder) -> bool:
    """Ask the daemon for a pass. Return False if none is listening."""
    sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    try:
        sender.sendto(b".", _socket.MSG_DONTWAIT, deck.runtime("wake"))
    except BlockingIOError:
        pass  # it has wake-ups enough
    except OSError:
        return False
    finally:
        sender.close()
    return True


def ensure_daemon(deck: DeckFolder, *, unless_stopped: bool = False) -> bool:
    """Wake the daemon, starting it or replacing an older one. Return True if it was not there."""
    if stopped_by_user(deck):
        if unless_stopped:
            return False
        with suppress(FileNotFoundError):
            os.unlink(deck.runtime("stopped"))
    if is_outdated(deck):
        end_daemon(deck)
    if wake(deck):
        running_daemon(deck)
        return False
    lock = os.open(deck.runtime(), os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _spawn(deck, lock)
    except BlockingIOError:
        pass
    finally:
        os.close(lock)
    return True


def replace_limited_daemon(deck: DeckFolder, others_wait: Callable[[], bool]) -> None:
    """Replace a daemon that could not give jobs our ulimits or niceness, as it has lower ones.

    Where each is the lower in something, the daemon stays for the jobs that already wait.
    """
    running_daemon(deck)  # a frozen one may hold the store's lock
    ours, theirs = ceilings(), read_json(deck.runtime("ceilings.json"))
    if not theirs or not any(value > theirs.get(name, value) for name, value in ours.items()):
        return
    if stopped_by_user(deck) or (
        any(v < theirs.get(n, v) for n, v in ours.items()) and others_wait()
    ):
        return
    with _daemon_ended(deck) as (_, lock):
        if lock is not None:
            _spawn(deck, lock)


def await_daemon(deck: DeckFolder, timeout: float = 15.0) -> processes.Process | None:
    """Wait until the daemon has finished its first pass."""
    deadline = time.monotonic() + timeout
    while True:
        about = read_json(deck.runtime("daemon.json")) or {}
        daemon = processes.find_by_identity(about.get("identity"))
        if (daemon and about["passed"]) or time.monotonic() > deadline:
            return daemon
        time.sleep(0.01)


def stop_daemon(deck: DeckFolder) -> bool:
    """Stop the daemon until a command needs it, and say whether one was running."""
    os.close(os.open(deck.runtime("stopped"), os.O_WRONLY | os.O_CREAT, 0o600))
    with _daemon_ended(deck) as (found, _):
        return found


@contextmanager
def _daemon_ended(deck: DeckFolder) -> Iterator[tuple[bool, int | None]]:
    """End the daemon, and yield whether there was one, with its lock if that could be had."""
    found, held = end_daemon(deck), False
    lock = os.open(deck.runtime(), os.O_RDONLY)
    try:
        # One that is still starting holds the lock, and can be ended once it has announced itself.
        for _ in range(500):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
                break
            found = end_daemon(deck) or found
            time.sleep(0.01)
        yield found, lock if held else None
    finally:
        os.close(lock)


def end_daemon(deck: DeckFolder) -> bool:
    """End the daemon's process, and say whether there was one. It may be started again at once."""
    if (daemon := running_daemon(deck)) is None:
        return False
    for number in (signal.SIGTERM, signal.SIGKILL):  # it holds nothing that a kill would lose
        daemon.send(number)
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            if processes.find_by_identity(daemon.identity) is None:
                return True
            time.sleep(0.005)
    raise UserError(f"The daemon, process {daemon.pid}, does not end. Is {deck.home} hung?")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def _spawn(deck: DeckFolder, lock: int) -> None:
    import subprocess

    from gpudeck.engine.probes.interpreter import module_command

    try:
        with suppress(FileNotFoundError):
            if os.path.getsize(deck.daemon_log) > LOG_LIMIT:
                os.replace(deck.daemon_log, f"{deck.daemon_log}.1")
        log = os.open(deck.daemon_log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:  # a full disk must not keep the daemon from starting
        log = os.open(os.devnull, os.O_WRONLY)
    command = module_command(processes.DAEMON_MODULE, deck.path, str(lock), deck.visitor)
    environment = outside_job(os.environ)
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    with suppress(OSError):
        write_atomic(deck.runtime("ceilings.json"), json.dumps(ceilings()))
    try:
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],  # so that it is not our child
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=environment,
            umask=0o077,
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )
    finally:
        os.close(log)
