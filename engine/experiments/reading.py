"""Reads the named files, whatever their formats, as one ordered list of jobs."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError, suggest
from gpudeck.engine.experiments import overrides
from gpudeck.engine.experiments.definitions import Experiment, read_experiment
from gpudeck.engine.experiments.discovery import Document, find_documents
from gpudeck.engine.experiments.expansion import expand, with_pools
from gpudeck.engine.experiments.exponents import plan_either_spelling
from gpudeck.engine.experiments.mergekit import merge_job
from gpudeck.engine.experiments.plan import PlannedJob, in_order
from gpudeck.engine.experiments.recipes import recipe_job
from gpudeck.engine.experiments.scripts import with_script_tasks
from gpudeck.engine.experiments.searches import with_identities
from gpudeck.engine.experiments.swift.files import read_experiments
from gpudeck.engine.experiments.swift.jobs import swift_jobs
from gpudeck.engine.experiments.wandb_files import take_wandbs_booleans, wandb_jobs
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.submission.sweeps import require_within
from gpudeck.engine.submission.text_budget import TextBudget

_SETTERS = {
    "gpudeck": overrides.set_in_experiment,
    "swift": overrides.set_in_swift,
    "mergekit": overrides.set_in_mergekit,
    "trl": overrides.set_in_recipe,
    "wandb": overrides.set_in_wandb,
}


def read_jobs(
    intake: Intake,
    paths: Sequence[str],
    values: Mapping[str, Any],
    save_dir: str | None,
    trials: int | None = None,
) -> list[PlannedJob]:
    """Plan the jobs of these files and folders, in order. `values` are those of `--set`."""
    documents = find_documents(paths, intake.warn)
    for document in documents:
        if document.format == "wandb":
            take_wandbs_booleans(document.top)
    for key, value in values.items():
        _set(documents, key, value)
    if trials is not None:
        _set_trials(documents, trials)
    ours = [read_experiment(d.top) for d in documents if d.format == "gpudeck"]
    _refuse_too_many(ours, intake.settings.max_jobs)
    for experiment in ours:
        for warning in experiment.warnings():
            intake.warn(warning)
    environment, gpus = intake.submitter.environment, partial(_gpus_given, intake)
    jobs: list[PlannedJob] = []
    budget = TextBudget()
    for experiment in ours:
        planned = plan_either_spelling(
            experiment,
            lambda spelled, budget: expand(spelled, environment, gpus, budget),
            budget,
            partial(_any_in_deck, intake),
        )
        jobs += with_script_tasks(list(with_pools(planned)), intake)

    used = {path for job in jobs if (path := _config_of(job))}
    for document in documents:
        in_use = document.searched and os.path.realpath(document.top.path) in used
        if document.format == "mergekit" and not in_use:
            jobs.append(merge_job(document.top, {key.partition(".")[0] for key in values}))
        elif document.format == "trl":
            jobs.append(recipe_job(document.top, {key.partition(".")[0] for key in values}))
        elif document.format == "wandb":
            jobs += with_pools(wandb_jobs(document.top, intake, trials))

    tops: list[Section] = [d.top for d in documents if d.format == "swift"]
    if tops:
        experiments = read_experiments(tops, intake.warn)
        jobs += swift_jobs(experiments, intake, save_dir, gpus, budget)
    elif save_dir is not None:
        raise UserError("--save-dir is for ms-swift files. Others write under their `output`.")
    _check_outputs(jobs)
    return in_order(list(with_identities(jobs)))


def _set(documents: Sequence[Document], key: str, value: Any) -> None:
    applied = [_SETTERS[document.format](document.top, key, value) for document in documents]
    if not any(applied):
        names = dict.fromkeys(n for d in documents for n in overrides.settable_names(d.top))
        raise UserError(
            f"--set: nothing is named '{key}'.{suggest(key, names)} "
            "Give a var, a sweep's key, or a path like sft.train.max_steps."
        )


def _set_trials(documents: Sequence[Document], trials: int) -> None:
    applied = [d.format == "wandb" or overrides.set_trials(d.top, trials) for d in documents]
    if not any(applied):
        raise UserError("--trials is for a wandb sweep, or an experiment file with a search.")


def _refuse_too_many(experiments: Sequence[Experiment], limit: int) -> None:
    """Raise if the files make too many jobs or too much text, before any sweep is expanded."""
    definitions = [definition for experiment in experiments for definition in experiment.jobs]
    try:
        require_within(limit, sum(job.size for job in definitions), "That makes {} jobs in all")
    except UserError as error:
        raise max(definitions, key=lambda job: job.size).locate(error) from None
    budget = TextBudget()
    for job in definitions:
        try:
            budget.add(job.points_length)
        except UserError as error:
            raise job.locate(error) from None


def _any_in_deck(intake: Intake, keys: Collection[str]) -> bool:
    return intake.store.read(lambda store: any(store.select("id", "key = ?", key) for key in keys))


def _gpus_given(intake: Intake, options: Mapping[str, Any]) -> int:
    """Return how many GPUs a command with these options would get."""
    if isinstance(asked := options.get("gpus"), int):
        return asked
    return intake.check([Draft(["/bin/sh"], options)])[0].options.gpus or 0


def _config_of(job: PlannedJob) -> str | None:
    config = (job.draft.backend or {}).get("config")
    return os.path.realpath(os.path.join(job.cwd, config)) if isinstance(config, str) else None


def _check_outputs(jobs: Sequence[PlannedJob]) -> None:
    """Raise if two jobs are the same one, or if a backend job shares its output.

    Commands may share a folder, but a backend replaces what is in its own.
    """
    keys: set[str] = set()
    writers: dict[str, PlannedJob] = {}
    for job in jobs:
        other = writers.setdefault(job.output, job)
        exclusive = job.draft.backend is not None or other.draft.backend is not None
        if job.key in keys or (other is not job and exclusive):
            raise job.error(
                f"Another job, '{other.name}', also writes to {job.output}. "
                "Give one of them another name, group or output.",
                "output",
            )
        keys.add(job.key)
