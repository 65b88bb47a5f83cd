"""Averages a report's runs over their seeds."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpudeck.common.strict_json import read_number
from gpudeck.common.units import plural
from gpudeck.common.words import as_word
from gpudeck.engine.model.report import Column, Row
from gpudeck.engine.model.run import Best
from gpudeck.engine.model.seed_report import BestSpread, LeftOut, SeedRow, Spread
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.readers.metrics.best import Select
from gpudeck.engine.reports.columns import seed_columns
from gpudeck.engine.reports.comparison import rank_keys
from gpudeck.engine.reports.run_facts import RunFacts, SeenRuns
from gpudeck.engine.reports.seed_settings import Setting, settings_of

_MOST_SEEDS_NAMED, _MOST_NOTES = 4, 2


class SeedReport(list[SeedRow]):
    """A list of rows, one for each setting, the best first."""

    def columns(self, *, brief: bool, metrics: Sequence[str] = ()) -> list[Column]:
        """Return all the columns, or with `brief` those that tell the settings apart."""
        return seed_columns(self, brief=brief, metrics=metrics)


def over_seeds(rows: Sequence[Row], facts: SeenRuns, select: Select | None) -> SeedReport:
    """Make one row of the runs that differ in their seed alone, and rank these by their means."""
    facts.require_seeds()
    averaged = [_average(each, facts) for each in settings_of(list(rows), facts)]
    ranks = rank_keys([stand_in for _, stand_in in averaged], select)

    def rank(index: int) -> Any:
        count, (*like, cost) = averaged[index][0].n, ranks(index)
        return not count, like or [cost], count < 2, cost  # a lone seed may be luck

    return SeedReport(averaged[index][0] for index in sorted(range(len(averaged)), key=rank))


def _average(setting: Setting, facts: SeenRuns) -> tuple[SeedRow, Row]:
    """Return a setting's row, and a run that has its means and can be ranked in its place."""
    runs, left_out = _counted(setting.runs, facts)
    first = (runs or setting.runs)[0]
    row = SeedRow(
        name=_shared_name(runs or setting.runs, facts),
        group=first.group if all(run.group == first.group for run in runs) else None,
        kind=first.kind,
        params=setting.params,
        n=len(runs),
        seeds=[facts[run.ref].seed for run in runs],
        jobs=[run.ref for run in runs],
        best=_best(run.best for run in runs if run.best),
        metrics=_spreads(run.metrics for run in runs),
        scores=_spreads(_scores_by_common_names(run, facts[run.ref]) for run in runs),
        time=spread([run.time or 0 for run in runs]).mean if runs else None,
        gpu_hours=sum(run.gpu_hours or 0 for run in runs) if runs else None,
        code=first.code if runs else None,
        stale=next((run.stale for run in runs if run.stale), None),
        left_out=left_out,
        note=_note(runs, left_out, facts.over or "seed"),
    )
    return row, first._replace(
        best=row.best and Best(row.best.metric, row.best.mean, mode=row.best.mode),
        metrics={name: each.mean for name, each in row.metrics.items()},
        scores={name: each.mean for name, each in row.scores.items()},
    )


def _counted(runs: Sequence[Row], facts: SeenRuns) -> tuple[list[Row], list[LeftOut]]:
    """Choose the runs that count: finished, of the newest code, and the newest of each seed."""
    newest_first = sorted(runs, key=lambda run: (facts[run.ref].started_at, run.id), reverse=True)
    finished = [run for run in newest_first if _outcome(run) == "done"]
    seeded = [run for run in finished if facts[run.ref].seed_name] or finished
    model = next((run for run in seeded if not run.stale), seeded[0] if seeded else None)
    kept: dict[str, Row] = {}
    left_out = []
    for run in newest_first:
        seed = facts[run.ref].seed
        if (reason := _outcome(run)) == "done" and model:
            if facts[model.ref].seed_name and not facts[run.ref].seed_name:
                reason = f"no {facts.over}"
            elif run.code != model.code:
                reason = "other code"
            elif run.stale != model.stale:
                reason = "stale"
            elif kept.setdefault(as_word(seed), run) is run:
                continue
            else:
                reason = "repeated"
        left_out.append(LeftOut(run.ref, seed, reason))
    return (
        sorted(kept.values(), key=lambda run: _in_order(facts[run.ref].seed)),
        sorted(left_out, key=lambda each: _in_order(each.seed)),
    )


