"""Sorts runs into settings: those that differ in their seed alone, or in what follows from it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.strict_json import read_number
from gpudeck.common.words import as_word
from gpudeck.engine.model.report import Row
from gpudeck.engine.model.seeds import setting_of
from gpudeck.engine.reports.run_facts import RunFacts

COMMAND = "command"
_TOKEN = re.compile(r"([A-Za-z]+|\d+(?:\.\d+)?)")
_SEEDLIKE = re.compile("seed|random|rng", re.IGNORECASE)
# Where a run writes and what it calls itself change nothing in its result.
_ADDRESS = re.compile(
    r"(.*[._])?((out|output|save|log|logging|work|results?|run|sweep)[._]?(dir|folder|path)"
    r"|(run|exp|experiment|job|wandb)_?name|(master|main_process)_port)",
    re.IGNORECASE,
)
_MAY_BE_ADDRESS = re.compile(r"(.*[._])?(o|out|output|save|log|name|tag)", re.IGNORECASE)

_Shape = tuple[str, tuple[str, ...]]  # a parameter's name, and what stands between its tokens


class Setting(NamedTuple):
    """Holds the runs of one setting, and the parameters that tell it from the others."""

    params: dict[str, Any]
    runs: list[Row]


def settings_of(rows: Sequence[Row], facts: Mapping[str, RunFacts]) -> list[Setting]:
    """Group runs by all but their seed. With no seed in their facts, only equal runs share one."""
    places = _places_of_the_seed(rows, facts)
    every: dict[str, dict[str, Any]] = {row.ref: {} for row in rows}
    lesser = {COMMAND}  # shown only where nothing else tells two settings apart
    for row in rows:
        for name, value in _params(row, facts[row.ref]):
            parts = _TOKEN.split(as_word(value))
            if at := places.get((name, tuple(parts[::2]))):
                value = "".join("*" if index in at else part for index, part in enumerate(parts))
                lesser.add(name)
            every[row.ref][name] = value
    lesser.update(_mask_within_words(every, facts))
    found: dict[tuple[str, str], Setting] = {}
    for row in rows:
        params = every[row.ref]
        plain = {k: int(v) if type(v) is float and v.is_integer() else v for k, v in params.items()}
        found.setdefault((row.kind, setting_of(plain, None)), Setting(params, [])).runs.append(row)
    # A job with neither seed nor result, such as one that prepares data, lacks every parameter.
    trained, others = list[Setting](), list[Setting]()
    for each in found.values():
        tells = any(facts[run.ref].seed_name or run.metrics or run.scores for run in each.runs)
        (trained if tells else others).append(each)
    return [*_with_only_what_differs(trained, lesser), *(s._replace(params={}) for s in others)]


def _params(row: Row, run: RunFacts) -> Iterator[tuple[str, Any]]:
    for name, value in {COMMAND: run.command, **row.params}.items():
        if name != run.seed_name and (name in run.swept or not _ADDRESS.fullmatch(name)):
            yield name, value


def _places_of_the_seed(
    rows: Sequence[Row], facts: Mapping[str, RunFacts]
) -> dict[_Shape, set[int]]:
    """Find where values only repeat the seed, as in `--data-seed 3` or `--name fit-seed3`.

    A token does so if it is the seed in every run, over at least two seeds.
    """
    places: dict[_Shape, set[int]] = {}
    seeds = defaultdict[_Shape, set[str]](set)
    for row in rows:
        if (run := facts[row.ref]).seed_name is None:
            continue
        seed, number = as_word(run.seed), read_number(run.seed)
        for name, value in _params(row, run):
            parts = _TOKEN.split(text := as_word(value))
            shape = name, tuple(parts[::2])
            seeds[shape].add(seed)
            candidates = places.get(shape, range(1, len(parts), 2))
            places[shape] = {
                at
                for at in candidates
                if (parts[at] == seed or (parts[at].isdecimal() and float(parts[at]) == number))
                and _may_follow_the_seed(name, text, run)
            }
    return {shape: at for shape, at in places.items() if len(seeds[shape]) > 1}


def _mask_within_words(every: dict[str, dict[str, Any]], facts: Mapping[str, RunFacts]) -> set[str]:
    """Mask the seed where a sweep put it inside a word, as in `--port 2950${seed}`.

    Return the names of those parameters.
    """
    siblings = defaultdict[tuple[str | None, str], list[str]](list)
    for ref, params in every.items():
        if (run := facts[ref]).seed_name in run.swept:
            point = {name: params.get(name) for name in run.swept}
            siblings[run.sweep, setting_of(point, run.seed_name)].append(ref)
    masked = set()
    for refs in siblings.values():
        for name, first in every[refs[0]].items():
            if all(every[ref].get(name) == first for ref in refs):
                continue
            own = (_templates(as_word(every[r].get(name)), as_word(facts[r].seed)) for r in refs)
            if shared := set.intersection(*own):
                masked.add(name)
                for ref in refs:
                    every[ref][name] = min(shared)
    return masked


def _templates(text: str, seed: str) -> set[str]:
    """Return the texts with a `*` that give this one when the seed takes its place."""
    places = (found.start() for found in re.finditer(f"(?={re.escape(seed)})", text))
    return {text.replace(seed, "*"), *(f"{text[:at]}*{text[at + len(seed) :]}" for at in places)}


def _may_follow_the_seed(name: str, text: str, run: RunFacts) -> bool:
    """Rule out a coincidence, such as a run of 1 layer with seed 1 and one of 2 with seed 2."""
    if _SEEDLIKE.search(name) or _SEEDLIKE.search(text):
        return True
    if run.sweep and name not in run.swept and (run.swept or not text.isdecimal()):
        return True
    return not text.isdecimal() and bool(_MAY_BE_ADDRESS.fullmatch(name))


def _with_only_what_differs(settings: list[Setting], lesser: set[str]) -> list[Setting]:
    kinds = Counter(each.runs[0].kind for each in settings)
    alike = Counter(
        (each.runs[0].kind, name, repr(value))
        for each in settings
        for name, value in each.params.items()
    )

    def differing(each: Setting, hidden: set[str]) -> dict[str, Any]:
        kind = each.runs[0].kind
        return {
            name: value
            for name, value in each.params.items()
            if name not in hidden and alike[kind, name, repr(value)] < kinds[kind]
        }

    def count(hidden: set[str]) -> int:
        return len({(e.runs[0].kind, setting_of(differing(e, hidden), None)) for e in settings})

    hidden: set[str] = set()
    for name in sorted(lesser, key=lambda name: (name == COMMAND, name)):
        if count(hidden | {name}) == len(settings):
            hidden.add(name)
    return [each._replace(params=differing(each, hidden)) for each in settings]
