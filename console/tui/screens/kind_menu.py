"""Asks which kind of form to open, for a new job or for the next step from some runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen, Screen
from textual.widgets import Label

from gpudeck.widgets.drawing.text import clean
from gpudeck.widgets.keys import Keys, declared_by, key, labels

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp

NEW = {
    "command": "Run a command",
    "train": "Train a model",
    "merge": "Merge models",
    "export": "Export a model",
    "eval": "Evaluate a model",
    "file": "Submit an experiment file or a batch script",
}
NEXT = {"merge": "Merge", "export": "Export", "eval": "Evaluate", "train": "Train further"}


class KindMenu(ModalScreen[None]):
    """Offers kinds by a letter each, and gives way to the form of the chosen one.

    With a kind `chosen` already, it shows nothing. `prepare` runs off the UI thread, and returns
    what makes the form. Keys typed in the meantime reach the form, and never the screen below.
    """

    app: BaseApp
    DEFAULT_CSS = "KindMenu .dialog { width: 56; }"
    BINDINGS: ClassVar[Keys] = [
        key("c", "kind.command", "A command", action="choose('command')"),
        key("t", "kind.train", "Train, or train further", action="choose('train')"),
        key("m", "kind.merge", "Merge", action="choose('merge')"),
        key("e", "kind.export", "Export", action="choose('export')"),
        key("v", "kind.eval", "Evaluate", action="choose('eval')"),
        key("f", "kind.file", "An experiment file or a batch script", action="choose('file')"),
        Binding("escape", "dismiss", priority=True),
        Binding("q", "leave", priority=True),
    ]

    def __init__(
        self,
        title: str,
        kinds: Mapping[str, str],
        prepare: Callable[[str], Callable[[], Screen[None]]],
        chosen: str | None = None,
    ) -> None:
        super().__init__()
        self._heading, self._kinds, self._prepare, self._chosen = title, kinds, prepare, chosen
        if chosen:
            self.styles.background = "transparent"
        self._typed_ahead: list[events.Key] = []

    def compose(self) -> ComposeResult:
        if self._chosen:
            return
        keys = {each.id: labels(each, self.app.keymap)[0] for each in declared_by(KindMenu)}
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(clean(self._heading))
            dialog.border_subtitle = "Esc close"
            for kind, text in self._kinds.items():
                yield Label(Content.assemble((keys[f"kind.{kind}"], "bold $primary"), f"  {text}"))

    def on_mount(self) -> None:
        if self._chosen:
            self.action_choose(self._chosen)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self._chosen:
            return action == "dismiss"
        return action != "choose" or parameters[0] in self._kinds

    def on_key(self, event: events.Key) -> None:
        if self._chosen:
            self._typed_ahead.append(event)
            event.stop()

    def action_leave(self) -> None:
        self.dismiss()

    def action_choose(self, kind: str) -> None:
        self._chosen = kind
        self.app.actions.run(partial(self._prepare, kind), self._ready, self._refused)

    def _ready(self, make_form: Callable[[], Screen[None]]) -> None:
        self.app.call_later(self._open, make_form)

    async def _open(self, make_form: Callable[[], Screen[None]]) -> None:
        app = self.app
        if self.is_active:
            self.dismiss()
            await app.push_screen(make_form())
            for event in self._typed_ahead:
                await app.on_event(events.Key(event.key, event.character))

    def _refused(self, error: Exception) -> None:
        self.app.tell(str(error), severity="error")
        if self.is_active:
            self.dismiss()
