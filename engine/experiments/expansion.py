"""Turns an experiment file into jobs: one for each point of a sweep, with its names filled in."""

from __future__ import annotations

import os
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

from gpudeck.backends.protocol.backend import options_class
from gpudeck.common import options as o
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.scalars import (
    parsed_value,
    resolve_options,
    resolve_parameters,
    resolve_scalars,
)
from gpudeck.common.words import as_word, split
from gpudeck.engine.experiments.definitions import OWN_NAMES, Experiment
from gpudeck.engine.experiments.discovery import stem_of
from gpudeck.engine.experiments.fingerprints import fingerprint
from gpudeck.engine.experiments.job_definition import JobDefinition
from gpudeck.engine.experiments.plan import (
    PlannedDependency,
    PlannedJob,
    default_output,
    digest,
    folder_name,
    job_key,
    nested_entries,
)
from gpudeck.engine.experiments.prune_rule import PruneRule
from gpudeck.engine.experiments.scope import Scope, UnknownName
from gpudeck.engine.jobs.substitution import fill, fill_all, fill_words
from gpudeck.engine.model.batch_script import BatchScript
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.experiment import ExperimentFacts
from gpudeck.engine.model.options import JobOptions, label
from gpudeck.engine.model.trial import Trial
from gpudeck.engine.search.settings import NUMBER
from gpudeck.engine.submission.intake import absolute
from gpudeck.engine.submission.sweeps import Point, point_name, resolve_backend_options
from gpudeck.engine.submission.text_budget import TextBudget, stored_size
from gpudeck.engine.submission.trials import too_early

GpuCount = Callable[[Mapping[str, Any]], int]  # from a job's options
_OUTPUT_KEYS = ("output", "output_dir", "output-dir")
_ID_SIZE = 6  # what a job stores for each that it waits for
_AFTER: dict[str, Literal["done", "ended"]] = {"after": "done", "after_any": "ended"}


def expand(
    experiment: Experiment, environment: Mapping[str, str], gpus: GpuCount, budget: TextBudget
) -> list[PlannedJob]:
    """Return the file's jobs in the order written, with one for each point of a sweep."""
    try:
        file = _File(experiment, environment, gpus, budget)
        return [job.plan() for definition in experiment.jobs for job in file.named[definition.name]]
    except RecursionError:
        raise experiment.top.error("its ${names} lead through too many others.") from None


def with_pools(jobs: Sequence[PlannedJob]) -> Iterator[PlannedJob]:
    """Give the runs of each pruned sweep a shared id, so that only they are compared."""
    for _, family in groupby(jobs, lambda job: job.family):
        points = list(family)
        if points[0].draft.experiment.prune is None:
            yield from points
            continue
        pool = digest([(job.key, job.fingerprint) for job in points])
        for job in points:
            facts = job.draft.experiment._replace(pool=pool)
            yield job._replace(draft=job.draft._replace(experiment=facts))


class _File:
    """Holds what the jobs of one file share, and finds each by its name."""

    def __init__(
        self,
        experiment: Experiment,
        environment: Mapping[str, str],
        gpus: GpuCount,
        budget: TextBudget,
    ) -> None:
        self.environment, self.gpus, self.budget = environment, gpus, budget
        self.variables, self.folder = experiment.variables, experiment.folder
        self.path = os.path.realpath(experiment.top.path)
        self.group = self._top_level(experiment, "group", stem_of(experiment.top), label)
        self.root = absolute(self._top_level(experiment, "output", "runs", o.text), self.folder)
        self.named = {
            d.name: [_Job(self, d, {}, number + 1) for number in range(d.size)]
            if d.search
            else [_Job(self, d, point) for point in d.points()]
            for d in experiment.jobs
        }
        for job in [job for jobs in self.named.values() for job in jobs]:
            with job.located():
                if self.named.setdefault(job.name, [job]) != [job]:
                    raise UserError(f"Two jobs would be named '{job.name}'.", key="sweep")

    def _top_level(self, experiment: Experiment, key: str, default: str, parse: o.Parser) -> str:
        written = experiment.top.get(key)
        try:
            scope = Scope(self.variables, self.environment)
            return str(
                parse(default if parsed_value(written) is None else fill_all(written, scope))
            )
        except (UserError, ValueError) as error:
            raise experiment.top.error(f"{key}: {str(error).rstrip('.')}.", key) from None


