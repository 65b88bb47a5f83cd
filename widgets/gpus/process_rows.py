"""Draws the process list's columns. As the width shrinks, what matters least goes first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.model.gpu_activity import ListedProcess
from gpudeck.widgets.drawing.text import UNKNOWN, Line, clean, fit, fold, with_control_symbols
from gpudeck.widgets.gpus.process_order import Entry


class _Column(NamedTuple):
    title: str
    text: Callable[[ListedProcess, float], str | None]  # given the time; None if it is unknown
    needs: int = 0  # the narrowest list that has it
    on_the_left: bool = False


@lru_cache(1024)
def _size(size: int | None) -> str | None:
    return None if size is None else format_size(size)


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.0f}%"


def _age(process: ListedProcess, now: float) -> str | None:
    return None if process.started_at is None else _duration(int(now - process.started_at))


_duration = lru_cache(256)(format_duration)
_COLUMNS = (
    _Column("GPU", lambda p, _: p.gpu or ""),
    _Column("PID", lambda p, _: str(p.pid)),
    _Column("USER", lambda p, _: clean(p.user or "unknown")[:12], 34, True),
    _Column("JOB", lambda p, _: p.job_name, 54, True),
    _Column("MEMORY", lambda p, _: _size(p.gpu_memory) if p.gpu else ""),
    _Column("SM", lambda p, _: _percent(p.sm) if p.gpu else "", 44),
    _Column("CPU", lambda p, _: _percent(p.cpu), 50),
    _Column("RAM", lambda p, _: _size(p.host_memory), 100),
    _Column("AGE", _age, 64),
)
_STEADY = {"SM": 4, "CPU": 4, "RAM": 5, "AGE": 5}  # widths that keep columns from jumping about


class ProcessTable:
    """Aligns all the rows, so that columns stay put as the list scrolls."""

    def __init__(self, entries: Sequence[Entry], width: int, now: float, shift: int) -> None:
        self._entries, self._width, self._shift = entries, width, shift
        self._columns = [column for column in _COLUMNS if width >= column.needs]
        self._cells = [[c.text(e.process, now) for c in self._columns] for e in entries]
        self._widths = [
            max(_STEADY.get(c.title, 0), len(c.title), *(len(r[at] or "") for r in self._cells))
            for at, c in enumerate(self._columns)
        ]
        self._room = width - sum(self._widths) - len(self._widths)  # for the command

    def header(self) -> Line:
        return [(self._aligned([column.title for column in self._columns]) + "COMMAND", "muted")]

    def row(self, place: int) -> Line:
        process, branch = self._entries[place]
        ink = "muted" if not process.gpu else "" if process.own or process.job else "warning"
        command = _command(process, self._shift + self._width)
        return [
            (self._aligned(self._cells[place]), ink),
            (branch, "faint"),
            ("stopped " if process.stopped else "", "warning"),
            (command[self._shift :], ink and "muted"),
        ]

    def command_in_full(self, place: int, height: int) -> list[Line]:
        """Spell out a row's command, on as many lines as the longest one needs, up to `height`.

        There are none if every command fits in its row.
        """
        longest = max(len(e.branch) + len(e.process.command_line or "") for e in self._entries)
        height = min(height, -(-longest // self._width)) if longest > self._room else 0
        if not height:
            return []
        command = _command(self._entries[place].process, self._shift + height * self._width + 1)
        rows = fold([(command[self._shift :], "primary")], self._width)
        if len(rows) > height:
            rows[height - 1] = fit(rows[height - 1] + rows[height], self._width)
        return (rows + [[]] * height)[:height]

    def _aligned(self, cells: Sequence[str | None]) -> str:
        texts = (UNKNOWN if cell is None else cell for cell in cells)
        return "".join(
            f"{text:{'<' if column.on_the_left else '>'}{width}} "
            for column, text, width in zip(self._columns, texts, self._widths, strict=True)
        )


def _command(process: ListedProcess, most: int) -> str:
    return with_control_symbols((process.command_line or "cannot be seen from here")[:most])
