"""Reads the lines of a plot: each run's history of a metric, or their mean over seeds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.mean_curve import mean_curve
from gpudeck.common.words import as_word
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.lookup.outside_logs import metric_rows
from gpudeck.engine.model.report import Row
from gpudeck.engine.model.seed_report import SeedRow, Series
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.readers.summary.history import read_points
from gpudeck.engine.reports.run_facts import SeenRuns
from gpudeck.engine.reports.seed_settings import settings_of
from gpudeck.engine.reports.seeds import over_seeds
from gpudeck.engine.targets.job_source import FoundJob

Warn = Callable[[str], None]
_Curve = tuple[NDArray[np.float64], NDArray[np.float64]]  # steps and values
_Labelled = list[tuple[str, Sequence[str]]]  # each line's label, and its runs
_MOST_NAMED = 5
_LONGEST_VALUE = 28


def curves(rows: Sequence[Row], facts: SeenRuns, wanted: Sequence[str], warn: Warn) -> list[Series]:
    """Return, for each metric, a line for each run or setting that has a history of it."""
    if not (rows := list(rows)):
        raise UserError("No job matches.")
    metrics = dict.fromkeys(_metric(rows, name) for name in wanted or [""])
    groups = _settings(rows, facts, warn) if facts.over else _runs(rows, facts)
    return [line for metric in metrics for line in _lines(groups, facts, metric, warn)]


def _lines(groups: _Labelled, facts: SeenRuns, metric: str, warn: Warn) -> list[Series]:
    lines, without = [], []
    for label, refs in groups:
        read = {ref: _history(found, metric) for ref in refs if (found := facts[ref].found)}
        kept = {ref: curve for ref, curve in read.items() if len(curve[0])}
        without += [f"#{ref}" for ref in read if ref not in kept]
        if kept and (line := _line(label, metric, kept, warn)):
            lines.append(line)
    if not lines:
        raise UserError(
            f"No {'finished ' if facts.over else ''}run has '{metric}' by step. "
            "`gpudeck metrics JOB` shows a run's history, and `gpudeck report` single values."
        )
    if without:
        more = ", …" if without[_MOST_NAMED:] else ""
        warn(f"Not drawn, with no history of {metric}: {', '.join(without[:_MOST_NAMED])}{more}")
    return lines


def _metric(rows: Sequence[Row], wanted: str) -> str:
    """Return the metric as the runs name it; by default, the one that most are ranked by."""
    ranked_by = Counter(row.best.metric for row in rows if row.best and row.best.metric)
    wanted = wanted or next((name for name, _ in ranked_by.most_common(1)), "loss")
    names = dict.fromkeys(name for row in rows for name in (*row.metrics, *row.scores))
    if name := find_name(wanted, [*names, *ranked_by]):
        return name
    raise UserError(f"No run has the metric '{wanted}'.{suggest(wanted, names)}", key="metric")


def _runs(rows: Sequence[Row], facts: SeenRuns) -> _Labelled:
    params = {run.ref: each.params for each in settings_of(rows, facts) for run in each.runs}
    runs = [row._replace(params=params[row.ref]) for row in rows if row.kind != "eval"]
    swept = [set(facts[run.ref].swept) for run in runs]
    if len({facts[run.ref].sweep for run in runs}) == 1 and all(swept):
        # Within one sweep, its keys say it all, and other parameters are made from them.
        keyed = [
            run._replace(params=_only(run.params, keys))
            for run, keys in zip(runs, swept, strict=True)
        ]
        runs = keyed if len({repr(run.params) for run in keyed}) == len(runs) else runs
    runs.sort(key=lambda run: (run.host or "", run.id))
    marks = [
        ", ".join(filter(None, ["" if run.state == "done" else run.state, run.stale and "stale"]))
        for run in runs
    ]
    labels = _labels(runs, [f"#{run.ref}" for run in runs], marks)
    return [(label, [run.ref]) for label, run in zip(labels, runs, strict=True)]


def _only(params: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name in names}


def _settings(rows: Sequence[Row], facts: SeenRuns, warn: Warn) -> _Labelled:
    every = [row for row in over_seeds(rows, facts, None) if row.kind != "eval"]
    for row in [row for row in every if row.left_out][:_MOST_NAMED]:
        warn(f"{row.name}: {row.note}")
    # In the order of their submission, so that a setting has one colour in every figure.
    order = {ref: place for place, ref in enumerate(facts)}
    settings = sorted(
        (row for row in every if row.n), key=lambda r: min(map(order.__getitem__, r.jobs))
    )
    marks = ["stale" if row.stale else "" for row in settings]
    labels = _labels(settings, [f"#{row.jobs[0]}" for row in settings], marks)
    return [(label, row.jobs) for label, row in zip(labels, settings, strict=True)]


def _labels(rows: Sequence[Row | SeedRow], refs: Sequence[str], marks: Sequence[str]) -> list[str]:
    """Label each line by what differs, with no parameter that the others make needless."""
    names = sorted({name: None for row in rows for name in row.params}, key=len)

    def kinds(names: Sequence[str]) -> int:
        return len({tuple(repr(row.params.get(name)) for name in names) for row in rows})

    for name in reversed(names.copy()):
        others = [other for other in names if other != name]
        if kinds([name]) == 1 or any(_repeats(rows, name, other) for other in others):
            names = others
    labels = [
        ", ".join(f"{name}={_short(value)}" for name, value in row.params.items() if name in names)
        or row.name
        for row in rows
    ]
    if len({row.code for row in rows} - {None}) > 1:
        codes = [f"code {row.code}" if row.code else "" for row in rows]
        marks = [", ".join(filter(None, pair)) for pair in zip(marks, codes, strict=True)]
    for extras in ([row.name for row in rows], refs):
        counts = Counter(labels)
        told_apart = Counter(zip(labels, extras, strict=True))
        labels = [
            f"{label}, {extra}" if told_apart[label, extra] < counts[label] else label
            for label, extra in zip(labels, extras, strict=True)
        ]
    return [f"{a} ({b})" if b else a for a, b in zip(labels, marks, strict=True)]


def _repeats(rows: Sequence[Row | SeedRow], name: str, other: str) -> bool:
    return all(row.params.get(name) == row.params.get(other) for row in rows)


def _short(value: object) -> str:
    text = as_word(value)
    return text if len(text) <= _LONGEST_VALUE else "…" + text[1 - _LONGEST_VALUE :]


def _history(found: FoundJob, metric: str) -> _Curve:
    if found.managed:
        folder = JobFolder(found.deck, found.record.id)
        paths = [folder.attempt(each.number).file("metrics") for each in found.record.attempts]
        points = read_points(paths, metric)
    else:
        rows = metric_rows(found, "whole")
        points = {int(row["step"]): row[metric] for row in rows if metric in row}
    return np.fromiter(points, float), np.fromiter(points.values(), float)


def _line(label: str, metric: str, runs: dict[str, _Curve], warn: Warn) -> Series | None:
    """Average runs over the steps that all of them span, so that each point is of every seed."""
    each = list(runs.values())
    if len(each) == 1:
        return Series(label, metric, each[0][0].tolist(), each[0][1].tolist(), None, list(runs))
    steps, mean, std = mean_curve(each)
    if not steps:
        warn(f"{label} is not drawn, as its seeds have no steps in common.")
        return None
    if steps[-1] < 0.98 * (longest := max(own[-1] for own, _ in each)):
        warn(f"{label} is drawn to step {steps[-1]:.0f} of {longest:.0f}, where a seed ends.")
    return Series(label, metric, steps, mean, std, list(runs))
