"""Follows the one metric that a sweep is pruned by, through the histories of its runs."""

from __future__ import annotations

import json
from collections.abc import Sequence

from gpudeck.common.strict_json import read_number
from gpudeck.engine.experiments.fair_comparison import Run, by_setting
from gpudeck.engine.experiments.prune_rule import PruneRule
from gpudeck.engine.experiments.sweep_member import SweepMember
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.readers.metrics.best import Select, parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.readers.metrics.records import as_count, json_record
from gpudeck.engine.readers.metrics.series import SOURCES, Points, add_point, combine
from gpudeck.engine.readers.tail import LineTail

_BYTES_PER_LOOK = 1 << 20


class SweepMetrics:
    """Keeps the curves of the runs in pruned sweeps, and finds the runs that trail."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._curves: dict[tuple[SweepMember, Select], _Curve] = {}

    def trailing(
        self, runs: Sequence[tuple[Record, Sequence[SweepMember]]]
    ) -> list[tuple[Record, list[int]]]:
        """Return the runs that trail their sweeps, each with the ids of those that lead it."""
        known, self._curves = self._curves, {}

        def run(member: SweepMember, metric: Select) -> Run:
            if (key := (member, metric)) not in self._curves:
                self._curves[key] = known.get(key) or _Curve(self._deck, member, metric)
                self._curves[key].read()
            curve = self._curves[key]
            return Run(member.id, member.setting, curve.points, curve.total, member.batch)

        found = []
        for record, members in runs:
            rule = PruneRule(**record.spec.experiment.prune or {})
            status = AttemptFolder.latest(self._deck, record).status()
            metric = status and _metric(rule.metric or record.spec.options.select, status.summary)
            if not (status and metric):
                continue
            known_runs = {member.id: run(member, metric) for member in members}
            finished = {member.setting for member in members if member.state == "done"}
            if (judged := known_runs.get(record.id)) is None or judged.setting in finished:
                continue
            own, others = by_setting(judged, list(known_runs.values()))
            progress = status.summary.progress
            total = progress.total if progress and not progress.per_epoch else None
            if ahead := {known_runs[job].setting for job in rule.ahead(own, total, others)}:
                living = (member for member in members if member.state in ("running", "done"))
                if leaders := [member.id for member in living if member.setting in ahead]:
                    found.append((record, leaders))
        return found


def _metric(chosen: str | None, summary: RunSummary) -> Select | None:
    """Return the metric to prune by, as the run names it, or None until the run reports it."""
    if select := parse_select(chosen or ""):
        name = find_name(select.metric, summary.metrics)
        return Select(name, select.mode) if name else None
    best = summary.best
    return (
        Select(best.metric, best.mode or "min") if best and best.metric else Select("loss", "min")
    )


def _total(summary: RunSummary, points: Points) -> int | None:
    if not (progress := summary.progress):
        return None
    if not progress.per_epoch:
        return progress.total
    epochs = progress.total_epochs or 0
    is_by_epoch = max(points, default=0) <= epochs
    return (epochs if is_by_epoch else (progress.total or 0) * epochs) or None


class _Curve:
    """Follows one metric of one run, signed so that lower is better.

    No other metric is kept, as the daemon must stay small.
    """

    def __init__(self, deck: DeckFolder, member: SweepMember, metric: Select) -> None:
        folder = JobFolder(deck, member.id)
        attempts = range(1, member.attempts + 1)
        self._tails = [LineTail(folder.attempt(n).file("metrics")) for n in attempts]
        self._latest = folder.attempt(member.attempts)
        self._ended, self._metric = member.state in ENDED, metric
        self._sources: dict[str, Points] = {source: {} for source in SOURCES}
        self.points: Points = {}
        self.total: int | None = None  # of its steps

    def read(self) -> None:
        name, sign = self._metric.metric, -1 if self._metric.mode == "max" else 1
        mark, changed = json.dumps(name).encode(), False
        while self._tails:
            tail = self._tails[0]
            tail.refresh()
            for row in (json_record(line) for line in tail.lines(_BYTES_PER_LOOK) if mark in line):
                step, value = as_count(row.get("step")), read_number(row.get(name))
                series = self._sources.get(row.get("_source", SOURCES[0]))
                if step is not None and value is not None and series is not None:
                    add_point(series, step, sign * value)
                    changed = True
            if tail.backlog > 0 or (len(self._tails) == 1 and not self._ended):
                break
            del self._tails[0]
        if changed:
            self.points = combine(self._sources.values())
        if (changed or self._tails) and (status := self._latest.status()):
            self.total = _total(status.summary, self.points)
        if not self._tails:
            self._sources = {}
