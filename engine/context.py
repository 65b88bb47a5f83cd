"""Holds what the parts behind one `Deck` share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.store.store import Store

if TYPE_CHECKING:
    from gpudeck.engine.settings.config_file import Settings


class DeckContext:
    """A deck's folder, its open store, its settings, and the way to warn its user."""

    def __init__(self, folder: DeckFolder, warn: Callable[[str], None]) -> None:
        self.folder, self.warn = folder, warn
        self.store = Store(folder, warn, lambda: wake.end_daemon(folder))

    @property
    def settings(self) -> Settings:
        """Read the settings as they are now, or raise if the file has a mistake."""
        from gpudeck.engine.settings.config_file import load_settings, settings_path

        return load_settings(settings_path(), self.folder.runtime("settings.json"))
