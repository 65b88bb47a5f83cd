"""The Textual app: a deck, the threads that talk to it, and the screens."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding
from textual.filter import LineFilter
from textual.notifications import SeverityLevel
from textual.screen import Screen

from gpudeck.common.errors import suggest
from gpudeck.console import terminal, themes
from gpudeck.console.feed import ActionQueue
from gpudeck.console.monitor import Monitor
from gpudeck.console.screens.dashboard import Dashboard
from gpudeck.widgets.drawing.ascii import AsciiOnly
from gpudeck.widgets.drawing.text import clean
from gpudeck.widgets.keys import Keys

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


class ConsoleApp(App[None], inherit_bindings=False):
    TITLE = "gpudeck"
    CSS_PATH = "root.tcss"
    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[Keys] = [
        Binding("ctrl+c,ctrl+q", "quit", show=False, priority=True),
        Binding("ctrl+z", "suspend_process", show=False, priority=True),
    ]

    def __init__(
        self, deck: Deck, *, title: str | None = None, roam: bool = False, ascii_only: bool = False
    ) -> None:
        colourless = bool(os.environ.get("NO_COLOR"))
        # With the terminal's own colours, NO_COLOR gives none at all, and not greys.
        super().__init__(ansi_color=colourless or None)
        self.deck, self._usual_warn = deck, deck.warn
        settings = deck.settings
        self.keymap, self._wanted_theme = dict(settings.keys), settings.theme
        self.monitor = Monitor(self, deck, title or deck.host)
        self.errands = ActionQueue(self, lambda error: self.tell(str(error), severity="error"))
        self._roam = roam
        self.animation_level = "none"
        self._last_filters = [AsciiOnly()] if ascii_only else []
        for theme in (themes.DARK, themes.LIGHT, themes.TERMINAL):
            self.register_theme(theme)
        name = settings.theme
        if colourless or name not in self.available_themes:
            name = themes.default_theme(
                None if colourless else self.console.color_system, os.environ
            )
        self.theme = name

    def get_default_screen(self) -> Screen[None]:
        return Dashboard(roam=self._roam)

    def on_mount(self) -> None:
        self.set_keymap(self.keymap)
        self.deck.warn = partial(self.tell, severity="warning")
        self.monitor.start()
        self.call_after_refresh(self._check_settings)

    def on_unmount(self) -> None:
        self.monitor.stop()
        self.deck.warn = self._usual_warn

    def _check_settings(self) -> None:
        theme = self._wanted_theme
        if theme and theme not in self.available_themes:
            advice = suggest(theme, self.available_themes)
            self.tell(f"The settings name an unknown theme '{theme}'.{advice}", severity="warning")
        if self.keymap:
            from gpudeck.console.screens.help import binding_ids

            for id in sorted(set(self.keymap) - set(known := binding_ids())):
                message = f"The settings give a key to an unknown action '{id}'."
                self.tell(message + suggest(id, known), severity="warning")

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._last_filters]

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if hasattr(event.widget, "cursor_blink"):  # blinking costs 2.5 kB/s
            event.widget.cursor_blink = False

    def tell(self, message: str, title: str = "", severity: SeverityLevel = "information") -> None:
        """A toast, whose text may come from a job. Any thread may call this."""
        text = "\n".join(map(clean, message.splitlines()))
        timeout = 2.5 if severity == "information" else 10
        self.notify(text, title=clean(title), severity=severity, timeout=timeout, markup=False)

    def copy(self, text: str, what: str) -> None:
        text = "\n".join(map(clean, text.split("\n")))
        self.copy_to_clipboard(text)
        self.errands.run(partial(terminal.copy_through_tmux, text))
        self.tell(f"Copied {what}.")
