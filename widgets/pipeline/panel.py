"""Draws a pipeline as a tree of steps, above all that is known of the one under the cursor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual.message import Message

from gpudeck.engine.model.job import JobRow, stale_words
from gpudeck.engine.model.state import STARTED
from gpudeck.widgets.drawing.text import Line, fit, inked, join, notice, paragraph, width_of
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.pipeline.steps import Key, Pipeline, Step
from gpudeck.widgets.queue.columns import steps
from gpudeck.widgets.states import badge, tally

_STATE, _LABEL = 11, 10  # cells
_DETAILS = 5  # lines, with the rule above them


class PipelinePanel(Panel):
    """Lists each step under the last one that it waits for. Sweeps start folded."""

    BINDINGS: ClassVar[Keys] = [key("f", "pipeline.fold", "Unfold or fold this sweep", "fold")]
    MARGIN = 0

    class Moved(Message):
        """Says that the cursor may be on another job."""

    def __init__(self, heading: str, start: JobRow) -> None:
        super().__init__(heading)
        self._start = start
        self._pipeline: Pipeline | None = None
        self._listed: list[Step] = []
        self._open: set[Key] = set()
        self._cursor = 0

    @property
    def step(self) -> Step | None:
        """Return the step under the cursor."""
        return self._listed[self._cursor] if self._listed else None

    def show(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._list(self.step.jobs[0] if self.step else self._start, self.step and self.step.key)

    def _list(self, job: JobRow, wanted: Key | None) -> None:
        """List the steps anew, with the cursor on a step, or else on the one that has this job."""
        assert self._pipeline
        self._listed = []
        for step in self._pipeline.steps:
            self._listed += [step, *(step.points() if step.key in self._open else ())]
        places = {step.key: at for at, step in enumerate(self._listed)}
        keys = (wanted, job.ref, (job.group, job.sweep))
        self._cursor = next((places[each] for each in keys if each in places), self._cursor)
        self.action_move(0)

    def body(self, width: int, height: int) -> list[Line]:
        if not (self._pipeline and self.step):
            self.extent = None
            return notice("Its jobs have been removed." if self._pipeline else "", width, height)
        details = self._details(self._pipeline, self.step, width) if height > 12 else []
        room = max(1, height - 1 - len(details))
        self.top = max(min(self.top, self._cursor), self._cursor - room + 1)
        shown = self._listed[self.window(len(self._listed), room)]
        titles: list[Line] = [[(title, "muted")] for title in ("STEP", "STATE", "WAITS FOR", "NOW")]
        table = [titles, *(self._cells(self._pipeline, step) for step in shown)]
        rest = width - _STATE - 5
        name = min(max(width_of(cells[0]) for cells in table) + 1, rest * 2 // 5)
        waits = min(max(width_of(cells[2]) for cells in table) + 1, (rest - name) * 9 // 20)
        sizes = name, _STATE, waits, rest - name - waits + 1
        lines: list[Line] = []
        for place, cells in enumerate(table, self.top - 1):
            current = place == self._cursor and cells is not titles
            line: Line = [("▌" if current else " ", "primary"), *join(map(fit, cells, sizes), " ")]
            lines.append(inked(line, "cursor") if current else line)
        return [*lines, *[[] for _ in range(room - len(shown))], *details]

    def _cells(self, pipeline: Pipeline, step: Step) -> list[Line]:
        name: Line = [(f"#{step.jobs[0].ref} ", "muted"), (step.name, "")]
        if step.is_sweep:
            mark = "▾ " if step.key in self._open else "▸ "
            name = [(mark, "muted"), (step.name, "bold"), (f" ×{len(step.jobs):,}", "muted")]
        waits: Line = [(", ".join(pipeline.waits_for(step.jobs)), "")]
        return [[(step.branch, "muted"), *name], badge(step.state), waits, _now(pipeline, step)]

    def _details(self, pipeline: Pipeline, step: Step, width: int) -> list[Line]:
        facts = {
            "Waits for": ", ".join(pipeline.waits_for(step.jobs)) or "nothing",
            "Needed by": ", ".join(pipeline.needed_by(step.jobs)) or "nothing",
        }
        lines: list[Line] = [[("─" * width, "faint")]]
        lines += [[(f" {label:{_LABEL}}", "muted"), (text, "")] for label, text in facts.items()]
        why = _why(pipeline, step)
        for at, line in enumerate(paragraph(why, width - _LABEL - 2) if why else ()):
            lines.append([(f" {'' if at else 'Why':{_LABEL}}", "muted"), *line])
        return [*lines, *[[] for _ in range(_DETAILS)]][:_DETAILS]

    def caption(self) -> Line:
        return [(self._start.group or f"of #{self._start.ref} {self._start.name}", "")]

    def footnote(self, width: int) -> Line:
        return [(f"{self._cursor + 1:,}/{len(self._listed):,}", "muted")] if self.extent else []

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self._listed) - 1))
        self.redraw()
        self.post_message(self.Moved())

    def action_fold(self) -> None:
        if self.step and (job := self.step.jobs[0]).sweep:
            self._open ^= {(job.group, job.sweep)}
            self._list(job, (job.group, job.sweep))


def _now(pipeline: Pipeline, step: Step) -> Line:
    """Say in a few words how a step stands."""
    job, counts = step.jobs[0], step.counts
    if step.state == "blocked" and (culprit := pipeline.culprit(step.jobs)):
        some: Line = [(f"{counts['blocked']:,}: ", "warning")] if len(counts) > 1 else []
        return [*some, (_fate(culprit), "warning")]
    if step.is_sweep and (len(counts) > 1 or step.state != "blocked"):
        return join(tally(counts), " ")
    if mark := stale_words(job.stale):
        return [(mark, "warning")]
    if job.state in STARTED and job.progress and not job.reason:
        return [(steps(job.progress), "")]
    return [(job.reason or "", "error" if job.state == "failed" else "muted")]


def _why(pipeline: Pipeline, step: Step) -> str:
    """Say in full why a step is blocked, or why it waits or has failed."""
    if culprit := pipeline.culprit(step.jobs):
        reason = f": {culprit.reason}" if culprit.reason else ""
        return f"{_fate(culprit)}{reason}. Retry that job, and this one follows."
    troubled: Sequence[JobRow] = [job for job in step.jobs if job.state in ("failed", "lost")]
    job = next((job for job in (*troubled, *step.jobs) if job.reason), None)
    if job is None:
        return ""
    return f"#{job.ref} {job.name}: {job.reason}" if step.is_sweep else job.reason or ""


def _fate(job: JobRow) -> str:
    verb = {"failed": "failed", "done": "diverged", "blocked": "is blocked"}.get(job.state)
    return f"#{job.ref} {job.name} {verb or f'was {job.state}'}"
