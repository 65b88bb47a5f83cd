"""Asks before something that cannot be undone. Only `y` agrees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.drawing.text import Line
from gpudeck.widgets.keys import Keys
from gpudeck.widgets.question import QuestionPanel


class Confirm(ModalScreen[None]):
    """Asks a question about some jobs or other lines, and calls `then` if the user agrees."""

    BINDINGS: ClassVar[Keys] = [
        Binding("y,Y", "agree", priority=True),
        Binding("n,N,q,escape", "dismiss", priority=True),
    ]

    def __init__(
        self,
        question: str,
        jobs: Sequence[JobRow],
        note: str,
        then: Callable[[], None],
        about: Sequence[Line] = (),
    ) -> None:
        super().__init__()
        self._panel = QuestionPanel(question, jobs, note, about)
        self._then = then

    def compose(self) -> ComposeResult:
        yield self._panel

    def action_agree(self) -> None:
        self.dismiss()
        self._then()
