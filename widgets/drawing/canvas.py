"""Defines a widget that draws lines for its size, and sends the terminal only what changed."""

from __future__ import annotations

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from gpudeck.widgets.drawing.palette import palette_of
from gpudeck.widgets.drawing.text import Line, fit


class Canvas(Widget):
    """Shows the lines that a subclass draws, and repaints only the rows that changed."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._lines: list[Line] = []
        self._drawn_at: Size | None = None
        self._rendered: dict[int, Strip] = {}  # by row

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the lines to show at this size."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.refresh())

    def redraw(self) -> None:
        """Draw again, and repaint what differs. Call this when the data may have changed."""
        if self._drawn_at != self.outer_size or not self.display:
            self._drawn_at = None
            self.refresh()
            return
        before = self._lines
        self._draw()
        changes = [
            Region(0, y, self.outer_size.width - _same_at_end(old, new), 1)
            for y, (old, new) in enumerate(zip(before, self._lines, strict=True))
            if old != new
        ]
        if changes:
            self.refresh(*changes)

    def _draw(self) -> None:
        width, height = self._drawn_at = self.outer_size
        lines = self.draw(width, height)[:height] if width and height else []
        self._lines = [fit(line, width) for line in lines + [[]] * (height - len(lines))]

    def render_lines(self, crop: Region) -> list[Strip]:
        """Render only the rows that changed.

        Textual asks for all that lie between any two changes, and would look up styles for each.
        """
        if self._drawn_at != self.outer_size:
            self._draw()
            self._rendered.clear()
        assert self._drawn_at is not None
        width, rendered = self._drawn_at.width, self._rendered
        if stale := [y for y in crop.line_range if y not in rendered]:
            rows = Region(0, stale[0], width, stale[-1] - stale[0] + 1)
            rendered.update(zip(rows.line_range, super().render_lines(rows), strict=True))
        return [rendered[y].crop(*crop.column_span) for y in crop.line_range]

    def _set_dirty(self, *regions: Region) -> None:
        """Forget these rows, or all. Every repaint and change of style passes through here."""
        for y in [y for region in regions for y in region.line_range] or list(self._rendered):
            self._rendered.pop(y, None)
        super()._set_dirty(*regions)

    def render_line(self, y: int) -> Strip:
        palette = palette_of(self.app.current_theme)
        runs: list[tuple[str, Style]] = []
        for text, ink in self._lines[y] if y < len(self._lines) else ():
            style = palette[ink]
            # Each change of style costs some thirty bytes, and a blank needs none of its own.
            if runs and (runs[-1][1] == style or (text.isspace() and _alike(runs[-1][1], style))):
                runs[-1] = (runs[-1][0] + text, runs[-1][1])
            else:
                runs.append((text, style))
        width = self._drawn_at.width if runs and self._drawn_at else None  # each line is fitted
        return Strip([Segment(text, style) for text, style in runs], width)


def _alike(one: Style, other: Style) -> bool:
    """Tell whether a blank looks the same in both styles."""
    marked = one.reverse or other.reverse or one.underline or other.underline
    return one.bgcolor == other.bgcolor and not marked


def _same_at_end(old: Line, new: Line) -> int:
    """Count the cells at the end of a line that have not changed."""
    cells = 0
    for (was, old_ink), (now, new_ink) in zip(reversed(old), reversed(new), strict=False):
        if old_ink != new_ink:
            break
        if was != now:
            return cells + min(len(text) - len(text.rstrip(" ")) for text in (was, now))
        cells += cell_len(now)
    return cells
