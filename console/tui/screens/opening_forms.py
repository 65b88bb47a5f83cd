"""Makes the screens that lead to a form: for a new job, a next step, an edit or a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from gpudeck.console.tui.forms.fields import declared_fields
from gpudeck.console.tui.forms.filled import Start, start_from_job
from gpudeck.console.tui.forms.next_steps import next_step
from gpudeck.console.tui.screens.form import JobForm
from gpudeck.console.tui.screens.kind_menu import NEW, NEXT, KindMenu
from gpudeck.engine.model.job import Job, JobRow

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

Queued = Callable[[Sequence[Job]], None]


def menu_of_new(queued: Queued, kind: str | None) -> KindMenu:
    """Offer an empty form of each kind."""
    return KindMenu("New job", NEW, partial(_prepare, Start, queued), kind)


def menu_of_next(
    deck: Deck,
    runs: Sequence[JobRow],
    named: str,
    is_heading: bool,
    queued: Queued,
    kind: str | None,
) -> KindMenu:
    """Offer the steps that go on from these runs. Under a heading, only sound runs count."""
    start = partial(next_step, deck, refs=[run.ref for run in runs], sound_only=is_heading)
    return KindMenu(f"Use {named}", NEXT, partial(_prepare, start, queued), kind)


def form_of_job(deck: Deck, job: JobRow, queued: Queued) -> KindMenu:
    """Lead straight to the form that edits or copies a job."""
    prepare = partial(_prepare, lambda _: start_from_job(deck, job.ref), queued)
    return KindMenu("", {}, prepare, job.kind)


def _prepare(find: Callable[[str], Start], queued: Queued, kind: str) -> Callable[[], JobForm]:
    start = find(kind)
    declared_fields(start.kind)  # which imports the backend here, and not on the UI thread
    return partial(JobForm, start, queued)
