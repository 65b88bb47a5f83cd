"""Records which settings file the daemon reads."""

import os
from collections.abc import Callable

from gpudeck.engine.settings.config_file import settings_path
from gpudeck.engine.store.queries import ACTIVE
from gpudeck.engine.store.writes import Transaction


def adopt_settings(store: Transaction, warn: Callable[[str], None]) -> None:
    """Have the daemon read our settings file, unless jobs are under way with another."""
    ours, current = settings_path(), store.fact("settings")
    if current not in (None, ours) and os.path.exists(current) and store.any(ACTIVE):
        warn(f"The queue keeps to the settings in {current} while it has jobs.")
    else:
        store.set_fact("settings", ours)
