"""Draws a question about some jobs or a process, and lists the first few of them."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.bars import hint
from gpudeck.widgets.drawing.text import Line, fit, join
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.states import badge, job_title

_LISTED = 5


class QuestionPanel(Panel):
    """Shows a yes-or-no question above the jobs that it is about."""

    DEFAULT_CSS = "QuestionPanel { width: 56; max-width: 100%; max-height: 100%; }"
    MARGIN = 2

    def __init__(
        self, question: str, jobs: Sequence[JobRow], note: str, about: Sequence[Line] = ()
    ) -> None:
        super().__init__(question)
        rows = [[*fit(badge(job.state), 12), *job_title(job)] for job in jobs[:_LISTED]]
        if len(jobs) > _LISTED:
            rows.append([(f"and {len(jobs) - _LISTED:,} more", "muted")])
        rows += about
        if note:
            rows += [[], [(note, "muted")]]
        self._rows: list[Line] = [[], *rows, []]
        self.styles.height = len(self._rows) + 2

    def content(self, width: int, height: int) -> list[Line]:
        return self._rows

    def footnote(self, width: int) -> Line:
        return join([hint("y", "yes"), hint("n", "no")])
