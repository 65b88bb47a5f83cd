"""`gpudeck status`: print one line that counts the jobs."""

from __future__ import annotations

from gpudeck.console.cli.arguments import JSON, Arguments, Command
from gpudeck.console.cli.output import (
    open_deck,
    print_json,
)

DAY = 86400


def status(arguments: Arguments) -> int:
    deck = open_deck()
    deck.catch_up()
    if arguments.flags.get("json"):
        print_json(deck.counts(DAY, unmanaged=True))
        return 0
    shown = ("running", "paused", "queued", "held", "blocked", "failed", "lost")
    counts = deck.counts(DAY, state=shown, unmanaged=True)
    parts = [f"{counts[word]} {word}" for word in (*shown, "diverged") if counts[word]]
    parts += ["(stuck)"] if deck.problem() else ["(stale)"] if deck.stale_sources() else []
    print(" ".join(parts) or "idle")
    return 0


COMMAND = Command(
    status,
    "Print one short line, for a tmux status bar",
    "",
    "tmux set -g status-right '#(gpudeck status)'",
    (JSON,),
    notes="A failed, lost or diverged job counts for a day, or until it is retried, replaced "
    "or removed.",
)
