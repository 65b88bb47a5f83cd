"""A run's output folder: whether it is resumed, and what becomes of the run that was there.

The folder's record keeps what outlives an attempt: whose run it is, the files that it wrote, the
batch sizes that fitted, and the W&B run's id.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpudeck.backends.outputs.destination import claim_output
from gpudeck.backends.outputs.file_stamps import remove_if_empty, remove_unchanged, stamps
from gpudeck.backends.outputs.manifest import (
    RECORD,
    read_record,
    update_record,
    write_record,
    written_files,
)
from gpudeck.backends.outputs.set_aside import is_previous, set_aside
from gpudeck.backends.outputs.staging import STAGING, empty_folder, is_bookkeeping
from gpudeck.backends.sources.checkpoints import checkpoint_step, has_weights, is_model_file
from gpudeck.backends.train.checkpoints import checkpoints_in, stray_checkpoints
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.run_identity import difference, identify
from gpudeck.common.errors import UserError

_LOGS = ("runs", "wandb")  # TensorBoard's and W&B's


@contextmanager
def claimed_output(options: Options) -> Iterator[Path]:
    """Yield the output, locked, and holding no run but the one that this attempt goes on from."""
    output = claim_output(options, "train", inputs=options.inputs())
    descriptor = os.open(output, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another job is training in {output}.", key="output") from None
        shutil.rmtree(output / STAGING, ignore_errors=True)
        _prepare(output, options)
        yield output
        update_record(output, unfinished=None)
        shutil.rmtree(output / STAGING, ignore_errors=True)
    finally:
        os.close(descriptor)


def publish(new: Path, output: Path) -> None:
    """Move the final files into the output, keeping any of someone else's that are in the way."""
    remove_unchanged(output, written_files(output))
    names = os.listdir(new)
    set_aside((e for e in output.iterdir() if e.name in names or is_model_file(e.name)), output)
    update_record(output, written=stamps(new))
    for name in names:
        (new / name).rename(output / name)


def _prepare(output: Path, options: Options) -> None:
    now, earlier = identify(options), read_record(output).get("unfinished")
    why = difference(earlier, now, options) if earlier else None
    requested = options.trainer.get("resume_from_checkpoint")
    if earlier and not why:
        if not requested:  # or later jobs could take one of them for this run's best
            set_aside(stray_checkpoints(output), output)
        update_record(output, unfinished=now)
        return
    start = Path(requested).resolve() if isinstance(requested, str) else None
    if requested is True or (start and start.is_relative_to(output)):
        if start != output:
            _set_run_aside(output, keep=_leading_to(start, output))
    elif options.overwrite:
        empty_folder(output, keep=[RECORD, "lost+found"])
    elif has_weights(output) or checkpoints_in(output):
        if why:
            print(f"The unfinished run in {output} is not resumed, because {why}.", file=sys.stderr)
        for folder in output.iterdir():
            if is_previous(folder.name):
                _remove_run(folder)
        _set_run_aside(output, keep=[])
    write_record(
        output,
        kind="train",
        run=secrets.token_hex(8),
        unfinished=now,
        written=written_files(output) if start == output else {},
        wandb_id=secrets.token_hex(4),
    )


def _leading_to(start: Path | None, output: Path) -> list[Path]:
    """Return what a run that is told to start here needs: that, and the checkpoints before it."""
    if start is None:
        return checkpoints_in(output)
    entry = output / start.relative_to(output).parts[0]
    step = checkpoint_step(entry) or 0
    return [entry, *(f for f in checkpoints_in(output) if (checkpoint_step(f) or 0) < step)]


def _set_run_aside(output: Path, *, keep: list[Path]) -> None:
    """Move the run to `.previous`. Files that are known to be the user's stay where they are."""
    record, written = read_record(output), written_files(output)
    names = {*_LOGS, *(name.partition("/")[0] for name in written)}

    def belongs(entry: Path) -> bool:
        if entry in keep or is_bookkeeping(entry.name):
            return False
        of_a_run = entry.name in names or is_model_file(entry.name) or checkpoint_step(entry)
        return bool(of_a_run) or "written" not in record

    if aside := set_aside(filter(belongs, output.iterdir()), output):
        write_record(aside, kind="train", written=written)


def _remove_run(folder: Path) -> None:
    """Delete what training wrote in a run that was set aside, unless it has been changed."""
    if folder.is_symlink() or not folder.is_dir() or "written" not in read_record(folder):
        return
    for checkpoint in checkpoints_in(folder):
        _remove_run(checkpoint)
    remove_unchanged(folder, written_files(folder))
    (folder / RECORD).unlink()
    remove_if_empty(folder)
