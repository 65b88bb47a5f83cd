"""Finds the steps of the Trainer's metrics where its output and its errors are separate files.

The Trainer prints each dict to stdout with no step. Its bar, on stderr, is erased for each such
line and drawn again with the step. So the n-th dict belongs to the n-th redraw.
"""

from __future__ import annotations

import re
from contextlib import suppress

from gpudeck.engine.readers.tail import EVERYTHING, LineTail, Tail

_REDRAW = re.compile(rb"\r +\r(?:\n\r +\r\x1b\[A)?\r *\d+%\|[^|\r]*\| *(\d+)/\d+ ")
_DICT = re.compile(rb"\{'\w.*'epoch': .*\}")
_ENTRY = re.compile(r"'([^']+)': '?([^,'}]+)")
_LONGEST_REDRAW = 4096
_EPOCH_ROUNDING = 0.01


class SplitTrainerLog:
    """Follows both files, and pairs the dicts in one with the redraws in the other."""

    def __init__(self, output: str, errors: str) -> None:
        self._output, self._errors = LineTail(output), Tail(errors)
        self._dicts: list[dict[str, float]] = []
        self._steps: list[int] = []
        self._rest = b""

    def rows(self) -> list[dict[str, float]]:
        """Return a row for each step, or none if the files do not pair up."""
        self._read()
        pairs = list(zip(self._steps, self._dicts, strict=False))
        if not pairs or not _in_proportion(pairs):
            return []
        rows: dict[int, dict[str, float]] = {}
        for step, metrics in pairs:
            rows.setdefault(step, {"step": step}).update(metrics)
        return list(rows.values())

    def _read(self) -> None:
        if self._output.refresh():
            self._dicts = []
        for line in self._output.lines(EVERYTHING):
            if line.startswith(b"{'") and (found := _DICT.match(line)):
                metrics = {}
                for name, value in _ENTRY.findall(found[0].decode(errors="replace")):
                    with suppress(ValueError):
                        metrics[name] = float(value)
                self._dicts += [metrics] if "epoch" in metrics else []
        if self._errors.refresh():
            self._steps, self._rest = [], b""
        for block in self._errors.blocks(EVERYTHING) if self._dicts else ():
            data, end = self._rest + block, 0
            for redraw in _REDRAW.finditer(data):
                self._steps.append(int(redraw[1]))
                end = redraw.end()
            self._rest = data[max(end, len(data) - _LONGEST_REDRAW) :]


def _in_proportion(pairs: list[tuple[int, dict[str, float]]]) -> bool:
    """Say whether the epochs rise as the steps do. Any other line past the bar would break that."""
    last_step, last = pairs[-1]
    per_step = last["epoch"] / (last_step or 1)
    slack = per_step + _EPOCH_ROUNDING + last["epoch"] / 1000
    return all(abs(metrics["epoch"] - step * per_step) <= slack for step, metrics in pairs)
