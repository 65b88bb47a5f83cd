"""Writes a comparison to a file, as a figure or a table. It blocks, so it runs as an action."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.console.cli.tables.formats import write_report
from gpudeck.console.cli.tables.histories import Histories
from gpudeck.engine.model.seed_report import FIGURE_FORMATS

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_TABLES = {"tex": "latex", "md": "md", "csv": "csv", "json": "json"}
ENDINGS = " ".join(f".{ending}" for ending in (*FIGURE_FORMATS, *_TABLES))


def write_results(
    deck: Deck, refs: Sequence[str], over: str | None, metrics: Sequence[str], log: bool, path: str
) -> None:
    """Write what `gpudeck plot` or `gpudeck report` would, as the path's ending says."""
    ending = os.path.splitext(path)[1][1:].lower()
    if ending in FIGURE_FORMATS:
        deck.plot(refs, output=path, metric=list(metrics), over=over, log=log)
        return
    if ending not in _TABLES:
        raise UserError(f"End the name with one of {ENDINGS}")
    rows, text = deck.report(refs, over=over) if over else deck.report(refs), io.StringIO()
    if ending == "json":
        text.write(strict_json.dumps([row.to_json() for row in rows], indent=2) + "\n")
    else:
        write_report(rows, _TABLES[ending], text)
    _save(path, text)


def write_histories(deck: Deck, refs: Sequence[str], path: str) -> None:
    """Write what `gpudeck metrics --csv` would."""
    Histories(deck, refs).write_csv(text := io.StringIO())
    _save(path, text)


def _save(path: str, text: io.StringIO) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_atomic(os.path.realpath(path), text.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
