"""Gives a finished job a new `select` and `over`, without running it again."""

from __future__ import annotations

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.ownership import ownership
from gpudeck.engine.lookup.selected_best import best_by
from gpudeck.engine.model.run import Best
from gpudeck.engine.readers.files.folder_scan import scan_folder
from gpudeck.engine.readers.metrics.best import Select, parse_select
from gpudeck.engine.readers.metrics.names import evaluation_loss
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex
from gpudeck.engine.targets.job_source import FoundJob


def reranked(deck: DeckFolder, record: Record, select: str | None, over: str | None) -> Record:
    """Find a run's best anew in its history and store it, and return the job's new record."""
    folder, options = AttemptFolder.latest(deck, record), record.spec.options
    if select != options.select and (result := folder.result()):
        loss = evaluation_loss(result.summary.metrics)
        chosen = parse_select(select) if select else loss and Select(loss, "min")
        found = FoundJob(deck, record)
        best = best_by(chosen, job_view(found), found) if chosen else None
        if best and not best.checkpoint:
            best = best._replace(checkpoint=_weights(found, best, result.summary.best))
        folder.write(
            "result", result._replace(summary=result.summary._replace(best=best)).to_json()
        )
        if best and record.reason:
            notes = (note for note in record.reason.split("; ") if not note.startswith("no metric"))
            reason = "; ".join(notes) or None
            record = record.with_attempt(reason=reason)._replace(reason=reason)
    return record._replace(
        spec=record.spec._replace(options=options.replace(select=select, over=over))
    )


def _weights(found: FoundJob, best: Best, before: Best | None) -> str | None:
    if before and before.step == best.step and before.checkpoint:
        return before.checkpoint
    if not (output := found.record.spec.options.output):
        return None
    index = CheckpointIndex({}, ownership(found), None)
    index.update(scan_folder(output))
    path = index.holding(best)
    return path if path and index.is_whole(path) else None
