"""Defines the keys for a job that failed: one applies the advice, and one opens the line."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypeVar

from textual.app import SuspendNotSupported
from textual.binding import Binding

from gpudeck.common.errors import UserError
from gpudeck.common.units import plural
from gpudeck.console.tui.background import EXPECTED_ERRORS, ActionQueue
from gpudeck.console.tui.screens.job_actions import JobActionsScreen
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import State
from gpudeck.widgets.drawing.text import Line, paragraph
from gpudeck.widgets.keys import Keys, key

if TYPE_CHECKING:
    from gpudeck.engine.model.failure import Remedy, SourceLine

T = TypeVar("T")

_FAILED: tuple[State, ...] = ("failed",)
_QUESTION_WIDTH = 50
_MOST_LISTED = 4


class FailureKeys(JobActionsScreen):
    """Adds the keys that mend a failed job to a screen."""

    BINDINGS: ClassVar[Keys] = [
        key("M", "job.mend", "Mend a failure: retry with more memory, time or GPU; asks", "mend"),
        key("V", "job.open_error", "Open the failing line in your editor", "open line"),
    ]
    _looking = False

    def hint(self, binding: Binding) -> str:
        job = self.job if self.job and self.job.state == "failed" else None
        if binding.id in ("job.mend", "job.open_error"):
            applies = job and (job.managed or binding.id != "job.mend")
            return binding.description if applies else ""
        if job and binding.id == "job.remove":  # at 80 columns, its room goes to the details
            return ""
        return super().hint(binding)

    def _look_up(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """Work on a thread of its own, so that a slow cluster or disk holds up no cancel."""

        def done(result: T) -> None:
            self._looking = False
            if self.is_active:  # or else the user has gone on to something else
                then(result)

        def failed(error: Exception) -> None:
            self._looking = False
            self.app.tell(str(error), severity="warning")

        if self._looking:
            self.app.tell("Still looking at the failure…")
            return
        self._looking, queue = True, ActionQueue(self, failed)
        queue.run(work, done)
        queue.finish(0)

    def action_mend(self) -> None:
        if jobs := self._chosen_in(_FAILED, "mend"):
            self._look_up(partial(self.app.deck.plan_mend, *jobs), partial(self._offer_mend, jobs))

    def _offer_mend(self, jobs: Sequence[JobRow], plan: Sequence[Remedy]) -> None:
        from gpudeck.console.tui.screens.confirm import Confirm

        remedies = {remedy.ref: remedy for remedy in plan if remedy.changes}
        if not remedies:
            for remedy in plan[:1]:
                self.app.tell(str(remedy.reason), f"Nothing to apply to #{remedy.ref}", "warning")
            return
        jobs = [job for job in jobs if job.ref in remedies]
        mend = partial(self.app.deck.mend, list(remedies.values()))
        agreed = partial(self._apply, lambda *_: mend(), jobs, "Retrying")
        who = f"#{jobs[0].ref}" if len(jobs) == 1 else plural(len(jobs), "job")
        question = f"Retry {who} with other options?"
        self.app.push_screen(Confirm(question, jobs, "", agreed, list(_plan_lines(plan))))

    def action_open_error(self) -> None:
        if job := self.job:
            self._look_up(partial(_find_line, self, job), lambda found: self._edit(job, *found))

    def _edit(self, job: JobRow, place: SourceLine, command: list[str]) -> None:
        from gpudeck.console.tui.editor import edit
        from gpudeck.console.tui.screens.confirm import Confirm

        changed, problem = False, None
        try:
            with self.app.suspend():
                try:  # the console would not come back after an error
                    changed = edit(command, place.path)
                except EXPECTED_ERRORS as error:
                    problem = str(error)
        except SuspendNotSupported:
            problem = "An editor needs a terminal."
        if problem:
            self.app.tell(f"{problem} {_where(place)}", severity="error")
        elif changed and job.managed:
            retry = partial(self._apply, self.app.deck.retry, [job], "Retrying")
            note = f"You changed {os.path.basename(place.path)}."
            question = f"Retry #{job.ref} with the edited code?"
            self.app.push_screen(Confirm(question, [job], note, retry))


def _find_line(screen: FailureKeys, job: JobRow) -> tuple[SourceLine, list[str]]:
    from gpudeck.console.tui.editor import editor_command

    place = screen.app.deck.failing_line(job.ref)
    try:
        return place, editor_command(*place, os.environ)
    except UserError as error:
        raise UserError(f"{error} {_where(place)}") from None


def _where(place: SourceLine) -> str:
    return f"The job failed at {place.path}:{place.line}."


def _plan_lines(plan: Sequence[Remedy]) -> Iterator[Line]:
    """Draw each change once, with how many jobs it is for, and then what to know of the rest."""
    changes = Counter(", ".join(remedy.words) for remedy in plan if remedy.changes)
    yield []
    for words, count in changes.most_common(_MOST_LISTED):
        share = f" ({plural(count, 'job')})" if len(plan) > 1 else ""
        yield from paragraph(words + share, _QUESTION_WIDTH, "bold")
    if len(changes) > _MOST_LISTED:
        yield [(f"and {plural(len(changes) - _MOST_LISTED, 'other change')}", "muted")]
    for warning in [each for remedy in plan for each in remedy.warnings][:1]:
        yield from paragraph(warning, _QUESTION_WIDTH, "warning")
    if left := [remedy for remedy in plan if not remedy.changes]:
        others = f" and {len(left) - 1:,} more" if left[1:] else ""
        text = f"Not #{left[0].ref}{others}. {left[0].reason}"
        yield from paragraph(text, _QUESTION_WIDTH, "muted")[:3]
