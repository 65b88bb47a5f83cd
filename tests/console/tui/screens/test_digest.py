"""The digest, by its key and after an absence."""

import os
import time

from tests.support.screens import screen_text, shown


def leave(deck, minutes):
    deck.note_presence()
    os.utime(f"{deck.folder.home}/.seen", (0, time.time() - 60 * minutes))


async def test_the_console_opens_on_the_digest_only_after_an_absence(deck, console):
    deck.wait(deck.run("echo 'KeyError: [/b]'; false", name="broken"))
    leave(deck, 40)
    async with console(size=(80, 24)) as pilot:
        await shown(pilot.app, "Since you left", "The last 40m", "1 failed", "[/b]")
        await pilot.press("q")
        await shown(pilot.app, "1 Queue")
    async with console(size=(80, 24)) as pilot:
        await pilot.press("D")
        await shown(pilot.app, "Digest", "The last 12h", "1 failed")
        assert "Since you left" not in screen_text(pilot.app)


async def test_a_console_that_was_left_open_tells_at_the_first_key(deck, console, monkeypatch):
    monkeypatch.setattr("gpudeck.console.tui.absence._BETWEEN_NOTES", 0)
    deck.wait(deck.run(["true"]))
    async with console() as pilot:
        await pilot.press("D")
        await shown(pilot.app, "The last 12h")
        await pilot.press("q")
        pilot.app.actions.run(lambda: leave(deck, 120))
        await pilot.press("D")
        await shown(pilot.app, "The last 2h", "1 done. D shows the digest.")
