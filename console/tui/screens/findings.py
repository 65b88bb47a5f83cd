"""Shows what `doctor`, `inspect`, `limit` and `daemon status` print."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gpudeck.common.units import plural
from gpudeck.console.cli.run_summary import run_lines
from gpudeck.console.tui.background import EXPECTED_ERRORS
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.widgets.sections import Sections, SectionsPanel

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_TITLES = {"fault": "Faults", "warning": "Warnings", "ok": "In order"}


class FindingsScreen(DeckScreen):
    """Asks the deck one question, and shows the answer or why there is none."""

    def __init__(self, heading: str, find: Callable[[Deck], Sections | str]) -> None:
        super().__init__()
        self._panel, self._find, self._deck = SectionsPanel(heading), find, self.app.deck
        self.feed(self._fetch, self._panel.show, None)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> Sections | str:
        try:
            return self._find(self._deck)
        except EXPECTED_ERRORS as error:
            return str(error)


def checks(deck: Deck) -> Sections:
    """Return the doctor's findings, the faults first."""
    findings = deck.doctor()
    return [
        (title, [(f.check, "\n".join(filter(None, (f.detail, f.fix)))) for f in found])
        for status, title in _TITLES.items()
        for found in [[finding for finding in findings if finding.status == status]]
    ]


def past_run(path: str, deck: Deck) -> Sections:
    """Return what can be read of the run at a path."""
    run = deck.inspect(path, history=False)
    found = run.summary
    facts = found.progress, found.metrics, found.best, found.diagnosis, run.params, run.provenance
    lines = [
        (label, cell[0] if isinstance(cell, tuple) else cell) for label, cell in run_lines(*facts)
    ]
    origins = [(name, f"{each.place}: {each.text or ''}") for name, each in run.origins.items()]
    return [(run.name, [("Path", path), *lines]), ("Read from", origins)]


def limits(deck: Deck) -> Sections | str:
    """Return the caps on GPUs."""
    caps = [(group or "the whole deck", plural(n, "GPU")) for group, n in deck.limits().items()]
    return [("At most", caps)] if caps else "No limits are set."


def daemon(deck: Deck) -> str:
    """Say whether the daemon runs, and what keeps the queue from advancing."""
    pid = deck.daemon_pid()
    state = f"running, as process {pid}" if pid else "not running"
    return f"The daemon is {state}. {deck.problem() or ''}".strip()
