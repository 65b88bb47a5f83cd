"""Holds the figures that have been read for the queue, and chooses the columns that show them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from gpudeck.engine.model.figures import LOSS, Figure, Ranking, Values
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.queue.arrangement import OWN_COLUMNS, Fold, View
from gpudeck.widgets.queue.figures import figure_text, figure_title

_MOST_RANKINGS = 200


class Wanted(NamedTuple):
    """Says whose figures the queue needs: those of the rows in view, and a page to either side."""

    rows: Sequence[JobRow] = ()  # all that there are
    near: Sequence[int] = ()  # indices of rows
    sweeps: Mapping[Fold, Sequence[int]] = {}  # the listed points of each


class Sheet:
    """Keeps the cells of the rows near the view, and the rankings of the sweeps seen lately."""

    def __init__(self) -> None:
        self.rankings: dict[Fold, Ranking] = {}
        self._values: Mapping[str, Values] = {}
        self._widths: dict[Figure, int] = {}  # they only grow, so that the columns hold still

    def take(self, values: Mapping[str, Values], rankings: Mapping[Fold, Ranking]) -> list[Fold]:
        """Keep what has been read, and return the sweeps whose order is new."""
        known, self._values = self.rankings, values
        moved = [f for f, new in rankings.items() if known.get(f, Ranking()).places != new.places]
        others = [pair for pair in known.items() if pair[0] not in rankings]
        self.rankings = {**dict(others[-_MOST_RANKINGS:]), **rankings}
        return moved

    def text(self, row: JobRow, figure: Figure) -> str:
        values = self._values.get(row.ref, {})
        return figure_text(figure, values[figure]) if figure in values else ""

    def columns(
        self, view: View, rows: Sequence[JobRow], current: Fold | None
    ) -> tuple[list[Figure], dict[Figure, int]]:
        """Return the figures to show for these rows, from left to right, and then their widths.

        The widths come in the order of their claims to room: the sorted figure, the user's own,
        and then those of the `current` sweep and of the others.
        """
        folds = dict.fromkeys((row.group, row.sweep) for row in rows if row.sweep)
        if OWN_COLUMNS in view.hidden or not view.grouped:
            folds = {}
        sorted_by = [view.order] if isinstance(view.order, Figure) else []
        order = list(dict.fromkeys([*view.columns, *self._own(folds), *sorted_by]))
        first = [current] if current and current in folds else []
        claims = dict.fromkeys([*sorted_by, *view.columns, *self._own(first), *order])
        return order, {figure: self._width(figure, rows) for figure in claims}

    def _own(self, folds: Iterable[Fold]) -> list[Figure]:
        """List the results and the parameters of some sweeps. The loss has a column already."""
        rankings = [self.rankings[fold] for fold in folds if fold in self.rankings]
        return [f for each in rankings for f in (*each.results, *each.params) if f != LOSS]

    def _width(self, figure: Figure, rows: Sequence[JobRow]) -> int:
        texts = (figure_title(figure), *(self.text(row, figure) for row in rows))
        self._widths[figure] = max(self._widths.get(figure, 0), *map(cell_len, texts))
        return self._widths[figure]
