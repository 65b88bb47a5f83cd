"""Describes checked jobs that are not queued."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.common.secrets import masked_variables
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.job import Preview
from gpudeck.engine.submission.intake import Intake


def preview_of(intake: Intake, specs: Sequence[Spec], warnings: Sequence[str]) -> Preview:
    """Name all the jobs, and describe the first of those that wait for no other among them."""
    spec = next((each for each in specs if min(each.parents, default=0) >= 0), specs[0])
    options = spec.options
    return Preview(
        options.cwd or "",
        options.gpus or 0,
        masked_variables(intake.environment(options)),
        tuple(warnings),
        tuple(each.options.name or "" for each in specs),
        options.replace(env=()),
        tuple(job for job in spec.parents if job > 0),
    )
