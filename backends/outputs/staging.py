"""The private folder in which an output is built, and the swap that puts it in place."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import signal
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpudeck.backends.outputs.file_stamps import remove_if_empty, remove_unchanged
from gpudeck.backends.outputs.manifest import RECORD, read_record, written_files
from gpudeck.backends.outputs.set_aside import is_previous, set_aside
from gpudeck.backends.sources.checkpoints import is_model_file
from gpudeck.common.errors import UserError

STAGING = ".gpudeck-partial"
_EARLIER = "old"  # where the earlier output waits, while the new one takes its place
_LOCK = "lock"
_FIXTURES = (STAGING, "lost+found")


def is_bookkeeping(name: str) -> bool:
    """Say whether an entry at the top of an output is neither its content nor the user's."""
    return name in (RECORD, *_FIXTURES) or is_previous(name)


@contextmanager
def locked_staging(staging: Path, output: Path) -> Iterator[None]:
    """Keep other jobs out of the staging folder, and clears it before and after."""

    def restore() -> None:
        """Finish or undo a swap that was stopped half way."""
        if (earlier := staging / _EARLIER).exists():
            if output.exists():
                _hand_over(earlier, output, written_files(earlier))
            else:
                earlier.rename(output)

    staging.mkdir(parents=True, exist_ok=True)
    try:
        lock = open(staging / _LOCK, "ab")  # noqa: SIM115
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        message = f"Another job is writing {output} now."
        raise UserError(message, key="output", cause="exception") from None  # a retry may work
    except OSError as error:  # some network file systems have no locks
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    try:
        with lock:
            restore()
            empty_folder(staging, keep=[_LOCK])
            try:
                yield
            finally:
                restore()
                empty_folder(staging, keep=[_LOCK])
    finally:
        with suppress(OSError):
            (staging / _LOCK).unlink()
            staging.rmdir()


def swap(new: Path, output: Path, replaceable: Mapping[str, str]) -> None:
    """Make `new` the output. Of the earlier one, only what matches these stamps is deleted."""
    earlier = new.with_name(_EARLIER)
    if new.is_relative_to(output):
        earlier.mkdir()
        for source, target in (output, earlier), (new, output):
            for name in set(os.listdir(source)).difference(_FIXTURES):
                (source / name).rename(target / name)
    else:
        if output.exists():
            shutil.copymode(output, new)
            output.rename(earlier)
        new.rename(output)
    if earlier.exists():
        _hand_over(earlier, output, replaceable)


def _hand_over(earlier: Path, output: Path, replaceable: Mapping[str, str]) -> None:
    """Move what may not be deleted to the new output: in place, unless it would be in the way."""
    record = read_record(earlier)
    made = {name.partition("/")[0] for name in record.get("written") or record.get("files", ())}
    remove_unchanged(earlier, replaceable)
    displaced = []
    for entry in list(earlier.iterdir()):
        if entry.name in (RECORD, "__pycache__"):
            continue
        if entry.name in made or is_model_file(entry.name) or os.path.lexists(output / entry.name):
            displaced.append(entry)
        else:
            entry.rename(output / entry.name)
    set_aside(displaced, output)
    (earlier / RECORD).unlink(missing_ok=True)
    remove_if_empty(earlier)


def empty_folder(folder: Path, *, keep: Collection[str]) -> None:
    """Delete everything in a folder but the names to `keep`."""
    for entry in [entry for entry in folder.iterdir() if entry.name not in keep]:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


class _Terminated(BaseException):
    """Raised by SIGTERM, so that clean-up runs."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let clean-up run when the job is cancelled, then die of the signal as it would have."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    installed = False
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # outside the main thread
            signal.signal(signal.SIGTERM, interrupt)
            installed = True
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    finally:
        if installed:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
