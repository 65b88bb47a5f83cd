"""Parses one frame of a progress bar: tqdm's, Keras's, Rich's or Ultralytics'."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpudeck.engine.readers.metrics.records import seconds

_TQDM = re.compile(
    r"(?:\d{1,3}%\|[^|]{0,400}\| *(?P<n>[\d.]{1,15}[kMGT]?)/(?P<total>[\d.]{1,15}[kMGT]?)"
    r"|(?<![\w./])(?P<count>\d{1,15})(?:/(?P<of>\d{1,15}|\?)|[a-z]{2,8}| [a-z]{2,8}))"
    r" \[(?P<elapsed>[\d:]{4,12})(?:<[\d:?]{1,12})?"
    r"(?:, +(?P<rate>[\d.]{1,12}|\?)(?P<unit> ?[A-Za-z]{1,12}/[A-Za-z ]{1,12}))?"
    r"(?P<postfix>, (?:[^\[\]]|\[[^\[\]]{0,80}\]){0,2000})?\]?"
)
_KERAS = re.compile(
    r" *(?P<n>\d{1,12})/(?P<total>\d{1,12}|Unknown)(?P<drawn> \[[=>.]+\]| ━+)?"
    r"(?: - ETA:| -)? +[\d:]+s?(?: -)?(?: +(?P<time>\d{1,9})(?P<unit>[mu]?s)/(?:step|epoch))?"
    r"(?P<postfix> - .*| *$)"
)
_RICH = re.compile(
    r"(?P<label>[^━╸╺]{0,80}?) [━╸╺ ]{3,200}(?P<n>\d{1,12})/(?P<total>\d{1,12}) +"
    r"(?P<elapsed>[\d:]{7,9}) • [\d:-]{7,9} +(?P<rate>[\d.]{1,12})it/s(?P<postfix>.*)"
)
_ULTRALYTICS = re.compile(
    r"(?P<label>.{0,300}?): +\d{1,3}% [━╸─]{3,100} (?P<n>\d{1,12})/(?P<total>\d{1,12})"
    r"(?: (?P<rate>[\d.]{1,12})(?P<unit>[KM]?it/s|s/it))?(?: (?P<elapsed>[\d:.]{1,12})s?)?\S*"
)
_NO_LABEL = re.compile(r"^(?:\[\w+\]:|\d+:|\(\w+ pid=\d+\))|(?<!\S)\d{1,3}% +$")
_LOOP_UNITS = frozenset(("it", "step", "steps", "batch", "batches", "iter", "epoch", "update"))
_KERAS_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6}


class Bar(NamedTuple):
    """What one frame of a progress bar shows. `n` is its count."""

    label: str
    n: int
    total: int | None
    elapsed: float | None
    step_time: float | None
    postfix: str
    counts_data: bool = False  # bytes, examples or files, and so no training steps
    keras: bool = False
    once: bool = False  # it is printed at its end only, as by Keras with `verbose=2`
    rest: str = ""  # what another writer added to the bar's line


def parse_bar(text: str) -> Bar | None:
    """Return the bar that a frame draws, if it draws one."""
    if "/" not in text:
        return None
    if " [" in text and (match := _TQDM.search(text, 0, 3000)):
        return _tqdm(match, text)
    if match := _KERAS.match(text):
        time = int(match["time"]) * _KERAS_UNITS[match["unit"]] if match["time"] else None
        total = None if match["total"] == "Unknown" else int(match["total"])
        n, once = int(match["n"]), total is not None and not match["drawn"]
        if once and n != total:
            return None
        return Bar("", n, total, None, time, match["postfix"], keras=True, once=once)
    if "% " in text and (match := _ULTRALYTICS.match(text)):
        unit, elapsed = match["unit"] or "", match["elapsed"] or ""
        time = _step_time(match["rate"], unit) if unit.islower() else None
        n, total = int(match["n"]), int(match["total"])
        clock = seconds(elapsed if ":" in elapsed else f"{elapsed}s")
        return Bar(match["label"].strip(), n, total, clock, time, "", rest=text[match.end() :])
    if "•" in text and (match := _RICH.match(text)):
        time = _step_time(match["rate"], "it/s")
        n, total = int(match["n"]), int(match["total"])
        return Bar(
            match["label"].strip(), n, total, seconds(match["elapsed"]), time, match["postfix"]
        )
    return None


def _tqdm(match: re.Match[str], text: str) -> Bar | None:
    if match["count"] and not match["unit"]:
        return None
    n, total = match["n"] or match["count"], match["total"] or match["of"] or ""
    unit = (match["unit"] or "it/s").strip()
    noun = unit.removeprefix("s/").removesuffix("/s").lower()
    exact = n.isdigit() and (total.isdigit() or total in ("", "?"))
    postfix = match["postfix"] or ""
    if not match[0].endswith("]"):  # cut to the terminal's width, perhaps within a number
        postfix = postfix.rpartition(",")[0]
    return Bar(
        label=_NO_LABEL.sub("", text[: match.start()]).strip(": |")[-200:],
        n=int(n) if exact else 0,
        total=(int(total) or None) if total.isdigit() else None,
        elapsed=seconds(match["elapsed"]),
        step_time=_step_time(match["rate"], unit),
        postfix=postfix,
        counts_data=not exact or noun not in _LOOP_UNITS,
        rest=text[match.end() :],
    )


def _step_time(rate: str | None, unit: str) -> float | None:
    try:
        value = float(rate or "")
    except ValueError:
        return None
    if not value:
        return None
    return value if unit.startswith("s/") else 1 / value
