"""A run's checkpoints: putting them in place, choosing one to resume, and deleting old ones.

The Trainer writes each one in the staging folder. It so appears whole or not at all, and the
Trainer's own clean-up, which deletes any folder named `checkpoint-*`, never sees the output.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from gpudeck.backends.outputs.file_stamps import files_in, is_unchanged, stamps
from gpudeck.backends.outputs.manifest import RECORD, read_record, write_record, written_files
from gpudeck.backends.outputs.set_aside import set_aside
from gpudeck.backends.outputs.staging import STAGING
from gpudeck.backends.sources.checkpoints import STATE, checkpoint_step

# Is in each checkpoint that has all that resuming needs.
RESUME_MARK = ".whole.json"


def checkpoints_in(output: Path) -> list[Path]:
    """Return the checkpoints, whoever wrote them, with the newest last."""
    steps = {folder: checkpoint_step(folder) for folder in output.glob("checkpoint-*")}
    return sorted((folder for folder in steps if steps[folder]), key=lambda f: steps[f] or 0)


def resume_point(output: Path, requested: object) -> Path | None:
    """Return this run's newest whole checkpoint, or else the one that the user asked for."""
    if whole := [folder for folder in _own(output) if (folder / RESUME_MARK).is_file()]:
        return whole[-1]
    if requested is True:
        usable = [folder for folder in checkpoints_in(output) if (folder / STATE).is_file()]
        return usable[-1] if usable else None
    return Path(requested) if isinstance(requested, str) else None


def stray_checkpoints(output: Path) -> list[Path]:
    """Return the checkpoints that this run did not write, or did not finish writing."""
    finished = [f for f in _own(output) if (f / RESUME_MARK).is_file() or written_files(f)]
    return [folder for folder in checkpoints_in(output) if folder not in finished]


def place_checkpoint(new: Path, output: Path) -> None:
    """Mark a checkpoint as this run's, and move it from the staging folder into the output."""
    run, place = read_record(output).get("run"), output / new.name
    write_record(new, kind="checkpoint", run=run, name=new.name, written=stamps(new))
    if os.path.lexists(place) and not (place in _own(output) and _discard(place)):
        set_aside([place], output)
    new.rename(place)


def rotate(output: Path, limit: int | None, keep: list[Path]) -> None:
    """Delete this run's oldest checkpoints down to `limit`, but none in `keep`.

    One in which someone has added or changed a file stays whole, and does not count.
    """
    if limit and limit > 0:
        others = [f for f in _own(output) if f not in keep and _is_untouched(f)]
        room = max(0, limit - len(set(keep)))
        for folder in others[: max(0, len(others) - room)]:
            _discard(folder)


def _own(output: Path) -> list[Path]:
    run = read_record(output).get("run")
    records = {folder: read_record(folder) for folder in checkpoints_in(output)}
    return [
        f for f, r in records.items() if r.get("run") == run and r.get("name") in (f.name, None)
    ]


def _is_untouched(folder: Path) -> bool:
    written = written_files(folder)
    names = files_in(folder, lambda name: name == RECORD)
    unchanged = all(is_unchanged(folder / name, written.get(name)) for name in names)
    return bool(written) and unchanged and not folder.is_symlink()


def _discard(folder: Path) -> bool:
    """Delete a checkpoint if it is untouched. It is renamed first, so that no part is left."""
    if untouched := _is_untouched(folder):
        shutil.rmtree(folder.rename(folder.parent / STAGING / f"discarded-{folder.name}"))
    return untouched
