"""What a backend may write over, and outputs that are whole or absent.

An output carries a record of the kind of job that made it, and of its files. Without `overwrite`,
a job replaces only nothing, an empty folder, or an output of its own kind that nobody has changed.
Whatever is added or changed while the job runs is kept, with or without it.
An output that is or holds an input, the working folder or the home folder is always refused.

    check_output    at submit time
    building        at run time: builds a folder or a file beside its place, then renames it
    claim_output    at run time, for a job that writes in place and resumes, as training does
    require_space   before writing a known number of bytes

`inputs` are the names or paths of everything that the job reads; Hub ids among them are ignored.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudeck.backends.outputs.file_stamps import files_in, is_changed, stamp, stamps
from gpudeck.backends.outputs.manifest import RECORD, read_record, write_record, written_files
from gpudeck.backends.outputs.set_aside import first_few, replace_file
from gpudeck.backends.outputs.staging import (
    STAGING,
    is_bookkeeping,
    locked_staging,
    swap,
    unwinding_on_sigterm,
)
from gpudeck.backends.protocol.backend import BackendOptions, CheckContext
from gpudeck.common.errors import UserError
from gpudeck.common.files import StrPath
from gpudeck.common.units import format_size

_LONGEST_NAME = 210  # of 255; the record and the staging folder beside it add to its name


def check_output(
    options: BackendOptions,
    context: CheckContext,
    kind: str,
    *,
    inputs: Iterable[StrPath] = (),
    file: bool = False,
    in_place: bool = False,
) -> None:
    """Raise if a job of this kind may not write `options.output`. None, on a dry run, passes.

    `in_place` is for a job that will use `claim_output`.
    """
    if options.output is not None and "${" not in options.output:
        output = os.path.realpath(context.path(options.output))
        _refuse_unsafe(output, inputs, context.cwd, file, context.memo)
        _refuse_foreign(Path(output), kind, options.overwrite, in_place)


@contextmanager
def building(
    options: BackendOptions, kind: str, *, inputs: Iterable[StrPath] = (), file: bool = False
) -> Iterator[Path]:
    """Yield an empty folder to fill, or with `file` the path of a file to write.

    It becomes `options.output` when the block ends. After an error, Ctrl+C or SIGTERM it is
    removed and the earlier output stays; what a killed run left is cleared by the next one.
    Its parent folder is private, and may hold scratch files.
    """
    output = _writable(options, kind, inputs, file)
    # A mount point cannot be renamed, nor can a folder whose parent is someone else's.
    inside = output.is_dir() and (os.path.ismount(output) or not os.access(output.parent, os.W_OK))
    staging = output / STAGING if inside else output.with_name(f".{output.name}{STAGING}")
    with _write_errors(output), unwinding_on_sigterm(), locked_staging(staging, output):
        replaceable = _replaceable(output, options.overwrite)
        new = staging / f"new{output.suffix if file else ''}"
        if not file:
            new.mkdir()
        yield new
        if file:
            made = stamp(new)
            replace_file(new, output, replaceable.get(output.name))
            write_record(output, kind=kind, size=output.stat().st_size, stamp=made)
        else:
            write_record(new, kind=kind, written=stamps(new))
            swap(new, output, replaceable)


def claim_output(options: BackendOptions, kind: str, *, inputs: Iterable[StrPath] = ()) -> Path:
    """Make `options.output` a folder of this kind's to write in, and return it.

    Nothing in it is deleted: whether to resume from what is there is the caller's decision, for
    which it can keep notes with `update_record`.
    """
    output = _writable(options, kind, inputs, file=False, in_place=True)
    with _write_errors(output):
        output.mkdir(parents=True, exist_ok=True)
        if read_record(output).get("kind") != kind:
            write_record(output, kind=kind)
    return output


def require_space(path: StrPath, size: int) -> None:
    """Raise unless `size` bytes are free where `path` is or will be."""
    free = shutil.disk_usage(_nearest(os.path.realpath(path))).free
    if size > free:
        raise UserError(
            f"{path} needs {format_size(size)}, and its disk has {format_size(free)} free. "
            "Free some space, or choose another output.",
            key="output",
            cause="disk_full",
        )


def _replaceable(output: Path, overwrite: bool) -> dict[str, str]:
    """Return the stamps of what the job may delete when it ends, as things stand at its start."""
    if output.is_dir():
        everything = (RECORD, STAGING, "lost+found")
        return stamps(output, everything.__contains__) if overwrite else written_files(output)
    known = stamp(output) if overwrite else read_record(output).get("stamp")
    return {output.name: known} if known else {}


def _writable(
    options: BackendOptions,
    kind: str,
    inputs: Iterable[StrPath],
    file: bool,
    in_place: bool = False,
) -> Path:
    if options.output is None:
        raise UserError("Say where the result goes, with --output.", key="output")
    output = Path(options.output).expanduser().resolve()
    _refuse_unsafe(str(output), inputs, os.getcwd(), file, {})
    _refuse_foreign(output, kind, options.overwrite, in_place)
    return output


def _refuse_unsafe(
    output: str, inputs: Iterable[StrPath], cwd: str, file: bool, memo: dict[Any, Any]
) -> None:
    """Raise for an output that may not be written even with `overwrite`.

    It uses strings and a memo, not Paths, as a sweep comes here once for each of its points.
    """

    def refuse(problem: str) -> UserError:
        return UserError(f"The output {output} {problem}. Choose another output.", key="output")

    def holds(name: StrPath, *, absent: bool = False) -> bool:
        if (key := ("real paths", cwd, name, absent)) not in memo:
            path = Path(cwd, os.path.expanduser(name))
            places = (path.resolve(), path.parent.resolve() / path.name)  # a link, and its target
            memo[key] = [f"{place}/" for place in places if absent or os.path.exists(path)]
        return any(place.startswith(prefix) for place in memo[key])

    prefix = os.path.join(output, "")
    if len(os.fsencode(os.path.basename(output))) > _LONGEST_NAME:
        raise refuse(f"has a name of over {_LONGEST_NAME} bytes")
    for name in inputs:
        if holds(name):
            raise refuse(f"is or holds the input {name}, which is never changed")
    for label, folder in (("working", cwd), ("home", "~")):
        if holds(folder, absent=True):
            raise refuse(f"is or holds the {label} folder")
    if os.path.exists(output) and os.path.isdir(output) == file:
        raise refuse("is a folder, not a file" if file else "is a file, not a folder")
    nearest = _nearest(os.path.dirname(output) if file else output)
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK):
        raise refuse(f"cannot be written, as {nearest} is not a folder that you may write in")


def _refuse_foreign(output: Path, kind: str, overwrite: bool, in_place: bool) -> None:
    if overwrite or not output.exists():
        return
    record = read_record(output)
    if record.get("kind") != kind:
        record = {}
    elif in_place:
        return
    if problem := (_foreign_files if output.is_dir() else _foreign_file)(output, record, kind):
        raise UserError(
            f"{output} {problem}. Choose another output, or replace it with --overwrite.",
            key="output",
        )


def _foreign_files(output: Path, record: dict[str, Any], kind: str) -> str | None:
    written = written_files(output) if record else {}
    tops = {name.partition("/")[0] for name in written}
    # 0.1.0 recorded only these names. Nothing under them is deleted: it goes to `.previous`.
    unstamped = record.get("files", ())
    entries = {name for name in os.listdir(output) if not is_bookkeeping(name)}
    entries -= {"__pycache__", *unstamped}
    inner = list(files_in(output, lambda name: name not in entries & tops))
    if added := sorted([*(entries - tops), *(name for name in inner if name not in written)]):
        return f"holds {first_few(added)}, which no earlier {kind} job wrote"
    if edited := [name for name in inner if is_changed(output / name, written[name])]:
        return f"holds {first_few(edited)}, changed since the earlier {kind} job"
    return None


def _foreign_file(output: Path, record: dict[str, Any], kind: str) -> str | None:
    if not record:
        return f"is a file that no earlier {kind} job wrote"
    edited = "stamp" in record and is_changed(output, record["stamp"])
    if edited or record.get("size") != output.stat().st_size:
        return f"has changed since the earlier {kind} job"
    return None


def _nearest(path: str) -> str:
    return path if os.path.exists(path) else _nearest(os.path.dirname(path))


@contextmanager
def _write_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"Cannot write {output}: {error.strerror}. Free some space, and retry."
            raise UserError(message, cause="disk_full") from None
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise UserError(f"{error.filename or output}: {error.strerror}.") from None
        raise
