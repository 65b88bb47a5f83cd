"""Reads a printed dict, such as the Trainer's `{'loss': '3.4', 'epoch': '0.1'}`, or JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from gpudeck.engine.readers.log.labels import Counts, split_after
from gpudeck.engine.readers.log.lines import Report
from gpudeck.engine.readers.log.slots import FLOAT, WRAPPER, cut, value_of
from gpudeck.engine.readers.log.templates import Template
from gpudeck.engine.readers.metrics.names import (
    is_held_out,
    is_score,
    is_setting,
    is_training_loss,
    training_loss,
)
from gpudeck.engine.readers.metrics.records import Reading, as_count, read_record
from gpudeck.engine.readers.metrics.source_metrics import Line

_ITEM = re.compile(
    r"""[{,] *['"]([^'"]{1,120})['"]: *"""
    rf"""(?:['"]([^'"]{{0,40}})['"]|{WRAPPER}({FLOAT})(?=[,}})\]]))""",
    re.IGNORECASE,
)
_PATH = re.compile(r"""['"]: *['"][\w:.~]{0,20}/[\w/.]""")
_BEST = re.compile(r"\bbest\b")
_SECTION = re.compile(r"""['"]([^'"]{1,40})['"]: *(\{[^{}]*\})""")
_SPLIT_KEYS = ("split", "mode", "phase", "stage", "set", "type", "event")


def read_dict(line: Line) -> Report | None:
    """Return what a dict reports. The words before it may give its step, epoch and split."""
    text = line.text
    start, end = text.find("{"), text.rfind("}")
    if not 0 <= start < end:
        return None
    record = _items(text, start, end + 1)
    if text.find("{", start + 1) > 0:
        record = _with_sections(text[start : end + 1]) or record
    reading = read_record(record)
    if split := next(filter(None, map(record.get, _SPLIT_KEYS)), None):
        reading = _of_split(reading, split_after(split.lower(), ""))
    before = text[:start].lower()
    if before and not is_from_trainer(reading.metrics):
        if _BEST.search(before):
            return None
        reading = _with_heading(reading, before)
    names = tuple(reading.metrics)
    placed = reading.step is not None or reading.epoch is not None
    is_report, loss, held_out = _judge(names, placed, reading.step is not None)
    # With no score, and paths or the like among its values, it records something else.
    if not is_report or (not _has_a_measure(reading) and _PATH.search(text)):
        return None
    family = "dict", loss, held_out
    ends = bool(names)
    return Report(reading, line, family, loss, Counts.STEP, held_out, ends_epoch=ends, settled=True)


def _items(text: str, *span: int) -> dict[str, str]:
    return {name: quoted or bare for name, quoted, bare in _ITEM.findall(text, *span)}


def _with_sections(text: str) -> dict[str, str]:
    """Return the items of a dict that has an inner one for a held-out split, or else none."""
    inner: dict[str, str] = {}
    for section in _SECTION.finditer(text):
        if is_held_out(section[1]):
            text = text.replace(section[0], "")
            inner |= {f"{section[1]} {n}": value for n, value in _items(section[2]).items()}
    return _items(text) | inner if inner else {}


def _has_a_measure(reading: Reading) -> bool:
    return reading.total is not None or any(map(is_score, reading.metrics))


def is_from_trainer(metrics: Mapping[str, float]) -> bool:
    """Return whether a dict is the Trainer's, whose epochs are no counter, or a script's own."""
    if "epoch" in metrics and ("learning_rate" in metrics or metrics["epoch"] % 1):
        return True
    return any(name.endswith("_runtime") for name in metrics)


@lru_cache(maxsize=256)
def _judge(names: tuple[str, ...], placed: bool, stepped: bool) -> tuple[bool, str | None, bool]:
    """Return whether a dict is a report, its training loss, and whether it is an evaluation's."""
    plain = [name for name in names if is_training_loss(name) and "train_runtime" not in names]
    loss = training_loss(plain, counted=False)
    scores = [name for name in names if is_score(name)]
    held_out = not loss and any(map(is_held_out, scores))
    if "loss" in names or any(name.endswith("_runtime") for name in names):
        return True, loss, held_out
    if any(map(is_setting, names)):
        return False, None, False  # a dump of the run's settings
    return bool((scores and placed) or loss or held_out or (stepped and names)), loss, held_out


def _with_heading(reading: Reading, before: str) -> Reading:
    wording, numbers = cut(before)
    counters, split = _heading(tuple(wording), tuple(n and "0" for n in numbers))
    for slot, total_slot, is_epoch in counters:
        count = as_count(value_of(numbers[slot] or "nan"))
        total = as_count(value_of(numbers[total_slot] or "0")) if total_slot else None
        if is_epoch and reading.epoch is None:
            reading = reading._replace(epoch=count, total_epochs=total or None)
        elif not is_epoch and reading.step is None:
            reading = reading._replace(step=count, total=total or None)
    return _of_split(reading, split)


def _of_split(reading: Reading, split: str) -> Reading:
    """Return a reading with its metrics named as a held-out split's, if that is what they are."""
    if is_held_out(split) and not any(map(is_held_out, reading.metrics)):
        named = {n if n == "epoch" else f"{split} {n}": v for n, v in reading.metrics.items()}
        reading = reading._replace(metrics=named)
    return reading


@lru_cache(maxsize=256)
def _heading(
    wording: tuple[str, ...], numbers: tuple[str | None, ...]
) -> tuple[list[tuple[int, int | None, bool]], str]:
    """Return the slots of the counters that stand before a dict, and the split named there."""
    template = Template(wording, list(numbers))
    counters = [(c.slot, c.total, c.counts == Counts.EPOCH) for c in template.counters if c.counts]
    return counters, split_after(" ".join(wording), "")
