"""Notes what a run mentions in passing: its length, its dashboard, and its use of memory."""

from __future__ import annotations

import re

from gpudeck.common.units import parse_size
from gpudeck.engine.model.usage import StagePeak
from gpudeck.engine.readers.text import printable

_IS = r"""['"]?(?: *[=:] *| \.+ | )(\d{1,3}(?:,\d{3})+|\d{1,15})(?![\w]|\.\d)"""
_TOTAL_STEPS = re.compile(
    r"(?<![\w-])(?:total (?:optimization |training |train )?steps|train_iters"
    rf"|(?:max|total|num)_(?:train_|training_)?(?:steps|iters)){_IS}"
)
_TOTAL_EPOCHS = re.compile(rf"(?<![\w-])(?:num epochs|(?:max|num|num_train|n|total)_epochs){_IS}")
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
        self.total_steps: int | None = None
        self.total_epochs: int | None = None
        self.links: dict[str, str] = {}
        self.stages: dict[str, StagePeak] = {}
        self._stage: str | None = None

    def see(self, text: str, lowered: str) -> str | None:
        """Take a line. If it heads a report of memory, return the stage that it names."""
        if ("steps" in lowered or "iters" in lowered) and (match := _TOTAL_STEPS.search(lowered)):
            self.total_steps = int(match[1].replace(",", "")) or None
        if "epochs" in lowered and (match := _TOTAL_EPOCHS.search(lowered)):
            self.total_epochs = int(match[1].replace(",", "")) or None
        if "view run" in lowered and (match := _WANDB.search(text)):
            self.links["W&B"] = printable(match[1], 500)
        if "memory usage" in lowered or "process" in lowered or "reserved" in lowered:
            return self._read_memory(text[:500])
        return None

    def _read_memory(self, text: str) -> str | None:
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


def _time_of(text: str) -> float:
    """Return the time at the start of a line, or 0."""
    from datetime import datetime

    try:
        return datetime.fromisoformat(m[1]).timestamp() if (m := _STAMP.match(text)) else 0.0
    except (ValueError, OverflowError, OSError):
        return 0.0
