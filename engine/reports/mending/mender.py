"""Picks the proposal that a job's target would take, and retries the job with it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.engine.actions.control import report_refusals
from gpudeck.engine.actions.editing import changed_draft
from gpudeck.engine.actions.job_actions import JobActions
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.lookup.job_ref import Refs
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.lookup.places import cluster
from gpudeck.engine.model.failure import Remedy
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import option_text
from gpudeck.engine.reports.mending.proposals import Changes, Failure, proposals
from gpudeck.engine.settings.targets import target_config
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.targets.job_source import FoundJob

_CLUSTER_PATIENCE = 10.0  # seconds


class Mender:
    """Plans how to mend some failures, or carries out such a plan."""

    def __init__(
        self, context: DeckContext, listing: Listing, gpu_report: Callable[[], GpuReport]
    ) -> None:
        self._context, self._listing = context, listing
        self._gpus = cache(lambda: gpu_report().gpus)
        self._cluster = cache(lambda: cluster(context, _CLUSTER_PATIENCE))
        self._verdicts: dict[str, list[str] | UserError] = {}

    def plan(self, jobs: Sequence[Refs]) -> list[Remedy]:
        return [self._remedy(found) for found in (self._listing.found(jobs) if jobs else ())]

    def carry_out(self, plan: Iterable[Remedy]) -> list[Job]:
        is_one = isinstance(plan, Remedy) or not isinstance(plan, Iterable)
        remedies: list[Any] = [plan] if is_one else list(plan)
        if not all(isinstance(remedy, Remedy) for remedy in remedies):
            raise UserError("mend takes what plan_mend returned, so that you can look at it first.")
        actions, refusals, edited = JobActions(self._context, self._listing), [], []
        for remedy in remedies:
            try:
                if not remedy.changes:
                    raise UserError(str(remedy.reason))
                record = self._listing.find.one(remedy.ref).record
                if (record.state, len(record.attempts)) != ("failed", remedy.attempt):
                    raise UserError("It has been retried since.")
                edited += actions.edit([remedy.ref], None, remedy.changes)
            except UserError as error:
                refusals.append(f"#{remedy.ref}: {error}")
        report_refusals(refusals, bool(edited), self._context.warn)
        return actions.retry(edited, fresh=False) if edited else []

    def _remedy(self, found: FoundJob) -> Remedy:
        job = job_view(found)
        remedy = Remedy(job.ref, job.name, job.attempt)
        try:
            changes, warnings = self._choose(found, proposals(self._failure(found, job)))
        except UserError as error:
            return remedy._replace(reason=str(error))
        words = tuple(_in_words(job, changes, self._listing.secrets(job.ref).mask))
        return remedy._replace(changes=changes, words=words, warnings=tuple(warnings))

    def _failure(self, found: FoundJob, job: Job) -> Failure:
        """Return the job's failure, or raise if we could not run the job with other options."""
        record = found.record
        if job.state != "failed":
            raise UserError(f"It is {job.state}, so there is no failure to mend.")
        if job.diagnosis is None:
            raise UserError("Why it failed is unknown, so there is no advice to apply.")
        if not found.managed or record.spec.submitter is None or record.spec.terminal:
            raise UserError(f"The queue did not start it. {job.diagnosis.advice}")
        if found.host and record.spec.is_local:
            raise UserError(f"It ran on {found.host}, so mend it there.")
        if not found.host and (newer := self._listing.successors([record.id])):
            raise UserError(f"It was replaced by {transitions.job_list(list(newer.values()))}.")
        failure = Failure(job, record, job.diagnosis, None, self._gpus, self._cluster)
        if record.spec.is_local:
            return failure
        granted = read_json(AttemptFolder.latest(found.deck, record).file("granted")) or {}
        return failure._replace(
            node=self._listing.node(job.ref),
            granted=granted.get("memory"),
            notice=target_config(self._context.settings.targets, job.target).warning,
        )

    def _choose(self, found: FoundJob, proposed: Sequence[Changes]) -> tuple[Changes, list[str]]:
        """Return the first proposal that brings no new warning, or else the last that is taken."""
        usual = self._verdict(found, {})
        taken: tuple[Changes, list[str]] | None = None
        for changes in proposed:
            verdict = self._verdict(found, changes)
            if not isinstance(verdict, UserError):
                known = () if isinstance(usual, UserError) else usual
                taken = changes, [warning for warning in verdict if warning not in known]
                if not taken[1]:
                    break
        if taken is None:
            raise UserError(f"It cannot have more. {verdict}")
        return taken

    def _verdict(self, found: FoundJob, changes: Changes) -> list[str] | UserError:
        """Check a job as an edit would, and return its warnings or its refusal."""
        spec, context = found.record.spec, self._context
        asked = spec.options.replace(name=None, output=None).given()
        # The points of a sweep fail alike, and Slurm need not be asked about each of them.
        key = repr((spec.submitter, spec.sweep or found.name, asked, changes))
        if key not in self._verdicts:
            warnings: list[str] = []
            try:
                submitter = ShellEnvironment.load(found.deck, str(spec.submitter))
                draft = changed_draft(
                    spec._replace(needs=()) if found.host else spec, None, changes
                )
                Intake(context.store, context.settings, warnings.append, submitter).check([draft])
                self._verdicts[key] = warnings
            except UserError as error:
                self._verdicts[key] = error
        return self._verdicts[key]


def _in_words(job: Job, changes: Changes, mask: Callable[[str], str]) -> Iterator[str]:
    for name, value in changes.items():
        flag, old = f"--{name.replace('_', '-')}", job.options.get(name)
        if isinstance(value, Mapping):
            yield from (f"{flag} {variable}={text}" for variable, text in value.items())
        elif name == "sbatch":
            yield from (
                f"no {flag}={text}" for text in old or () if text not in map(mask, value or ())
            )
        elif value is not None:
            before = "" if old is None else f"{option_text(name, old)} → "
            yield f"{flag} {before}{option_text(name, value)}"
        elif old is not None:
            whole = ", so whole GPUs" if name == "gpu_memory" else ""
            yield f"no {flag} {option_text(name, old)}{whole}"