class _Job:
    """Works out one job's name, output and draft, which may refer to other jobs."""

    def __init__(
        self, file: _File, definition: JobDefinition, point: Point, trial: int = 0
    ) -> None:
        self.file, self.definition, self.point = file, definition, point
        self.trial = trial  # its number in a search, or 0
        self.searched = definition.search.space if definition.search else {}
        variables = (
            {k: v for k, v in file.variables.items() if k not in self.searched}
            if trial
            else file.variables
        )
        self.values = ChainMap({NUMBER: trial} if trial else dict(point), variables)
        self._links: dict[PlannedDependency, None] = {}
        self._finding_output = False
        self._counted = 0

    @cached_property
    def name(self) -> str:
        written = self.definition.options.get("name")
        name = self._plain("name", self.definition.name)
        if "${" in str(written):
            return name
        return f"{name}-{self.trial}" if self.trial else point_name(name, self.point)

    @cached_property
    def group(self) -> str:
        return self._plain("group", self.file.group)

    @cached_property
    def output(self) -> str:
        action = self.definition.action if isinstance(self.definition.action, dict) else {}
        given = [*map(action.get, _OUTPUT_KEYS), self.definition.options.get("output")]
        if (
            written := next((path for path in given if parsed_value(path) is not None), None)
        ) is None:
            return default_output(self.file.root, self.group, self.name)
        with self.located():
            if self._finding_output:
                raise UserError("Its output is defined by itself, in a cycle.", key="output")
            self._finding_output = True
            scope = self._scope()
            if (path := _parsed("output", fill_all(written, scope))) is None:
                raise UserError("Its output is empty. Give it a path.", key="output")
            self._count(len(path))  # a job that waits for a sweep asks for all its outputs at once
            if any(link.placeholder for link in self._links):
                raise UserError("An output must be known now, and `best` is not.", key="output")
        path = absolute(path, self.file.folder)
        if early := sorted(scope.used & set(self.searched)):
            raise self.definition.locate(too_early(early[0], "output"))
        own = {NUMBER} if self.trial else set(self.point)
        if own and not scope.used & own:  # points must not share one
            stem, suffix = os.path.splitext(path)
            name = folder_name(self.name)
            return f"{stem}/{name}{suffix}" if suffix == ".gguf" else f"{path}/{name}"
        return path

    @cached_property
    def key(self) -> str:
        return job_key(self.output, self.name)

    @cached_property
    def meant(self) -> dict[str, Any]:
        """The point's values as parsed."""
        return {key: resolve_parameters(value) for key, value in self.point.items()}

    @cached_property
    def typed(self) -> dict[str, str]:
        """The point's values as text."""
        return {key: as_word(value) for key, value in self.point.items()}

    def plan(self) -> PlannedJob:
        definition, key = self.definition, self.key
        with self.located():
            scope = self._scope()
            draft = self._draft(scope)
            options = dict(draft.options)
            for option, mode in _AFTER.items():
                options[option] = self._wait_for(options.get(option), option, mode)
            if "gpus" in scope.used:
                options["gpus"] = parsed_value(scope("gpus"))
            # Neither of these makes it another job.
            neutral = {"gpus": "${gpus}", "python": "${python}"}
            same = self._draft(self._scope(neutral)) if scope.used & set(neutral) else draft
            draft = draft._replace(
                options=options,
                folder=self.file.folder,
                sweep=definition.name if self.point or self.trial else None,
                params=resolve_parameters(fill_all(dict(self.point), scope)),
                experiment=ExperimentFacts(
                    prune=self._pruning(scope),
                    file=self.file.path if self.point or self.trial else None,
                    trial=self._trial(),
                ),
                locate=definition.locate,
            )
            links = tuple(self._links)
            self._count(stored_size(draft) + _ID_SIZE * sum(len(link.keys) for link in links))
            stamp = fingerprint(same, self.file.folder, links)
        return PlannedJob(key, draft, stamp, links, definition.name)

    def _trial(self) -> Trial | None:
        definition = self.definition
        if not definition.search:
            return None
        leader = definition.follows or definition.name
        scorers = (self.file.named[name][0] for name in (definition.judge or leader, leader))
        select = next(filter(None, (job._plain("select", "") for job in scorers)), None)
        trial = definition.search.trial(f"{self.file.path}:{leader}", self.trial, select)
        return trial._replace(judge=definition.judge, follower=bool(definition.follows))

    def _count(self, size: int) -> None:
        """Charge the text budget for this job, which has come to `size` bytes in all."""
        self.file.budget.add(size - self._counted)
        self._counted = size

    def _draft(self, scope: Scope) -> Draft:
        kind, action = self.definition.kind, self.definition.action
        own = {"name": self.name, "group": self.group, "output": self.output}
        options: dict[str, Any] = {}
        for key, value in self.definition.options.items():
            if key == "resume_args" and isinstance(value, str):
                options[key] = fill(value, self._scope({"checkpoint": None}), shell=True)
            elif key not in own:
                options[key] = fill_all(value, scope)
        if "env" in options:
            options["env"] = _variables(options["env"])
        if str(options.get("cwd")) == "~":  # the home folder, though YAML has it for null
            options["cwd"] = "~"
        options = resolve_options(JobOptions, options)
        options.update(own)
        if kind == "script":
            words = action if isinstance(action, list) else split(as_word(action), key="command")
            return Draft(fill_words(words, scope), options, script=BatchScript())
        if kind == "run":
            if isinstance(action, list):
                return Draft(fill_words(action, scope), options)
            return Draft(fill(as_word(action), scope, shell=True), options)
        if isinstance(action, str):
            action = {_positional(kind): action}
        backend = {key: value for key, value in action.items() if key not in _OUTPUT_KEYS}
        return Draft(None, options, kind, resolve_backend_options(kind, fill_all(backend, scope)))

    def _plain(self, key: str, default: str) -> str:
        """Return an option that may use variables, but may not refer to other jobs."""
        written = fill_all(self.definition.options.get(key), self._plain_scope(key))
        return str(_parsed(key, written) or default)

    def _plain_scope(self, option: str) -> Scope:
        def other(name: str) -> object:
            raise too_early(name, option) if name in self.searched else KeyError(name)

        return Scope(self.values, self.file.environment, other)

    def _scope(self, fixed: Mapping[str, object] = {}) -> Scope:
        def other(name: str) -> object:
            return fixed[name] if name in fixed else self._other(name)

        def names() -> list[str]:
            jobs = [f"{name}.{field}" for name in self.file.named for field in ("output", "best")]
            return [*OWN_NAMES, *self.searched, *jobs]

        return Scope(self.values, self.file.environment, other, names)

    def _other(self, name: str) -> object:
        """Return the value of a name that is no variable, such as `gpus` or `sft.output`."""
        if name in self.searched:
            return None  # the search fills it in
        if name == "python":
            return sys.executable
        if name == "output":
            return self.output
        if name == "gpus":
            asked = {k: v for k, v in self.definition.options.items() if k.startswith("gpu")}
            asked["target"] = self.definition.options.get("target")
            asked = fill_all(asked, self._plain_scope("gpus"))
            return self.file.gpus(resolve_options(JobOptions, asked))
        job, _, field = name.rpartition(".")
        if field == "best" and job.isdecimal() and job not in self.file.named:
            return None  # a job of the deck, which the intake finds
        jobs = self.file.named[job]
        if field == "best":
            self._links[
                PlannedDependency("best", tuple(job.key for job in jobs), f"${{{name}}}")
            ] = None
            if (judge := jobs[0].definition.judge) not in (None, jobs[0].definition.name):
                judges = tuple(job.key for job in self.file.named[str(judge)])
                self._links[PlannedDependency("best", judges)] = None
            return None  # the job's supervisor fills it in
        if field != "output":
            raise KeyError(name)
        jobs = self._of_own_trial(jobs)
        if len(jobs) > 1:
            jobs = [other for other in jobs if other.meant.items() <= self.meant.items()] or jobs
        if len(jobs) > 1:  # 3.1 and 3.10 mean the same, and are two points
            jobs = [other for other in jobs if other.typed.items() <= self.typed.items()] or jobs
        if len(jobs) > 1:
            raise UnknownName(
                name,
                f"'{job}' is a sweep, with an output for each point. Write ${{{job}.best}}, "
                f"or name one point, like ${{{jobs[0].name}.output}}.",
            )
        self._links[PlannedDependency("done", (jobs[0].key,))] = None
        return jobs[0].output

    def _of_own_trial(self, jobs: list[_Job]) -> list[_Job]:
        """Narrow the jobs of this job's own search to the one of its own trial."""
        same = self.trial and len(jobs) > 1 and jobs[0].definition.search is self.definition.search
        return [jobs[self.trial - 1]] if same else jobs

    def _wait_for(self, written: Any, option: str, mode: Literal["done", "ended"]) -> list[str]:
        """Note the jobs of this file that an option names, and return the ids of other jobs."""
        ids, named = [], self.file.named
        inherited = not {option, option.replace("_", "-")} & set(self.definition.written)
        for ref in o.parse_values(JobOptions, {option: written}).get(option, ()):
            names = [ref] if ref in named else [name for name in named if fnmatchcase(name, ref)]
            if not names and not ref.rpartition(":")[2].replace("_", "").isdecimal():
                raise UserError(
                    f"{option}: there is no job '{ref}'.{suggest(ref, named)}", key=option
                )
            ids += [] if names else [ref]
            jobs = dict.fromkeys(job for name in names for job in self._of_own_trial(named[name]))
            if inherited or ref not in named:
                jobs = {job: None for job in jobs if job.definition is not self.definition}
            for definition in {id(job.definition): job.definition for job in jobs}.values():
                keys = tuple(job.key for job in jobs if job.definition is definition)
                # Pruned points are never done, and a search expects some trials to fail.
                lenient = mode == "done" and (definition.prune or definition.search)
                self._links[PlannedDependency("best" if lenient else mode, keys)] = None
        return ids

    def _pruning(self, scope: Scope) -> dict[str, Any] | None:
        written = resolve_scalars(fill_all(self.definition.prune, scope))
        if written in (None, False):
            return None
        if not (isinstance(written, dict) or written in (True, "median")):
            raise UserError("prune: write true, or options like {warmup: 100}.", key="prune")
        return o.parse_values(PruneRule, written if isinstance(written, dict) else {})

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the file and line to any `UserError` that is raised inside."""
        try:
            yield
        except UnknownName as error:
            places = [self.definition.written, self.definition.options, self.file.variables]
            for section, key, value in nested_entries(places):
                words = value if isinstance(value, list) else [value]
                if any(isinstance(word, str) and error.placeholder in word for word in words):
                    raise section.error(f"in '{self.definition.name}': {error}", key) from None
            raise self.definition.locate(error) from None
        except UserError as error:
            placed = str(error).startswith(f"{self.definition.written.path}:")
            raise error if placed else self.definition.locate(error) from None


def _parsed(key: str, value: Any) -> Any:
    """Parse one job option, or return None if it has no value."""
    return o.parse_values(JobOptions, resolve_options(JobOptions, {key: value})).get(key)


def _variables(env: Any) -> list[str]:
    """List each NAME=VALUE of `env`, which is one of them, a mapping, or a list of either."""
    found: list[str] = []
    for item in env if isinstance(env, list) else [env]:
        if isinstance(item, dict):
            item = {name: "null" if value is None else value for name, value in item.items()}
        found += o.parse_values(JobOptions, {"env": parsed_value(item)}).get("env", ())
    return found


def _positional(kind: str) -> str:
    """Return the backend's option that a lone string sets, as on the command line."""
    for name, declaration in o.declared(options_class(kind)).items():
        if declaration.positional:
            return name
    raise UserError(f"'{kind}' must hold its options, as 'name: value'.", key=kind)
