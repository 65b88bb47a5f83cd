"""Draws the dry run of a form's job, or why it would be refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.common.units import plural
from gpudeck.widgets.drawing.text import Line, fit, paragraph
from gpudeck.widgets.panel import Panel

_LABEL = 12  # cells


class JobPreview(NamedTuple):
    """Holds what is known of the jobs that a form would queue."""

    jobs: int = 0  # none while the form cannot be sent
    rows: Sequence[tuple[str, str]] = ()  # each with its label
    warnings: Sequence[str] = ()
    error: str = ""
    note: str = ""


class PreviewPanel(Panel, can_focus=False):
    """Shows a job's preview, under its command line if that was asked for."""

    preview = JobPreview()
    command_line = ""

    def show(self, preview: JobPreview) -> None:
        if preview != self.preview:
            self.preview, self.top = preview, 0
            self.redraw()

    def show_command_line(self, text: str) -> None:
        if text != self.command_line:
            self.command_line, self.top = text, 0
            self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        _, rows, warnings, error, note = self.preview
        lines = paragraph(self.command_line, width, "primary") if self.command_line else []
        lines += paragraph(f"✗ {error}", width, "error") if error else []
        lines += paragraph(note, width, "muted") if note else []
        lines += [
            row for warning in warnings for row in paragraph(f"! {warning}", width, "warning")
        ]
        for label, text in rows:
            for y, row in enumerate(paragraph(text, width - _LABEL)):
                lines.append([*fit([("" if y else label, "muted")], _LABEL), *row])
        return lines

    def status(self) -> Line:
        jobs = self.preview.jobs
        many = f"{plural(jobs, 'job')}  " if jobs > 1 else ""
        return [(many, "bold"), ("✓ ready", "success")] if jobs else []

    def footnote(self, width: int) -> Line:
        if not self.extent:
            return []
        return [("PgDn for more" if self.extent[1] < 1 else "PgUp for more", "muted")]
