"""Checks an experiment file's keys and structure. Values are checked once they are filled in."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gpudeck.backends.protocol.backend import KINDS, options_class
from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import spellings
from gpudeck.common.scalars import parsed_value
from gpudeck.common.words import as_word
from gpudeck.engine.experiments.discovery import folder_of
from gpudeck.engine.experiments.plan import nested_entries
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.submission.sweeps import Point, grid

TOP_KEYS = ("group", "output", "vars", "defaults", "jobs")
COMMANDS = ("run", "script")
ACTIONS = (*COMMANDS, *KINDS)
OWN_NAMES = ("output", "gpus")  # `${output}` and `${gpus}`
NOT_DEFAULTS = ("name", "output")
JOB_NAME = r"\w[\w.+=@-]*"
_OPTIONS = spellings(JobOptions)


class JobDefinition(NamedTuple):
    """Holds one entry of a file's `jobs`, before its sweep is expanded."""

    name: str
    line: int
    kind: str
    written: Section
    options: Section  # by their own names, with the defaults
    sweep: Section | list[Section] | None  # lists of values by name, or explicit points
    prune: Any

    @property
    def action(self) -> Any:
        """The command, or the backend's options, as written."""
        return self.written[self.kind]

    @property
    def size(self) -> int:
        """The number of jobs that the entry makes."""
        if isinstance(self.sweep, Section):
            return math.prod(map(len, self.sweep.values()))
        return len(self.sweep) if self.sweep else 1

    @property
    def points_length(self) -> int:
        """The length of all the points' values as text, counted without making the points."""
        if not isinstance(self.sweep, Section):
            return len(as_word(self.sweep))
        return sum(len(as_word(axis)) * (self.size // len(axis)) for axis in self.sweep.values())

    def points(self) -> list[Point]:
        """List the sweep's points. With no sweep, there is one empty point."""
        if isinstance(self.sweep, Section):
            return grid(self.sweep, self.size)
        return [*self.sweep] if self.sweep else [{}]

    def locate(self, error: UserError) -> UserError:
        """Return the error with the file, the line and the job's name in front."""
        place = f"{self.written.path}:{self._line_of(error.key)}"
        return UserError(f"{place}: in '{self.name}': {error}", cause=error.cause)

    def _line_of(self, key: str | None) -> int:
        key = self.kind if key == "command" else (key or "").replace("-", "_")
        known = spellings(options_class(self.kind)) if self.kind in KINDS else {}
        for section, written, _ in nested_entries([self.written, self.options]):
            name = written.replace("-", "_")
            if known.get(name, name) == known.get(key, key):
                return section.lines.get(written, self.line)
        return self.line


class Experiment(NamedTuple):
    """Holds an experiment file whose keys have been checked."""

    top: Section
    variables: Section
    jobs: list[JobDefinition]

    @property
    def folder(self) -> str:
        return folder_of(self.top)

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each key of a sweep that nothing uses.

        Such a key may be meant to repeat a run, so it is no error.
        """
        for job in self.jobs:
            points = [job.sweep] if isinstance(job.sweep, Section) else job.sweep or []
            written = repr((job.written, job.options, self.variables))
            for key in dict.fromkeys(key for point in points for key in point):
                if f"${{{key}}}" not in written:
                    problem = f"The sweep sets '{key}', but nothing uses ${{{key}}}."
                    yield str(job.locate(UserError(problem, key="sweep")))


def read_experiment(top: Section) -> Experiment:
    """Check the keys of a parsed file, and return its variables and jobs."""
    expect_keys(top, (key for key in top if not key.startswith(("x-", "$"))), TOP_KEYS)
    variables, defaults, jobs = (mapping_under(top, key) for key in ("vars", "defaults", "jobs"))
    _refuse_own_names(variables)
    shared = _options(defaults, ())
    for key in NOT_DEFAULTS:
        if key in shared:
            raise shared.error(f"'{key}' cannot be a default: each job needs its own.", key)
    if not jobs:
        raise top.error("there are no jobs. List them by name under 'jobs'.", "jobs")
    return Experiment(top, variables, [_definition(jobs, name, shared) for name in jobs])


def mapping_under(parent: Section, key: str) -> Section:
    """Return the mapping under a key, or an empty one if there is none."""
    if (value := parsed_value(parent.get(key))) is None:
        return Section(parent.path, parent.lines.get(key, parent.line))
    if not isinstance(value, Section):
        raise parent.error(f"'{key}' must hold 'name: value' entries.", key)
    return value


def expect_keys(section: Section, keys: Iterable[str], known: Iterable[str]) -> None:
    """Raise for the first of these keys that is not known."""
    known = list(known)
    for key in keys:
        if key.replace("-", "_") not in known:
            raise section.error(f"unknown key '{key}'.{suggest(key, known)}", key)


def _definition(jobs: Section, name: str, defaults: Section) -> JobDefinition:
    if not re.fullmatch(JOB_NAME, name) or name == "env":
        fix = "Use letters, digits, '-', '_' and '.'" if name != "env" else "${env.X} has it"
        raise jobs.error(f"'{name}' cannot be a job's name. {fix}.", name)
    written = mapping_under(jobs, name)
    options = _options(written, (*ACTIONS, "sweep", "prune"))
    for key, value in defaults.items():
        if key not in options:
            options[key], options.lines[key] = value, defaults.lines[key]
        elif key == "env":
            options[key] = [*_assignments(value), *_assignments(options[key])]
    kinds = [key for key in written if key in ACTIONS]
    if len(kinds) != 1:
        has = f"has both {kinds[0]} and {kinds[1]}" if kinds else "does nothing"
        raise jobs.error(f"'{name}' {has}. Give it exactly one of {', '.join(ACTIONS)}.", name)
    if kinds == ["run"] and not isinstance(parsed_value(written["run"]), str | list | bool):
        raise written.error("'run' takes a shell string or a list of arguments.", "run")
    if kinds == ["script"] and not isinstance(parsed_value(written["script"]), str | list):
        raise written.error("'script' takes a batch script's path and arguments.", "script")
    if kinds[0] not in COMMANDS and not isinstance(written[kinds[0]], Section | str):
        raise written.error(f"'{kinds[0]}' must hold its options, as 'name: value'.", kinds[0])
    sweep, prune = _sweep(written)
    if prune and not sweep:
        raise written.error("'prune' compares the runs of a sweep, and there is none.", "prune")
    return JobDefinition(name, jobs.lines[name], kinds[0], written, options, sweep, prune)


def _options(written: Section, other_keys: tuple[str, ...]) -> Section:
    expect_keys(written, written, (*other_keys, *_OPTIONS))
    options = Section(written.path, written.line)
    for key, value in written.items():
        if name := _OPTIONS.get(key.replace("-", "_")):
            if name in options:
                raise written.error(f"'{key}' sets '{name}' a second time. Keep one.", key)
            options[name], options.lines[name] = value, written.lines[key]
    return options


def _assignments(env: Any) -> list[Any]:
    """Return `env` as a list, in which a mapping stands for its entries."""
    return env if isinstance(env, list) else [] if parsed_value(env) is None else [env]


def _sweep(job: Section) -> tuple[Section | list[Section] | None, Any]:
    written, prune = parsed_value(job.get("sweep")), job.get("prune")
    if written is None:
        return None, prune
    if isinstance(written, Section):
        axes = Section(written.path, written.line)
        axes.lines = written.lines
        for key, values in written.items():
            if key == "prune" and not isinstance(values, list):
                prune = values
            elif isinstance(values, list) and values:
                axes[key] = values
            else:
                raise written.error(f"sweep: '{key}' needs a list of values, like [1, 2].", key)
        if axes:
            _refuse_own_names(axes)
            return axes, prune
    elif (
        isinstance(written, list) and written and all(isinstance(p, Section) and p for p in written)
    ):
        for point in written:
            _refuse_own_names(point)
        return written, prune
    raise job.error(
        "'sweep' takes a grid, like {lr: [1e-5, 3e-5]}, or a list of points, like [{lr: 1e-5}].",
        "sweep",
    )


def _refuse_own_names(values: Section) -> None:
    for key in OWN_NAMES:
        if key in values:
            raise values.error(f"${{{key}}} is always the job's own. Choose another name.", key)
