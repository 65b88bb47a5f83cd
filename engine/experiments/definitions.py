"""Checks an experiment file's keys and structure. Values are checked once they are filled in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gpudeck.backends.protocol.backend import KINDS
from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import spellings
from gpudeck.common.scalars import parsed_value
from gpudeck.engine.experiments.discovery import folder_of
from gpudeck.engine.experiments.job_definition import JobDefinition
from gpudeck.engine.experiments.searches import read_search, with_followers
from gpudeck.engine.model.options import JobOptions

TOP_KEYS = ("group", "output", "vars", "defaults", "jobs")
COMMANDS = ("run", "script")
ACTIONS = (*COMMANDS, *KINDS)
OWN_NAMES = ("output", "gpus")  # `${output}` and `${gpus}`
NOT_DEFAULTS = ("name", "output")
JOB_NAME = r"\w[\w.+=@-]*"
_OPTIONS = spellings(JobOptions)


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
            if job.search and not job.follows:
                family = [each for each in self.jobs if job.name in (each.name, each.follows)]
                written += repr([each.written for each in family])
                unused = (key for key in job.search.space if f"${{{key}}}" not in written)
                problems = [f"The search sets '{k}', but nothing uses ${{{k}}}." for k in unused]
                for problem in (*problems, *job.search.warnings()):
                    yield str(job.locate(UserError(problem, key="search")))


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
    found = with_followers([_definition(jobs, name, shared, variables) for name in jobs])
    for job in found:
        if job.prune and not (job.sweep or job.search):
            raise job.written.error(
                "'prune' compares the runs of a sweep, and there is none.", "prune"
            )
    return Experiment(top, variables, found)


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


def _definition(jobs: Section, name: str, defaults: Section, variables: Section) -> JobDefinition:
    if not re.fullmatch(JOB_NAME, name) or name == "env":
        fix = "Use letters, digits, '-', '_' and '.'" if name != "env" else "${env.X} has it"
        raise jobs.error(f"'{name}' cannot be a job's name. {fix}.", name)
    written = mapping_under(jobs, name)
    options = _options(written, (*ACTIONS, "sweep", "search", "prune"))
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
    search = None
    if parsed_value(written.get("search")) is not None:
        if sweep or kinds == ["script"]:
            other = "a sweep" if sweep else "a batch script, but may `run` its command"
            raise written.error(f"a job with a search cannot also be {other}.", "search")
        search = read_search(written, variables)
        _refuse_own_names(written["search"]["space"])
    return JobDefinition(name, jobs.lines[name], kinds[0], written, options, sweep, prune, search)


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
