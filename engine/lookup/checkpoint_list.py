"""Lists the weights that a run saved, each with its size, its step and its score."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from gpudeck.engine.jobs.checkpoint_ledger import CheckpointLedger
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.lookup.job_ref import Ref
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.lookup.ownership import ownership
from gpudeck.engine.model.outputs import RunCheckpoint
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.state import WAITING
from gpudeck.engine.probes.disk import size_of
from gpudeck.engine.readers.files.checkpoints import Checkpoint, saved_at, step_in
from gpudeck.engine.readers.files.folder_scan import FolderScan, scan_folder
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex
from gpudeck.engine.targets.job_source import FoundJob

_MODEL_FILES = ("config.json", "adapter_config.json")
_WEIGHTS = (".safetensors", ".bin")
_FOREIGN = "may be another run's"


def checkpoints(listing: Listing, ref: Ref) -> list[RunCheckpoint]:
    """Return a run's checkpoints by step, and then the model that it left in its output."""
    found = listing.find.one(ref)
    if not found.record.attempts:
        return []
    job, output = job_view(found, "close"), output_of(found.record)
    scan = scan_folder(output) if output else FolderScan([], [])
    last = _last_saved(found)
    best = last.best if last and job.state in WAITING else job.best
    best_path = best and best.checkpoint and os.path.realpath(best.checkpoint)
    named = filter(None, [best and best.checkpoint, last and last.checkpoint, *_noted(found)])
    elsewhere = (Checkpoint(p, step_in(os.path.basename(p)), saved_at(p)) for p in named)
    saves: dict[str, Checkpoint] = {}
    # A link such as `last.ckpt` is no second checkpoint, so the real names come first.
    for each in sorted([*scan.checkpoints, *scan.named_best, *elsewhere], key=_is_link):
        if os.path.exists(each.path) and each.path != output:
            saves.setdefault(os.path.realpath(each.path), each)

    metric = (best.metric if best else "loss") or None
    rows = listing.metrics(job.ref) if saves else []
    scores = {int(row["step"]): row[metric] for row in rows if metric in row and metric}
    is_own, index = ownership(found), CheckpointIndex({}, lambda each: True, None)
    index.update(scan)

    def described(real: str, each: Checkpoint) -> RunCheckpoint:
        listed = RunCheckpoint(each.path, size_of(real)[0], each.modified, each.step, metric)
        if not is_own(each):
            return listed._replace(note=_FOREIGN)
        if best and real == best_path:
            step = best.step if each.step is None else each.step
            return listed._replace(step=step, score=best.value, best=True)
        # Lightning logs a validation under the index of the step that it follows.
        behind = 1 if "step=" in os.path.basename(each.path) else 0
        steps = () if each.step is None else (each.step - behind, each.step)
        score = next((scores[step] for step in steps if step in scores), None)
        return listed._replace(score=score, note=None if index.is_whole(real) else "unfinished")

    listed = [described(real, each) for real, each in saves.items()]
    listed.sort(key=lambda each: (each.step is None, each.step or 0, each.modified))
    if output and (size := _model_size(output)):
        model = RunCheckpoint(output, size, saved_at(output), None, metric, note="final model")
        if not is_own(Checkpoint(output, None, model.modified)):
            model = model._replace(note=_FOREIGN)
        elif best and os.path.realpath(output) == best_path:
            model = model._replace(step=best.step, score=best.value, best=True)
        listed.append(model)
    return listed


def _last_saved(found: FoundJob) -> RunSummary | None:
    record = found.record
    folder = JobFolder(found.deck, record.id)
    count, first = len(record.attempts), record.first_attempt
    return folder.summary_before(count + 1, first) if found.managed else None


def _noted(found: FoundJob) -> Iterator[str]:
    """Yield the saves that the job's supervisors saw, which may lie outside its output."""
    folder = JobFolder(found.deck, found.record.id)
    for attempt in found.record.attempts if found.managed else ():
        saves = CheckpointLedger(folder.attempt(attempt.number)).saves.values()
        yield from (save.path for save in saves if save.is_own)


def _is_link(checkpoint: Checkpoint) -> bool:
    return os.path.islink(checkpoint.path)


def _model_size(folder: str) -> int:
    """Return the bytes of the files in a folder, if they make up a model, and else 0."""
    with suppress(OSError), os.scandir(folder) as entries:
        sizes = {entry.name: entry.stat().st_size for entry in entries if entry.is_file()}
        if any(name in sizes for name in _MODEL_FILES) and any(n.endswith(_WEIGHTS) for n in sizes):
            return sum(sizes.values())
    return 0
