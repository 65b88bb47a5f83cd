"""Queues what files describe and the deck lacks, all or nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import at_least, text
from gpudeck.common.secrets import Secrets
from gpudeck.engine.experiments.edits import Edits
from gpudeck.engine.experiments.home_deck import intake_for
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.experiments.reading import read_jobs
from gpudeck.engine.experiments.resubmission import SubmitStep, decide
from gpudeck.engine.experiments.storing import checked_specs, store_steps
from gpudeck.engine.experiments.submitted import Submitted
from gpudeck.engine.experiments.trial_steps import with_results_kept
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.transitions import job_list
from gpudeck.engine.store.queries import Reader, in_ids
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.wake import ensure_daemon


def submit(
    intake: Intake,
    paths: Sequence[str | os.PathLike[str]],
    *,
    force: bool = False,
    only: str | Sequence[str] | None = None,
    values: Mapping[str, Any] | None = None,
    save_dir: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    trials: int | None = None,
) -> Submitted:
    """Queue what the files describe and the deck lacks. `values` are those of `--set`."""
    files = [api_values.parsed("path", text, path) for path in paths]
    force, dry_run = api_values.switch("force", force), api_values.switch("dry_run", dry_run)
    patterns = api_values.optional("only", api_values.words, only) or ()
    values = {} if values is None else api_values.keywords("set", values)
    records_folder = api_values.optional("save_dir", text, save_dir) or None
    trials = api_values.optional("trials", at_least(1), trials)
    try:
        jobs = read_jobs(intake, files, values, records_folder, trials)
        named = _named(jobs, patterns)
        wanted, forced = _with_upstream(jobs, named), named if force else set()
        with intake_for(intake, jobs) as chosen:
            submitted = _queue(chosen, wanted, forced, dry_run)
    except UserError as error:  # it may quote a value that came from ${env.X}
        error.args = (Secrets(intake.submitter.environment).mask(str(error)),)
        raise
    if outdated := [s.earlier.id for s in submitted.steps if s.outdated and s.earlier]:
        intake.warn(
            f"Left running, though out of date: {job_list(outdated)}. "
            "Cancel or wait, then submit again."
        )
    return submitted


def _queue(
    intake: Intake, jobs: Sequence[PlannedJob], forced: set[str], dry_run: bool
) -> Submitted:
    edits = Edits(intake.store.deck)
    decided: dict[int, list[SubmitStep]] = {}

    def steps_now(store: Reader) -> list[SubmitStep]:
        if (revision := store.revision) not in decided:
            latest = _latest(store, jobs)
            decided[revision] = with_results_kept(
                lambda each: decide(each, latest, forced, _has_output, edits.since), jobs
            )
        return decided[revision]

    def commit(store: Transaction) -> Submitted | None:
        steps = steps_now(store)
        if any(step.action != "keep" and step.job.key not in specs for step in steps):
            return None
        return Submitted(intake, store_steps(store, intake, steps, specs), steps, specs)

    # Checks are too slow to make under the lock, so the decision is made again once it is held.
    # It rarely differs: a job has just failed, or another submit has got there first.
    specs: dict[str, Spec] = {}
    submitted = None
    if not dry_run:
        intake.ensure_daemon_limits()
    while submitted is None:
        steps = intake.store.read(steps_now)
        specs.update(checked_specs(intake, steps, dry_run))
        submitted = Submitted(intake, [], steps, specs) if dry_run else intake.store.write(commit)
    if not dry_run:
        ensure_daemon(intake.store.deck, unless_stopped=not submitted.queued)
    return submitted


def _named(jobs: Sequence[PlannedJob], patterns: Sequence[str]) -> set[str]:
    keys = set() if patterns else {job.key for job in jobs}
    for pattern in patterns:
        found = {
            job.key
            for job in jobs
            if any(name and fnmatchcase(name, pattern) for name in (job.name, job.family))
        }
        if not found:
            names = dict.fromkeys(job.family or job.name for job in jobs)
            raise UserError(f"--only: no job matches '{pattern}'.{suggest(pattern, names)}")
        keys |= found
    return keys


def _with_upstream(jobs: Sequence[PlannedJob], named: set[str]) -> list[PlannedJob]:
    wanted = set(named)
    for job in reversed(jobs):
        if job.key in wanted:
            wanted.update(job.parents)
    return [job for job in jobs if job.key in wanted]


def _latest(store: Reader, jobs: Sequence[PlannedJob]) -> dict[str, Record]:
    """Return the newest job of each key. An older one that was retried counts from its restart.

    One that ended without an attempt has left the output of the one before it as it was.
    """
    found = {}
    order = "ended_at IS NULL, ended_at IS NULL OR attempt > 0, coalesce(ended_at, 0), id"
    for job in jobs:
        if rows := store.select(order, "key = ?", job.key):
            found[job.key] = max(rows)[-1]
    return {str(record.spec.key): record for record in store.records(in_ids(found.values()))}


def _has_output(job: PlannedJob) -> bool:
    if job.draft.backend is not None and os.path.isdir(job.output):
        return any(not name.startswith(".") for name in os.listdir(job.output))
    return os.path.exists(job.output)  # a command may rightly have left its folder empty