def _outcome(run: Row) -> str:
    return outcome_of("done", run.note) if run.state == "done" else run.state


def _in_order(seed: Any) -> tuple[float, str]:
    return read_number(seed) or 0, as_word(seed)


def spread(values: Sequence[float]) -> Spread:
    """Return the mean and the sample deviation. A value that is not finite spoils both."""
    count = len(values)
    mean = sum(values) / count
    if count < 2:
        return Spread(mean, None, count)
    if all(value == values[0] for value in values):
        return Spread(values[0], 0.0, count)  # a sum may round
    return Spread(mean, math.hypot(*(v - mean for v in values)) / math.sqrt(count - 1), count)


def _spreads(runs: Iterable[Mapping[str, float]]) -> dict[str, Spread]:
    values = defaultdict[str, list[float]](list)
    for run in runs:
        for name, value in run.items():
            if (number := read_number(value)) is not None:
                values[name].append(number)
    return {name: spread(each) for name, each in values.items()}


def _best(bests: Iterable[Best]) -> BestSpread | None:
    """Average the best values, of those runs that go by the most common metric."""
    values = defaultdict[tuple[str | None, str | None], list[float]](list)
    for best in bests:
        values[best.metric, best.mode].append(best.value)
    if not values:
        return None
    metric, mode = max(values, key=lambda each: len(values[each]))
    return BestSpread(metric, *spread(values[metric, mode]), mode)


def _scores_by_common_names(run: Row, facts: RunFacts) -> dict[str, float]:
    """Name scores alike for all seeds: `hard-seed1/accuracy` becomes `hard/accuracy`."""
    names = {}
    for name in run.scores:
        label, slash, metric = name.partition("/")
        if slash and label in run.evaluated_by:
            point = run.name.removeprefix(facts.sweep) if facts.sweep else ""
            label = _without_seed(label.removesuffix(point), facts)
        names[name] = f"{label}{slash}{metric}"
    counts = Counter(names.values())
    return {new if counts[new] == 1 else old: run.scores[old] for old, new in names.items()}


def _without_seed(name: str, facts: RunFacts) -> str:
    if facts.seed_name is None:
        return name
    part = f"{re.escape(facts.seed_name)}[-_=]?{re.escape(as_word(facts.seed))}"
    return re.sub(rf"(^|[-_.]){part}(?![^\W_])", "", name).lstrip("-_.") or name


def _shared_name(runs: Sequence[Row], facts: SeenRuns) -> str:
    names = list(dict.fromkeys(_without_seed(run.name, facts[run.ref]) for run in runs))
    stems = {re.sub(r"([-_.](seed|s)?)?\d+$", "", name) for name in names}  # as of run-1 and run-2
    return (len(names) > 1 and len(stems) == 1 and stems.pop()) or names[0]


def _note(runs: Sequence[Row], left_out: Sequence[LeftOut], over: str) -> str | None:
    """Say what the runs that count have noted, and which runs were left out."""
    by_reason = defaultdict[str, list[str]](list)
    for each in left_out:
        by_reason[each.reason].append(f"#{each.job}" if each.seed is None else as_word(each.seed))

    def listed(reason: str, seeds: list[str]) -> str:
        if len(seeds) > _MOST_SEEDS_NAMED:
            return f"{len(seeds)} runs ({reason})"
        return f"{'' if seeds[0].startswith('#') else f'{over} '}{', '.join(seeds)} ({reason})"

    notes = list(dict.fromkeys(run.note for run in runs if run.note))
    if more := len(notes[_MOST_NOTES:]):
        notes[_MOST_NOTES:] = [plural(more, "more note")]
    if by_reason:
        notes.append("left out: " + ", ".join(listed(*each) for each in by_reason.items()))
    return "; ".join(notes) or None
