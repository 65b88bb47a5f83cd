"""Opens the console on this terminal."""

from __future__ import annotations

import gc
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


def run_console(deck: Deck, *, title: str | None = None, roam: bool = False) -> None:
    """Run the console until the user quits or the terminal goes away. Jobs keep running.

    With `roam`, the cursor goes from one running job to the next until the user moves it.
    """
    # Starting makes little garbage, yet collecting took a tenth of its time. And once the
    # modules and rows are frozen, a full collection no longer holds a key up for 30 ms.
    gc.disable()
    sys.setswitchinterval(0.001)  # a key crosses three threads, and may wait this long for each
    import asyncio

    from gpudeck.console.tui import terminal
    from gpudeck.console.tui.app import ConsoleApp

    for name in ("COLUMNS", "LINES"):  # if exported, they would outrank the size at every resize
        os.environ.pop(name, None)
    if os.isatty(1) and not os.isatty(2):  # Textual draws on stderr, so `2>log` would hide it
        os.dup2(1, 2)
    ascii_only = not terminal.locale_is_utf8(terminal.original_environment())
    app = ConsoleApp(deck, title=title, roam=roam, ascii_only=ascii_only)

    def collect_again() -> None:
        gc.freeze()
        gc.enable()

    async def run() -> None:
        asyncio.get_running_loop().call_later(1.5, collect_again)
        with terminal.exit_with_terminal(app.exit):
            await app.run_async()

    try:
        asyncio.run(run())
    finally:
        gc.enable()
    app.actions.finish(timeout=3)
    app.deletions.finish(timeout=60)
    if app.return_code:
        raise SystemExit(app.return_code)
