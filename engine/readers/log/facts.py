"""Notes what a run mentions in passing: its length, its dashboard, and its use of memory."""

from __future__ import annotations

import re
from collections import deque

from gpudeck.common.units import parse_size
from gpudeck.engine.model.usage import StagePeak
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import holds_any, printable

_IS = r"""['"]?(?: *[=:] *| \.+ | +)(\d{1,3}(?:,\d{3})+(?!\d)|\d{1,15})(?![\w/]|\.\d| *[x*/])"""
_NOT_OF_A_PART = r"(?<![\w./?&-])(?<!up )(?<!eval )(?<!val )(?<!decay )(?<!per )"
_TOTALS = {
    "steps": re.compile(
        rf"{_NOT_OF_A_PART}(?:--)?(?:total (?:optimization |training |train )?steps|train_iters"
        r"|(?:max|total|num)[_-](?:train[_-]|training_)?(?:steps?|iters?|iterations|updates?))"
        rf"{_IS}(?! per)|progress on: -/(\d{{1,15}}) "
    ),
    "epochs": re.compile(
        rf"{_NOT_OF_A_PART}(?:(?:num|total|scheduled|max|number of) epochs"
        r"|(?:--)?(?:(?:max|num|num_train|n|total)[_-]epochs?)"
        rf"|(?:(?<![a-z] )|(?<=info ))(?:--)?epochs){_IS}|\btraining for (\d{{1,9}}) epochs"
    ),
}
# What a trainer works out from its settings, and announces in words, outranks them.
_DERIVED = re.compile(r"\b(?:total|num|scheduled) [a-z ]{0,13}(?:steps|epochs)")
_CLOSING = re.compile(
    r"\btraining (?:is |has |was )?(?:been )?(?:complete|finished|done|ended|over\b)"
    r"|\b(?:finished|done|completed|end of) training|total training time|^training time"
    r"|\bearly[ _]?stop(?:ping|ped)?(?:$|[.!]| (?:at|after|triggered))"
)
_WANDB = re.compile(r"wandb: .{0,40}View run .{0,200}?at:? (https?://\S+)")
_SIZE = r"(\d{1,9}(?:\.\d{1,9})? ?[KMGT]i?B?)\b"
_STAGE_MARK = re.compile(r"\[([^\[\]]{1,80})\] (?:Memory Usage:|(?=process [\d.]+[BKMGT], ))")
_PROCESS = re.compile(rf"(?:Process:|\] process) {_SIZE}")
_GPU = re.compile(rf"(?:Reserved:|GPU reserved) {_SIZE}")
_STAMP = re.compile(r"\[?(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)")
_MOST_STAGES = 200


class LogFacts:
    """Holds the totals, links and peaks of memory that a log has stated so far."""

    def __init__(self) -> None:
        self.totals: dict[str, tuple[int, Line]] = {}  # of "steps" and "epochs"
        self.links: dict[str, str] = {}
        self.stages: dict[str, StagePeak] = {}
        self.closed = False  # it has said that training is over, and has not moved since
        self.noted = False  # the last line may have said something
        self._stage: str | None = None
        self._recent = {kind: deque[int](maxlen=3) for kind in _TOTALS}
        self._stated: dict[str, int] = {}  # since the run last moved

    def total(self, kind: str) -> int | None:
        return self.totals[kind][0] if kind in self.totals else None

    def run_moved(self) -> None:
        self.closed = False
        self._stated.clear()

    def see(self, line: Line, lowered: str) -> str | None:
        """Take a line. If it heads a report of memory, return the stage that it names."""
        text, self.noted = line.text, False
        if holds_any(lowered, ("step", "iter", "update", "progress on")):
            self._read_total("steps", line, lowered)
        if "epoch" in lowered:
            self._read_total("epochs", line, lowered)
        if ("training" in lowered or "early" in lowered) and _closes(lowered):
            self.closed = self.noted = True
        if "view run" in lowered and (match := _WANDB.search(text)):
            self.links["W&B"], self.noted = printable(match[1], 500), True
        if "memory usage" in lowered or "process" in lowered or "reserved" in lowered:
            return self._read_memory(text[:500])
        return None

    def _read_total(self, kind: str, line: Line, lowered: str) -> None:
        """Note a stated total. Where two statements differ, neither is trusted."""
        for match in _TOTALS[kind].finditer(lowered):
            self.noted = True
            if not (total := int((match[1] or match[2]).replace(",", ""))):
                continue
            recent = self._recent[kind]
            if total not in recent:
                recent.append(total)
            if len(recent) == 3 and recent[0] < recent[1] < recent[2]:
                self.totals.pop(kind, None)  # it is the count so far
            elif self._stated.setdefault(kind, total) == total or _DERIVED.match(match[0]):
                self.totals[kind], self._stated[kind] = (total, line), total
            elif kind not in self.totals or not _DERIVED.search(self.totals[kind][1].text.lower()):
                self.totals.pop(kind, None)
                self._stated[kind] = 0

    def _read_memory(self, text: str) -> str | None:
        self.noted |= bool(_PROCESS.search(text) or _GPU.search(text))
        if mark := _STAGE_MARK.search(text):
            self._stage = name = printable(mark[1], 80)
            if len(self.stages) < _MOST_STAGES:
                self.stages.setdefault(name, StagePeak(name, _time_of(text), 0, None))
        if self._stage is not None and (peak := self.stages.get(self._stage)):
            if size := _PROCESS.search(text):
                peak = peak._replace(memory=max(peak.memory, parse_size(size[1])))
            if size := _GPU.search(text):
                peak = peak._replace(gpu_memory=max(peak.gpu_memory or 0, parse_size(size[1])))
            self.stages[self._stage] = peak
        return self._stage if mark else None


def _closes(lowered: str) -> bool:
    """Return whether a line says that all training is over, and not that of one epoch or fold."""
    end = _CLOSING.search(lowered)
    return bool(end and ("early" in end[0] or not re.search(r"(?:epoch|fold) *\d", lowered)))


def _time_of(text: str) -> float:
    """Return the time at the start of a line, or 0."""
    from datetime import datetime

    try:
        return datetime.fromisoformat(m[1]).timestamp() if (m := _STAMP.match(text)) else 0.0
    except (ValueError, OverflowError, OSError):
        return 0.0
