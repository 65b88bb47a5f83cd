"""Keeps a run that replaces a stale result from finding, and resuming, that result's weights."""

from __future__ import annotations

import os

from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.readers.files.folder_scan import scan_folder


def set_old_checkpoints_aside(record: Record, folder: AttemptFolder) -> None:
    """Move them into the output's `.previous`, if this attempt starts afresh. Raise OSError."""
    spec, number, output = record.spec, len(record.attempts), record.spec.options.output
    afresh = record.first_attempt == number if number > 1 else spec.experiment.afresh
    if not (afresh and output and spec.backend is None):  # a backend sees to its own
        return
    if not (paths := [each.path for each in scan_folder(output).checkpoints]):
        return
    if not (spec.sweep or spec.key) or f"{spec.options.cwd}/".startswith(f"{output}/"):
        folder.say(f"{output} may be shared, so its checkpoints stay. The script must not resume.")
        return
    aside = f"{output}/.previous/before-{record.id}-{number}"
    for path in paths:
        os.makedirs(
            os.path.dirname(place := f"{aside}/{os.path.relpath(path, output)}"), exist_ok=True
        )
        os.rename(path, place)
    folder.say(f"It starts afresh, so the earlier run's checkpoints are now in {aside}.")
