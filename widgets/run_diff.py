"""Draws what differs between two runs, in the colours of a diff."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import ClassVar

from gpudeck.common.units import plural
from gpudeck.engine.model.outputs import Difference, FileDiff, RunDiff
from gpudeck.widgets.drawing.sections import Field, draw_sections
from gpudeck.widgets.drawing.text import Line, clean, fold, notice, paragraph, width_of
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.panel import Panel

_INKS = {"-": "error", "+": "success", "@": "primary"}
_LONGEST_LINE = 2000
_MOST_LINES = 2000  # of one file


class DiffPanel(Panel):
    """Shows the values that differ, the first run's in red, and then each file's hunks."""

    BINDINGS: ClassVar[Keys] = [
        key("],n", "diff.next", "The next file", "next file", action="file(1)"),
        key("[,N", "diff.previous", "The previous file", "previous", action="file(-1)"),
    ]

    def __init__(self) -> None:
        super().__init__("Differences")
        self._diff: RunDiff | None = None
        self._message = "Comparing…"
        self._drawn: tuple[int, list[Line]] | None = None  # at a width
        self._file_starts: list[int] = []

    def show(self, diff: RunDiff | str) -> None:
        """Show the differences, or why they are unknown."""
        if isinstance(diff, str):
            self._message = diff
        else:
            self._diff, self._drawn = diff, None
        self.redraw()

    def status(self) -> Line:
        files = self._diff.files if self._diff else ()
        return [(plural(len(files), "file"), "bold")] if files else []

    def action_file(self, direction: int) -> None:
        ahead = [at for at in (0, *self._file_starts) if (at - self.top) * direction > 0]
        self.top = min(ahead, key=lambda at: abs(at - self.top), default=self.top)
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        if self._diff is None:
            return notice(self._message, width, height)
        if self._drawn is None or self._drawn[0] != width:
            lines, self._file_starts = list(_summary(self._diff, width)), []
            for file in self._diff.files:
                self._file_starts.append(len(lines) + 1)
                lines += _file_lines(file, width)
            self._drawn = width, lines
        return self._drawn[1]


def _summary(diff: RunDiff, width: int) -> Iterator[Line]:
    yield [(f"- {diff.first}", "error bold")]
    yield [(f"+ {diff.second}", "success bold")]
    sections = {
        "Parameters": diff.params,
        "Options": diff.options,
        "Environment": diff.environment,
        "Packages": diff.packages,
    }
    room = width - width // 3 - 4  # what the longest labels leave
    fields = ((title, _fields(found, room)) for title, found in sections.items())
    if lines := draw_sections(fields, width, {}):
        yield from ([], *lines)
    same = [name.lower() for name, found in {**sections, "Code": diff.files}.items() if not found]
    yield from [[]] if same or diff.gaps else ()
    if same:
        yield from paragraph(f"No difference was found in: {', '.join(same)}.", width, "muted")
    for gap in diff.gaps:
        yield from paragraph(gap, width, "warning")


def _fields(differences: Sequence[Difference], room: int) -> Iterator[Field]:
    for name, first, second in differences:
        old, new = ("(none)" if value is None else clean(str(value)) for value in (first, second))
        line: Line = [(old, "error"), (" → ", "muted"), (new, "success")]
        if width_of(line) <= room:
            yield name, line
        else:
            rows = paragraph(f"- {old}", room, "error") + paragraph(f"+ {new}", room, "success")
            yield from (("" if at else name, row) for at, row in enumerate(rows))


def _file_lines(file: FileDiff, width: int) -> Iterator[Line]:
    yield from ([], *paragraph(file.path, width, "primary bold"))
    if file.note:
        yield from paragraph(file.note, width, "muted")
    for text in file.lines[:_MOST_LINES]:
        line: Line = [(clean(text[:_LONGEST_LINE].expandtabs(4)), _INKS.get(text[:1], ""))]
        yield from fold(line, width) if width_of(line) > width else [line]
    if (more := len(file.lines) - _MOST_LINES) > 0:
        yield [(f"and {plural(more, 'more line')}", "muted")]
