"""Tells the user how the jobs that a command waited for have ended."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.console.cli.output import say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import outcome_of

_MOST_NAMED = 10


def report_outcomes(deck: Deck, rows: Sequence[JobRow]) -> int:
    """Say which jobs diverged or did not succeed, and return the exit code.

    A job that diverged but exited 0 is `done`, and so leaves the exit code at 0.
    """
    failed = [row.id for row in rows if row.state not in ("done", "pruned") and not row.host]
    successors, waited = deck.successors(failed) if failed else {}, {row.ref for row in rows}
    # Where a job and the one that replaced it were both awaited, the newer speaks for the two.
    rows = [row for row in rows if row.host or str(successors.get(row.id)) not in waited]
    diverged = [row for row in rows if outcome_of(row.state, row.reason) == "diverged"]
    unsuccessful = [row for row in rows if row.state not in ("done", "pruned")]
    _name_last(deck, diverged, "diverged too")
    _name_last(deck, unsuccessful, "did not succeed either")
    return 1 if unsuccessful else 0


def _name_last(deck: Deck, rows: Sequence[JobRow], about_the_rest: str) -> None:
    named = rows[-_MOST_NAMED:]
    successors = deck.successors(row.id for row in named if not row.host) if named else {}
    for row in named:
        newer = None if row.host else successors.get(row.id)
        note = f". #{newer} has replaced it; `gpudeck rm {row.id}` forgets it." if newer else ""
        say(f"#{row.ref} {row.name}: {row.state}{f', {row.reason}' if row.reason else ''}{note}")
    if len(rows) > len(named):
        say(f"{len(rows) - len(named)} earlier jobs {about_the_rest}.")
