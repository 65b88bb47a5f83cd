"""Reads the `search` of a job in an experiment file, and finds the jobs that follow its trials."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import build
from gpudeck.common.scalars import resolve_options
from gpudeck.engine.experiments.job_definition import JobDefinition
from gpudeck.engine.experiments.plan import PlannedJob, digest
from gpudeck.engine.experiments.scope import Scope
from gpudeck.engine.jobs.substitution import fill_all
from gpudeck.engine.search.settings import Search, SearchOptions
from gpudeck.engine.search.space import Dimension
from gpudeck.engine.search.written_space import read_dimension
from gpudeck.engine.submission.trials import sentence

_SILENT = ("merge", "export")  # kinds of job that report no score of their own


def read_search(job: Section, variables: Section) -> Search:
    """Check a job's `search`, whose values may use the file's variables."""
    written = job["search"]
    space = written.get("space") if isinstance(written, Section) else None
    if not (isinstance(space, Section) and space):
        raise job.error(
            "'search' takes trials and a space, like {trials: 40, space: {rank: [8, 16, 64]}}.",
            "search",
        )
    scope = Scope(variables, os.environ)
    try:
        given = fill_all({key: value for key, value in written.items() if key != "space"}, scope)
        options = build(SearchOptions, resolve_options(SearchOptions, given))
    except UserError as error:
        raise written.error(f"search: {error}", error.key) from None
    if options.trials is None:
        raise job.error("search: say how many trials it has, like 'trials: 40'.", "search")
    return Search(options, {name: dimension_in(space, name, scope) for name in space})


def dimension_in(space: Section, name: str, scope: Scope | None = None) -> Dimension:
    """Read one parameter of a file, or raise with its place."""
    try:
        return read_dimension(name, fill_all(space[name], scope) if scope else space[name])
    except (ValueError, UserError) as error:
        raise space.error(f"'{name}': {sentence(ValueError(error))}", name) from None


def with_followers(jobs: Sequence[JobDefinition]) -> list[JobDefinition]:
    """Give each job that uses a trial's output the trial's search, so that it runs for each."""
    found = {job.name: job for job in jobs}
    pending = [job for job in jobs if job.search]
    for parent in pending:
        leader = parent.follows or parent.name
        for job in list(found.values()):
            if job.sweep or f"${{{parent.name}.output}}" not in repr(job.written):
                continue
            if job.search is None:
                found[job.name] = job._replace(search=parent.search, follows=leader)
                pending.append(found[job.name])
            elif (job.follows or job.name) != leader:
                message = f"It cannot follow each trial of '{leader}', as it is in another search."
                raise job.locate(UserError(f"{message} Write ${{{parent.name}.best}}."))
    judges = {
        job.name: _judge(job, [each for each in found.values() if each.follows == job.name])
        for job in jobs
        if job.search
    }
    return [job._replace(judge=judges.get(job.follows or job.name)) for job in found.values()]


def _judge(job: JobDefinition, followers: Sequence[JobDefinition]) -> str | None:
    """Return the name of the follower that scores a search's trials, if one does."""
    assert job.search
    names, named = [each.name for each in followers], job.search.options.score
    if named == job.name or named in names:
        return None if named == job.name else named
    use = f"a job that uses ${{{job.name}.output}}"
    if named:
        raise job.locate(
            UserError(f"score: '{named}' is not {use}.{suggest(named, names)}", key="score")
        )
    if job.kind not in _SILENT and "select" in job.written:
        return None
    choosing = [each.name for each in followers if "select" in each.written]
    if job.kind in _SILENT:
        choosing = choosing or [each.name for each in followers if each.kind == "eval"] or names
        if not choosing:
            problem = f"A {job.kind} reports no score to search by. Add {use}, such as an eval."
            raise job.locate(UserError(problem, key="search"))
    if len(choosing) > 1:
        problem = f"Say which job scores its trials, like 'score: {choosing[0]}' under 'search'."
        raise job.locate(UserError(problem, key="search"))
    return next(iter(choosing), None)


def with_identities(jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
    """Name each search by the work of its first trial, so that only like informs like."""
    firsts: dict[str, Any] = {}
    for job in jobs:
        if (trial := job.draft.experiment.trial) and not trial.follower:
            firsts.setdefault(trial.search, digest(job.key, job.fingerprint))
    for job in jobs:
        if trial := job.draft.experiment.trial:
            facts = job.draft.experiment._replace(trial=trial._replace(search=firsts[trial.search]))
            job = job._replace(draft=job.draft._replace(experiment=facts))
        yield job
