"""Draws what models said to their sample prompts at one step, with runs side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import ClassVar, NamedTuple

from gpudeck.engine.model.answer import Answer
from gpudeck.engine.model.job import Job
from gpudeck.widgets.drawing.text import Line, fit, paragraph
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.metrics.panel import run_mark
from gpudeck.widgets.panel import Panel

_NARROWEST = 24  # columns; runs that do not fit go on a further row
_GAP: Line = [(" │ ", "faint")]


class RunAnswers(NamedTuple):
    """One run, and all of its answers in order."""

    job: Job
    answers: Sequence[Answer]


class AnswersPanel(Panel):
    """Shows each prompt above each run's answer. It follows the newest step until one is chosen."""

    BINDINGS: ClassVar[Keys] = [
        key("left", "answers.earlier", "The step before", "earlier", action="step(-1)"),
        key("right", "answers.later", "The next step", "later", action="step(1)"),
    ]
    _runs: Sequence[RunAnswers] = ()
    _steps: Sequence[int] = ()
    _chosen: int | None = None

    def show(self, runs: Sequence[RunAnswers]) -> None:
        self._runs = runs
        self._steps = sorted({answer.step for run in runs for answer in run.answers})
        self.redraw()

    @property
    def _step(self) -> int:
        return (
            self._chosen
            if self._chosen is not None and self._chosen in self._steps
            else self._steps[-1]
        )

    def status(self) -> Line:
        if not self._steps:
            return []
        place = f" ({self._steps.index(self._step) + 1}/{len(self._steps)})"
        return [(f"step {self._step:,}", "bold"), (place, "muted")]

    def content(self, width: int, height: int) -> list[Line]:
        if not self._steps:
            return paragraph(
                "No answers yet. A train job gives them with --sample-prompts.", width, "muted"
            )
        # Runs may evaluate at different steps, so each shows its newest answer up to this one.
        latest = [
            {answer.prompt: answer for answer in run.answers if answer.step <= self._step}
            for run in self._runs
        ]
        across = max(1, min(len(latest), (width + 3) // (_NARROWEST + 3)))
        size = (width + 3) // across - 3
        lines: list[Line] = []
        for prompt in dict.fromkeys(prompt for answers in latest for prompt in answers):
            lines += paragraph(prompt, width, "primary bold")
            cells = [self._cell(n, answers.get(prompt), size) for n, answers in enumerate(latest)]
            for start in range(0, len(cells), across):
                for row in zip_longest(*cells[start : start + across]):
                    parts = [part for cell in row for part in (*_GAP, *fit(cell or [], size))]
                    lines.append(parts[len(_GAP) :])
            lines.append([])
        return lines[:-1]

    def _cell(self, number: int, answer: Answer | None, width: int) -> list[Line]:
        text = answer.text.strip() if answer else ""
        lines = paragraph(
            text or ("(nothing)" if answer else "(not asked)"), width, "" if text else "muted"
        )
        if len(self._runs) == 1:
            return lines
        job, (mark, ink) = self._runs[number].job, run_mark(number)
        title: Line = [(mark, f"{ink} bold"), (f" #{job.ref} ", "muted")]
        if answer and answer.step != self._step:
            title.append((f"step {answer.step:,} ", "muted"))
        return [[*title, (job.name, ink)], *lines]

    def action_step(self, direction: int) -> None:
        if self._steps:
            place = max(0, self._steps.index(self._step) + direction)
            self._chosen = self._steps[place] if place < len(self._steps) - 1 else None
            self.redraw()
