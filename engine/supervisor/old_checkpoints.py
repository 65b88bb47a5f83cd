"""Keeps a run that replaces a stale result from finding, and resuming, that result's weights."""

from __future__ import annotations

import os
import re

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.readers.files.folder_scan import scan_folder


def set_old_checkpoints_aside(deck: DeckFolder, record: Record, folder: AttemptFolder) -> None:
    """Move them into the output's `.previous`, if this attempt starts afresh. Raise OSError."""
    spec, number = record.spec, len(record.attempts)
    afresh = record.first_attempt == number if number > 1 else spec.experiment.afresh
    # A backend sees to its own.
    if not (afresh and spec.backend is None and (output := output_of(record))):
        return
    scan = scan_folder(output)
    paths = {each.path for each in (*scan.checkpoints, *scan.named_best)}
    if paths and not _has_own_folder(record, output):
        # Others may write there too, so only what the outdated run surely saved may move.
        if number > 1:
            before: Record | None = record._replace(attempts=record.attempts[:-1])
        else:
            before = JobFolder(deck, afresh).read()
        owners = before and CheckpointOwners(deck, before._replace(first_attempt=1))
        paths = {each.path for each in scan.checkpoints if owners and owners.saver(each)}
        if len(paths) < len(scan.checkpoints):
            folder.say(f"{output} keeps checkpoints that may be another run's. Do not resume them.")
    if not paths:
        return
    aside = f"{output}/.previous/before-{record.id}-{number}"
    for path in sorted(paths):
        if not os.path.lexists(path):  # it went with a folder such as `best`
            continue
        os.makedirs(
            os.path.dirname(place := f"{aside}/{os.path.relpath(path, output)}"), exist_ok=True
        )
        os.rename(path, place)
    folder.say(f"It starts afresh, so the earlier run's checkpoints are now in {aside}.")


def _has_own_folder(record: Record, output: str) -> bool:
    """Say whether the output is one that we chose for this job alone, and named after it."""
    spec = record.spec
    name = re.escape((spec.options.name or "").replace("/", "_"))
    is_named = re.fullmatch(rf"{name}(-\d+)?", os.path.basename(output))
    holds_cwd = f"{spec.options.cwd}/".startswith(f"{output}/")
    return bool((spec.sweep or spec.key) and is_named and not holds_cwd)
