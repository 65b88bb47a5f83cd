"""Checks trials, which have no values yet, and makes those of a search on the command line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import build, parse_values
from gpudeck.common.ranges import from_flag
from gpudeck.engine.jobs.commands import default_name
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.jobs.substitution import fill, fill_all
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.search.filling import FILLED_OPTIONS, Filler
from gpudeck.engine.search.settings import NUMBER, Search, SearchOptions, require_optuna
from gpudeck.engine.search.space import dimensions
from gpudeck.engine.search.written_space import read_dimension
from gpudeck.engine.submission.outputs import UnusedOutputs
from gpudeck.engine.submission.sweeps import needs_output, require_within

Once = Callable[[object, Callable[[], Any]], Any]  # does some work once for each key


def check_undrawn(draft: Draft, check: Callable[[Draft], Spec], once: Once) -> Spec:
    """Check a trial with examples of its values, and return its spec with the values left open.

    The first trial to be checked meets every choice, and both ends of every range.
    """
    trial = draft.experiment.trial
    assert trial
    once("optuna", require_optuna)
    for key, value in draft.options.items():
        for name in trial.space if key not in FILLED_OPTIONS else ():
            if f"${{{name}}}" in str(value):
                raise too_early(name, key)
    examples = {name: each.examples() for name, each in dimensions(trial.space).items()}

    def checked(index: int) -> Spec:
        values = {name: each[index % len(each)] for name, each in examples.items()}
        return check(Filler(draft.experiment, values).draft(draft))

    others = range(1, max(map(len, examples.values())))
    spec = checked(0)
    once((trial.search, draft.sweep), lambda: list(map(checked, others)))
    given = parse_values(JobOptions, {key: draft.options.get(key) for key in FILLED_OPTIONS})
    command = (*spec.command[:-1], draft.command) if spec.shell else tuple(draft.command or ())
    return spec._replace(
        command=tuple(map(str, command)),
        options=spec.options.replace(
            env=given.get("env", ()), resume_args=given.get("resume_args")
        ),
        backend=draft.backend,
        params=draft.params,
        experiment=draft.experiment,
    )


def too_early(name: str, option: str) -> UserError:
    """Return the error for a searched value in an option that is settled when a job is queued."""
    fix = f"Use ${{{NUMBER}}}, its number" if option in ("name", "output") else "Use a sweep"
    return UserError(
        f"A trial's {option} is settled before its ${{{name}}} is chosen. {fix}.", key=option
    )


def expand_search(
    draft: Draft,
    space: Mapping[str, Any],
    given: Mapping[str, Any],
    limit: int,
    warn: Callable[[str], None],
    unused: UnusedOutputs,
) -> list[Draft]:
    """Return a draft for each trial of a search from the command line or the API."""
    if draft.script:
        raise UserError("A search cannot run a batch script. Give `run` the script's command.")
    search = _read_search(draft, space, given)
    require_within(limit, search.trials, "The search has {} trials")
    for warning in search.warnings():
        warn(warning)
    shell = isinstance(draft.command, str)
    words = [draft.command] if isinstance(draft.command, str) else list(draft.command or ())
    written = draft.options.get("name") or (default_name(words, shell) if words else draft.kind)
    sweep = re.sub(r"\W*\$\{\w+\}", "", written) or "search"
    select = parse_values(JobOptions, {"select": draft.options.get("select")}).get("select")
    identity, drafts = os.urandom(12).hex(), []
    output = draft.options.get("output")
    if output is None and needs_output(words, shell):
        output = "runs"
    for number in range(1, search.trials + 1):
        own: dict[str, Any] = {NUMBER: number}
        options = fill_all(dict(draft.options), own.get, unescape=False)
        if options.get("name") == draft.options.get("name"):
            options["name"] = f"{written}-{number}"
        name = str(options["name"])
        if output and options.get("output") == draft.options.get("output"):  # trials share none
            options["output"] = unused.beside(
                f"{output}/{name}", name, str(options.get("cwd") or ".")
            )
        own["output"] = options.get("output")
        filled = [fill(str(word), own.get, shell=shell) for word in words]
        drafts.append(
            draft._replace(
                command=filled[0] if shell else filled or None,
                backend=draft.backend and fill_all(dict(draft.backend), own.get),
                options=options,
                sweep=sweep,
                experiment=draft.experiment._replace(trial=search.trial(identity, number, select)),
            )
        )
    return drafts


def _read_search(draft: Draft, space: Mapping[str, Any], given: Mapping[str, Any]) -> Search:
    options = build(SearchOptions, given)
    if options.trials is None:
        raise UserError("Say how many trials the search has, like --trials 40.", key="trials")
    if options.score or draft.kind in ("merge", "export"):
        raise UserError(
            "The score must come from a job that follows each trial, such as an eval. "
            "Write both in an experiment file, with `search` under the first.",
            key="search",
        )
    if not space:
        raise UserError("The search has no parameter.", key="search")
    found = {}
    for name, written in space.items():
        if f"${{{name}}}" not in repr((draft.command, draft.backend, draft.options)):
            raise UserError(
                f"The search sets '{name}', but nothing uses ${{{name}}}. "
                f"Put it in single quotes, or your shell replaces it first: '${{{name}}}'.",
                key="search",
            )
        try:
            found[name] = read_dimension(
                name, from_flag(written) if isinstance(written, str) else written
            )
        except ValueError as error:
            raise UserError(f"--search {name}: {sentence(error)}", key="search") from None
    return Search(options, found)


def sentence(error: ValueError) -> str:
    return str(error) if str(error).endswith((".", "?")) else f"{error}."


def with_pruning(drafts: Sequence[Draft]) -> list[Draft]:
    """Return the points of a sweep or a search, with those that trail to be stopped early."""
    if not all(draft.sweep for draft in drafts):
        raise UserError("--prune compares the runs of a sweep or a search, and there is none.")
    pool = os.urandom(12).hex()
    return [d._replace(experiment=d.experiment._replace(prune={}, pool=pool)) for d in drafts]
