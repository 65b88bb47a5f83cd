"""Shows the disk that outputs take, and lists checkpoints before it deletes any."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.common.errors import UserError
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.engine.model.disk import DiskUse, Trim, amount, going
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.disk import DiskPanel, TrimPanel
from gpudeck.widgets.keys import Keys, key


class DiskScreen(DeckScreen):
    """Measures the outputs of some jobs once, away from the keys."""

    def __init__(self, jobs: Sequence[JobRow]) -> None:
        super().__init__()
        self._jobs, self._panel = list(jobs), DiskPanel()
        self.feed(self._fetch, self._panel.show, None)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> list[DiskUse] | str:
        try:
            return self.app.deck.disk_use(self._jobs)
        except (UserError, OSError) as error:
            return str(error)


class TrimScreen(DeckScreen):
    """Lists the checkpoints of some runs. A `y` typed before the list shows does nothing."""

    BINDINGS: ClassVar[Keys] = [
        key("y", "trim.agree", "Delete the listed checkpoints", "delete"),
        key("n", "trim.decline", "Keep them all", "keep all", action="leave"),
    ]

    def __init__(self, jobs: Sequence[JobRow]) -> None:
        super().__init__()
        self._jobs, self._panel = list(jobs), TrimPanel()
        self._plan: list[Trim] = []
        self.feed(self._fetch, self._take, None)

    def panels(self) -> ComposeResult:
        yield self._panel

    def hint(self, binding: Binding) -> str:
        return binding.description if going(self._plan)[0] else ""

    def _fetch(self) -> list[Trim] | str:
        try:
            return self.app.deck.plan_trim(self._jobs)
        except (UserError, OSError) as error:
            return str(error)

    def _take(self, plan: list[Trim] | str) -> None:
        self._panel.show(plan)
        self.call_after_refresh(self._offer_to_delete, [] if isinstance(plan, str) else plan)

    def _offer_to_delete(self, plan: list[Trim]) -> None:
        self._plan = plan
        self.show_hints()

    def action_agree(self) -> None:
        app, plan = self.app, self._plan
        if going(plan)[0]:
            self._plan = []
            app.tell(f"Deleting {amount(plan)}…")
            app.deletions.run(
                partial(app.deck.trim, plan), lambda done: app.tell(f"Deleted {amount(done)}.")
            )
            app.pop_screen()
