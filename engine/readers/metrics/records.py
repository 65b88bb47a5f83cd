"""Turns a mapping, such as a line of `logging.jsonl`, into one report from a run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from gpudeck.common.units import parse_duration

_STEP = (
    *("global_step", "current_steps", "trainer/global_step", "num_updates"),
    *("step", "iteration", "iter"),
)
_TOTAL = ("max_steps", "total_steps")
_STEP_OF_TOTAL = ("global_step/max_steps", "iteration", "iter", "step")  # ms-swift writes "10/438"
_NOT_METRICS = frozenset(
    (*_STEP, *_TOTAL, *_STEP_OF_TOTAL, "percentage", "elapsed_time", "remaining_time", "v_num")
)
_MINUTES = re.compile(r"\d+:\d\d")


class Reading(NamedTuple):
    """One report from a run: its metrics, and whatever it says of where the run is."""

    metrics: Mapping[str, float] = {}
    step: int | None = None
    total: int | None = None
    epoch: float | None = None
    total_epochs: int | None = None
    per_epoch: bool = False  # the step seems to count within the epoch
    clock: float | None = None  # seconds on the run's own clock, from any origin
    step_time: float | None = None  # seconds a step, as the run reckons it


def json_record(line: bytes | str) -> dict[str, Any]:
    """Return the JSON object on a line, or an empty one."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def as_float(value: object) -> float | None:
    """Return a value as a float if it is a number, or a number written as a string."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def as_count(value: object) -> int | None:
    """Return a value as an int if it is a whole number that can be a step."""
    found = as_float(value)
    return int(found) if found is not None and found.is_integer() and 0 <= found < 2**53 else None


@lru_cache(maxsize=16)  # a bar shows the same time on many frames
def seconds(value: str) -> float | None:
    """Return the seconds in `46m 13s`, `01:03`, `2:30:48` or `3 days, 17:51:32`."""
    text = re.sub(r" days?, ", "-", value[:40])
    try:
        return parse_duration(f"0:{text}" if _MINUTES.fullmatch(text) else text)
    except ValueError:
        return None


def numbers_in(record: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric fields whose names are safe to show and not a logger's private ones."""
    found = {}
    for name, value in record.items():
        if (number := as_float(value)) is None or name == "step" or name.startswith("_"):
            continue
        if 0 < len(name) <= 120 and name.isprintable():
            found[name] = number
    return found


def read_record(record: Mapping[str, Any]) -> Reading:
    """Sort a mapping's fields into step, total, epoch, times and metrics."""
    step, total = _first_count(record, _STEP), _first_count(record, _TOTAL)
    for key in _STEP_OF_TOTAL:
        if isinstance(value := record.get(key), str) and "/" in value:
            done, _, whole = value.partition("/")
            step, total = as_count(done), as_count(whole)
    metrics = {name: v for name, v in numbers_in(record).items() if name not in _NOT_METRICS}
    epoch, epochs = metrics.get("epoch"), None
    if isinstance(value := record.get("epoch"), str) and "/" in value:
        done, _, whole = value.partition("/")
        epoch, epochs = as_count(done), as_count(whole)
    clock = seconds(str(record["elapsed_time"])) if "elapsed_time" in record else None
    left = seconds(str(record["remaining_time"])) if "remaining_time" in record else None
    return Reading(
        metrics,
        step,
        total or None,
        epoch if epoch is not None and 0 <= epoch < 1e9 else None,
        epochs or None,
        clock=clock,
        step_time=left / (total - step) if left and step and total and total > step else None,
    )


def _first_count(record: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    return next((as_count(record[key]) for key in keys if key in record), None)
