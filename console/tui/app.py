"""Joins the screens, the themes and the user's settings into the Textual app."""

from __future__ import annotations

import os
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.filter import LineFilter
from textual.screen import Screen

from gpudeck.common.errors import suggest
from gpudeck.console.tui import themes
from gpudeck.console.tui.base_app import BaseApp
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.console.tui.screens.dashboard import Dashboard
from gpudeck.engine.model.digest import counts_text
from gpudeck.widgets.drawing.ascii import AsciiOnly
from gpudeck.widgets.field import Field
from gpudeck.widgets.keys import Keys

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


class ConsoleApp(BaseApp, inherit_bindings=False):
    """Opens on the dashboard, with the theme and the keys that the settings ask for."""

    TITLE = "gpudeck"
    CSS_PATH = "app.tcss"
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
        super().__init__(deck, title or deck.host, ansi_color=colourless or None)
        self._usual_warn, self._wanted_theme = deck.warn, deck.settings.theme
        self._roam, self._has_typed = roam, False
        self.animation_level = "none"
        self._last_filters = [AsciiOnly()] if ascii_only else []
        for theme in (themes.DARK, themes.LIGHT, themes.TERMINAL):
            self.register_theme(theme)
        name = self._wanted_theme
        if colourless or name not in self.available_themes:
            name = themes.default_theme(
                None if colourless else self.console.color_system, os.environ
            )
        self.theme = name

    def get_default_screen(self) -> Screen[None]:
        return Dashboard(roam=self._roam)

    def listeners(self) -> list[DeckScreen]:
        stack = self.screen_stack
        return [screen for screen in stack if isinstance(screen, DeckScreen) and screen.is_mounted]

    def help_screen(self) -> Screen[None]:
        from gpudeck.console.tui.screens.help import HelpScreen

        return HelpScreen()

    def on_mount(self) -> None:
        self.set_keymap(self.keymap)
        self.deck.warn = partial(self.tell, severity="warning")
        self.monitor.start()
        self.call_after_refresh(self._check_settings)
        self.call_after_refresh(self.absence.user_is_here, self._open_on_digest)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.MouseDown) and not self.size.contains(*event.screen_offset):
            return  # Textual would drop the focus, and the next key would go to another panel
        if isinstance(event, events.Key) and not event.is_forwarded:
            self._has_typed = True
            self.drop_seen_toasts()
            self.absence.user_is_here(self._mention_digest)
        field = self.focused if isinstance(event, events.Key | events.Paste) else None
        if not (isinstance(field, Field) and not event.is_forwarded and field.take(event)):
            await super().on_event(event)

    def _open_on_digest(self, ended: Mapping[str, int]) -> None:
        """Show what happened while the user was away, unless they have begun something else."""
        if self._has_typed or not isinstance(self.screen, Dashboard):
            self._mention_digest(ended)
        else:
            self.screen.show_digest()

    def _mention_digest(self, ended: Mapping[str, int]) -> None:
        key = self.keymap.get("dashboard.digest", "D")
        self.tell(f"{counts_text(ended)}. {key} shows the digest.", "Since you left", "warning")

    def on_unmount(self) -> None:
        self.monitor.stop()
        self.deck.warn = self._usual_warn

    def _check_settings(self) -> None:
        """Warn of a theme or an action that the settings name and that does not exist."""
        theme = self._wanted_theme
        if theme and theme not in self.available_themes:
            advice = suggest(theme, self.available_themes)
            self.tell(f"The settings name an unknown theme '{theme}'.{advice}", severity="warning")
        if self.keymap:
            from gpudeck.console.tui.screens.help import binding_ids

            for id in sorted(set(self.keymap) - set(known := binding_ids())):
                message = f"The settings give a key to an unknown action '{id}'."
                self.tell(message + suggest(id, known), severity="warning")

    def _fatal_error(self) -> None:
        """Leave with a plain traceback. Textual's shows local variables, which may hold secrets."""
        self.panic(Text(traceback.format_exc()))

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._last_filters]

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if hasattr(event.widget, "cursor_blink"):  # blinking costs 2.5 kB/s
            event.widget.cursor_blink = False
