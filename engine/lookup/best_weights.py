"""Names the weights with which a later job should go on from a run."""

from __future__ import annotations

import os

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_view import with_status
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.readers.files.checkpoints import is_saved_over
from gpudeck.engine.supervisor.invocation import best_saved
from gpudeck.engine.targets.job_source import FoundJob


def best_weights(found: FoundJob) -> str:
    """Return a run's best checkpoint or else its output, and for an unfinished run `${ID.best}`."""
    record, status = with_status(found, "glance")
    if record.spec.kind == "eval":
        raise _refusal(record, "is an evaluation, which makes no model")
    if record.state not in ENDED:
        if found.host or not found.managed:
            raise _refusal(record, "is not this deck's, so its best is known only once it ends")
        return f"${{{record.id}.best}}"
    best, output = best_saved(status.summary), record.spec.options.output
    if best and best.checkpoint and os.path.exists(best.checkpoint):
        if is_saved_over(status.summary):
            raise _refusal(record, f"had its best in {best.checkpoint}, which was saved over since")
        return best.checkpoint
    if not (record.attempts and output and os.path.exists(output)):
        raise _refusal(record, "has left no checkpoint and no output")
    return output


def _refusal(record: Record, problem: str) -> UserError:
    return UserError(f"{record.spec.options.name} {problem}.")
