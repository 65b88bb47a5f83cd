"""Chooses a report's columns: all for a spreadsheet, or the informative ones for reading."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal

from gpudeck.common.errors import UserError, suggest
from gpudeck.engine.model.report import RESULTS, Column, Row
from gpudeck.engine.model.seed_report import SeedRow, Spread
from gpudeck.engine.readers.metrics.names import find_name, words
from gpudeck.engine.reports.repeats import repeated_params

_BOOKKEEPING = frozenset(
    {"epoch", "lr", "learning", "norm", "runtime", "second", "speed", "num", "flos", "memory"}
)
_BESIDE_THE_LOSS = ("nll", "ppl", "bpd", "entropy", "mean_token_accuracy")

_Part = Literal["param", "best", "final", "score"]
_Parts = Mapping[_Part, Callable[[Any], Mapping[str, Any]]]
_TITLES = ("id", "name", "group", "state", "time")
_SEED_TITLES = (*_TITLES, "n", "seeds", "jobs")

_PARTS: _Parts = {
    "param": lambda row: row.params,
    "best": lambda row: {row.best.metric or "metric": row.best.value} if row.best else {},
    "final": lambda row: row.metrics,
    "score": lambda row: row.scores,
}
_SEED_PARTS: _Parts = {
    **_PARTS,
    "best": lambda row: {row.best.metric or "metric": Spread(*row.best[1:4])} if row.best else {},
}
_TIME = Column("time", lambda row: row.time, "seconds", "detail")
_NOTE = Column("note", lambda row: row.note, role="note")


def columns(rows: Sequence[Row], *, brief: bool, metrics: Sequence[str] = ()) -> list[Column]:
    """Choose the columns. They hold no values, which are read from each row as it is printed."""
    step = Column("best step", lambda row: row.best and row.best.step, role="detail")
    last = [
        Column("evaluated by", lambda row: ", ".join(row.evaluated_by) or None, role="detail"),
        _TIME,
        _gpu_hours(brief),
        Column("peak memory", lambda row: row.peak.memory, "bytes", "detail"),
        Column("peak gpu memory", lambda row: row.peak.gpu_memory, "bytes", "detail"),
    ]
    written = [
        Column("job tags", lambda row: " ".join(row.tags) or None, role="detail"),
        Column("job note", lambda row: row.job_note, role="detail"),
        _NOTE,
    ]
    survey = _Survey(rows, _PARTS, [step, *last, *written] if brief else written, brief)
    found = [
        Column("id", lambda row: row.ref if row.host else row.id),
        Column("name", lambda row: row.name),
        *survey.group(),
        Column("state", lambda row: row.state),
        *survey.each("param"),
        *survey.code(),
        *survey.each("best"),
        step,
        *survey.each("final"),
        *survey.each("score"),
        *last,
        *written,
    ]
    shown = [column for column in found if column not in survey.empty]
    return _with_metrics(shown, columns(rows, brief=False), metrics) if metrics else shown


def seed_columns(
    rows: Sequence[SeedRow], *, brief: bool, metrics: Sequence[str] = ()
) -> list[Column]:
    """Choose the columns of a report over seeds, whose figures are means with deviations."""
    last = [_TIME, _gpu_hours(brief), _NOTE]
    survey = _Survey(rows, _SEED_PARTS, last if brief else [_NOTE], brief)
    counted = [
        Column("seeds", lambda row: list(row.seeds), role="detail"),
        Column("jobs", lambda row: " ".join(row.jobs), role="detail"),
    ]
    results: tuple[_Part, ...] = ("best", "final", "score")
    found = [
        Column("name", lambda row: row.name),
        *survey.group(),
        *survey.each("param"),
        *survey.code(),
        Column("n", lambda row: row.n, "figure", "count"),
        *(column._replace(unit="spread") for part in results for column in survey.each(part)),
        *([] if brief else counted),
        *last,
    ]
    shown = [column for column in found if column not in survey.empty]
    return _with_metrics(shown, seed_columns(rows, brief=False), metrics) if metrics else shown


def _with_metrics(
    brief: Sequence[Column], every: Sequence[Column], wanted: Sequence[str]
) -> list[Column]:
    """Put the wanted metrics' columns, in that order, in place of all results.

    A metric's name stands for its best value if it has one, and "final loss" for just that.
    """
    results = [column for column in every if column.role in RESULTS]
    names = [column.title.partition(" ")[2] for column in results]
    titled = {column.title: column for column in results}
    chosen: dict[Column, None] = {}
    for each in wanted:
        name = find_name(each, names)
        if not (each in titled or name):
            raise UserError(f"No run has the metric '{each}'.{suggest(each, dict.fromkeys(names))}")
        own = [column for column, its in zip(results, names, strict=True) if its == name]
        first = [c for c in own if c.role == "score" or c is own[0]]
        chosen.update(dict.fromkeys([titled[each]] if each in titled else first))
    before = [column for column in brief if column.role in ("label", "param", "count")]
    return [*before, *chosen, *(c for c in brief if c.role in ("detail", "note"))]


def _gpu_hours(brief: bool) -> Column:
    def hours(row: Row | SeedRow) -> float | None:
        return (row.gpu_hours or None) if brief else row.gpu_hours

    return Column("gpu hours", hours, "figure", "detail")


class _Survey:
    """Reads the rows once, to learn which columns have something to tell."""

    def __init__(
        self, rows: Sequence[Row | SeedRow], parts: _Parts, optional: list[Column], brief: bool
    ) -> None:
        self._parts, self._brief, self.empty = parts, brief, optional
        self._names: dict[str, dict[str, bool]] = {part: {} for part in parts}  # has it a value?
        self._groups, self._codes = set[str | None](), dict[str, set[str]]()
        for row in rows:
            self._groups.add(row.group)
            self._codes.setdefault(row.kind, set()).update([row.code] if row.code else [])
            self.empty = [column for column in self.empty if column.value(row) is None]
            for part, values in parts.items():
                seen = self._names[part]
                for name, value in values(row).items():
                    seen[name] = value is not None or seen.get(name, False)
        self._repeats = repeated_params(rows, self._names["param"]) if brief else set()

    def group(self) -> list[Column]:
        alike = self._brief and len(self._groups) < 2
        return [] if alike else [Column("group", lambda row: row.group)]

    def code(self) -> list[Column]:
        differs = any(len(codes) > 1 for codes in self._codes.values())
        return [Column("code id", lambda row: row.code, role="param")] if differs else []

    def each(self, part: _Part) -> list[Column]:
        return [self._column(part, name) for name in self._names[part] if self._shows(part, name)]

    def _shows(self, part: _Part, name: str) -> bool:
        if not (self._brief and self._names[part][name]):
            return not self._brief
        if part == "param":
            return name not in self._repeats
        has_best = part != "score" and name in self._names["best"]
        return has_best or _is_informative(name, self._names[part])

    def _column(self, part: _Part, name: str) -> Column:
        values, taken = self._parts[part], _TITLES if self._parts is _PARTS else _SEED_TITLES
        return Column(
            name if part == "param" and name not in taken else f"{part} {name}",
            lambda row: values(row).get(name),
            "param" if part == "param" else "figure",
            part,
        )


def _is_informative(name: str, others: Container[str]) -> bool:
    """Say whether a metric is worth a column: it is no bookkeeping, and repeats no loss."""
    if not _BOOKKEEPING.isdisjoint(words(name)) or (name == "train_loss" and "loss" in others):
        return False
    kin = (name.removesuffix(end) + "loss" for end in _BESIDE_THE_LOSS if name.endswith(end))
    return not any(loss in others for loss in kin)
