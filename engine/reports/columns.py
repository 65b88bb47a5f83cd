"""Chooses a report's columns: all for a spreadsheet, or the informative ones for reading."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from gpudeck.engine.model.report import Column, Row
from gpudeck.engine.readers.metrics.names import words

_BOOKKEEPING = frozenset(
    {"epoch", "lr", "learning", "norm", "runtime", "second", "speed", "num", "flos", "memory"}
)
_BESIDE_THE_LOSS = ("nll", "ppl", "bpd", "entropy", "mean_token_accuracy")


_PARTS: dict[str, Callable[[Row], Mapping[str, Any]]] = {
    "param": lambda row: row.params,
    "best": lambda row: {row.best.metric or "metric": row.best.value} if row.best else {},
    "final": lambda row: row.metrics,
    "score": lambda row: row.scores,
}


def columns(rows: Sequence[Row], *, brief: bool) -> list[Column]:
    """Choose the columns. They hold no values, which are read from each row as it is printed."""
    step = Column("best step", lambda row: row.best and row.best.step)
    last = [
        Column("evaluated by", lambda row: ", ".join(row.evaluated_by) or None),
        Column("time", lambda row: row.time, "seconds"),
        Column(
            "gpu hours", lambda row: (row.gpu_hours or None) if brief else row.gpu_hours, "figure"
        ),
        Column("peak memory", lambda row: row.peak.memory, "bytes"),
        Column("peak gpu memory", lambda row: row.peak.gpu_memory, "bytes"),
    ]
    note = Column("note", lambda row: row.note)
    names: dict[str, dict[str, bool]] = {part: {} for part in _PARTS}  # whether each has a value
    groups, empty = set(), [step, *last, note] if brief else [note]
    for row in rows:
        groups.add(row.group)
        empty = [column for column in empty if column.value(row) is None]
        for part, seen in names.items():
            for name, value in _PARTS[part](row).items():
                seen[name] = value is not None or seen.get(name, False)
    repeats = _repeats(rows, names["param"]) if brief else set()

    def is_shown(part: str, name: str) -> bool:
        if not (brief and names[part][name]):
            return not brief
        if part == "param":
            return name not in repeats
        has_best = part != "score" and name in names["best"]
        return has_best or _is_informative(name, names[part])

    def each(part: str) -> list[Column]:
        return [_column(part, name) for name in names[part] if is_shown(part, name)]

    found = [
        Column("id", lambda row: row.ref if row.host else row.id),
        Column("name", lambda row: row.name),
        *([] if brief and len(groups) < 2 else [Column("group", lambda row: row.group)]),
        Column("state", lambda row: row.state),
        *each("param"),
        *each("best"),
        step,
        *each("final"),
        *each("score"),
        *last,
        note,
    ]
    return [column for column in found if column not in empty]


def _column(part: str, name: str) -> Column:
    values = _PARTS[part]
    bare = part == "param" and name not in ("id", "name", "group", "state", "time")
    return Column(
        name if bare else f"{part} {name}",
        lambda row: values(row).get(name),
        "param" if part == "param" else "figure",
    )


def _is_informative(name: str, others: Container[str]) -> bool:
    """Say whether a metric is worth a column: it is no bookkeeping, and repeats no loss."""
    if not _BOOKKEEPING.isdisjoint(words(name)) or (name == "train_loss" and "loss" in others):
        return False
    kin = (name.removesuffix(end) + "loss" for end in _BESIDE_THE_LOSS if name.endswith(end))
    return not any(loss in others for loss in kin)


def _repeats(rows: Iterable[Row], names: Iterable[str]) -> set[str]:
    """Find the parameters that repeat another, as a sweep's `lr` does `learning_rate`."""
    first: dict[str, str] = {}
    varying: set[str] = set()
    same: dict[str, list[str]] = {}  # the others that have had its value wherever it has had one
    for row in rows:
        for name, own in row.params.items():
            if own is not None:
                if name not in varying and first.setdefault(name, repr(own)) != repr(own):
                    varying.add(name)
                others = same.get(name, row.params)
                same[name] = [n for n in others if n != name and row.params.get(n) == own]
    repeats: set[str] = set()
    for name in sorted(names, key=len):
        if name in varying and not repeats.issuperset(same[name]):
            repeats.add(name)
    return repeats
