"""Expands one job into one per point of a sweep."""

from __future__ import annotations

import itertools
import math
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.scalars import (
    parse_scalar,
    resolve_options,
    resolve_parameters,
    with_usual_exponents,
)
from gpudeck.common.secrets import Secrets
from gpudeck.common.words import as_word
from gpudeck.engine.jobs.commands import default_name
from gpudeck.engine.jobs.substitution import ABSENT, fill, fill_all, with_absent_flags
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.submission.outputs import UnusedOutputs
from gpudeck.engine.submission.text_budget import TextBudget, stored_size

Point = Mapping[str, Any]
LONGEST_NAME = 120


def require_within(limit: int, count: int, what: str) -> None:
    """Raise if there are more jobs than the limit. `what` has a `{}` for the count."""
    if count > limit:
        raise UserError(
            f"{what.format(f'{count:,}')}, and the limit is {limit:,}. "
            "Raise max_jobs in the settings if you mean it.",
            key="sweep",
        )


def grid(axes: Mapping[str, Sequence[Any]], limit: int) -> list[Point]:
    """List every combination of the axes' values, or raise if there are more than `limit`."""
    require_within(limit, math.prod(map(len, axes.values())), "The sweep has {} points")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def point_name(name: str, point: Point) -> str:
    """Name a point of a sweep like `sft-lr3e-06`, so that it can also name a folder.

    Values are as typed, except that negative exponents are spelled as Python does.
    """
    words = (
        re.sub(r"[^\w.+-]+", "_", k + _fit_for_a_name(k, v)).strip("_") for k, v in point.items()
    )
    whole = "-".join((name, *words)).encode()
    if len(whole) > LONGEST_NAME:
        whole = whole[: LONGEST_NAME - 9] + b"-%08x" % zlib.crc32(whole)
    return whole.decode(errors="ignore")


def _fit_for_a_name(key: str, value: Any) -> str:
    """Return a value as text for a job's name, or its checksum if it is a secret."""
    word = as_word(with_usual_exponents(value))
    return (
        f"{zlib.crc32(os.fsencode(word)):08x}" if Secrets(texts=[f"{key}={word}"]).values else word
    )


def expand_all(
    drafts: Sequence[Draft], axes: Mapping[str, Sequence[Any]], limit: int, unused: UnusedOutputs
) -> list[Draft]:
    """Return a draft for each point of the grid, for each of these drafts.

    They come from the command line or the API, where any other `${...}` belongs to the shell.
    """
    budget = TextBudget()
    points = [point for draft in drafts for point in _expand(draft, axes, limit, budget, unused)]
    outputs = [output for point in points if (output := point.options.get("output"))]
    if len(set(outputs)) < len(outputs):
        raise UserError("Points of the sweep would share an output. Put every key in its name.")
    return points


def _expand(
    draft: Draft,
    axes: Mapping[str, Sequence[Any]],
    limit: int,
    budget: TextBudget,
    unused: UnusedOutputs,
) -> list[Draft]:
    shell = isinstance(draft.command, str)
    words = [draft.command] if isinstance(draft.command, str) else list(draft.command or ())
    for key in axes:
        if f"${{{key}}}" not in repr((words, draft.backend, draft.options)):
            raise UserError(
                f"The sweep sets '{key}', but nothing uses ${{{key}}}. "
                f"Put it in single quotes, or your shell replaces it first: '${{{key}}}'.",
                key="sweep",
            )
    given = draft.options.get("name")
    name = given or (default_name(words, shell) if words else draft.kind)
    if not draft.options.get("output") and "output" not in axes and needs_output(words, shell):
        draft = draft._replace(options={**draft.options, "output": "runs"})
    given_values = {**draft.options, **(draft.backend or {})}
    whole = {
        key
        for key in axes
        if _is_only(given_values.get(key), key) and f"${{{key}}}" not in repr(words)
    }
    drafts = []
    for point in grid({key: with_absent_flags(axis) for key, axis in axes.items()}, limit):
        point = {key: _written_out(v) if key in whole else v for key, v in point.items()}
        typed = {
            key: parse_scalar(v) if isinstance(v, str) and v else v for key, v in point.items()
        }
        options = _filled(draft.options, point)
        own_name = given is not None and options["name"] != given
        options["name"] = options["name"] if own_name else point_name(name, typed)
        if (output := options.get("output")) and output == draft.options["output"]:
            own, cwd = str(options["name"]), str(options.get("cwd") or ".")
            options["output"] = unused.beside(_inside(output, own), own, cwd)  # points share none
        lookup = {"output": options.get("output"), **point}.get
        given_words = (word for word in words if shell or fill_all(word, lookup) is not ABSENT)
        filled = [fill(str(word), lookup, shell=shell) for word in given_words]
        backend = draft.backend and resolve_backend_options(
            draft.kind, _filled(draft.backend, typed)
        )
        drafts.append(
            draft._replace(
                command=filled[0] if shell else filled or None,
                backend=backend,
                options=options,
                sweep=re.sub(r"\W*\$\{\w+\}", "", name) or "sweep",
                params=resolve_parameters(typed),
            )
        )
        budget.add(stored_size(drafts[-1]))
    if len({d.options["name"] for d in drafts}) < len(drafts) and given in (None, drafts[0].sweep):
        raise UserError("The sweep has the same point twice.", key="sweep")
    return drafts


def _is_only(value: object, key: str) -> bool:
    """Say whether an option's whole value is this key's placeholder."""
    return value in (f"${{{key}}}", [f"${{{key}}}"])


def _written_out(value: Any) -> Any:
    """Read a value like `[0.3,0.7]` as a list, and one in quotes as the text inside them."""
    if not (isinstance(value, str) and value.startswith(("[", '"'))):
        return value
    from gpudeck.backends.protocol.documents import parse

    return parse(value, "the sweep", as_written=True)


def _filled(values: Mapping[str, Any], point: Point) -> dict[str, Any]:
    """Fill in options. One that is swept under its own name takes a list as a whole."""
    return {
        key: point[key]
        if isinstance(point.get(key), list) and _is_only(value, key)
        else fill_all(value, point.get)
        for key, value in values.items()
    }


def _inside(output: str, name: str) -> str:
    stem, suffix = os.path.splitext(output)
    return f"{stem}/{name}{suffix}" if suffix == ".gguf" else f"{output}/{name}"


def needs_output(words: Sequence[str], shell: bool) -> bool:
    """Say whether a command uses `${output}`, and not as a variable that its own shell sets."""
    text = " ".join(map(str, words))
    return "${output}" in text and not (shell and re.search(r"(^|[;&|(\n]|export)\s*output=", text))


def resolve_backend_options(kind: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a backend's options as JSON holds them: text as typed, and numbers as numbers."""
    from gpudeck.backends.protocol.backend import options_class

    return resolve_options(options_class(kind), values)
