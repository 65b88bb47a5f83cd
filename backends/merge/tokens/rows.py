"""An embedding table read in the order of another vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpudeck.backends.merge.step import StoredTensor
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import Array, spans

ABSENT = -1


class AlignedRows:
    """Reads a table whose rows are gathered from those of several models.

    Each row is the mean of the rows that `picks` names for it: usually one, and zeros for none.

    `picks` has a line for each of `tables`, with the row to take from it or ABSENT. Rows past
    the picks are padding: the mean of the others, so that no padding token becomes likely.
    """

    def __init__(self, tables: Sequence[StoredTensor | None], picks: Array, width: int) -> None:
        self._tables, self._picks, self._width = tables, picks, width

    def read(self, start: int, stop: int) -> Array:
        first, last = start // self._width, -(-stop // self._width)
        picks = self._picks[:, first:last]
        rows = np.zeros((last - first, self._width), FLOAT32)
        for table, wanted in zip(self._tables, picks, strict=True):
            if table:
                self._add(rows, table, wanted)
        counts = (picks != ABSENT).sum(axis=0)
        shared = np.flatnonzero(counts > 1)
        rows[shared] /= counts[shared, None].astype(FLOAT32)
        if len(counts) < len(rows):
            rows[len(counts) :] = self._mean_row
        return rows.reshape(-1)[start - first * self._width :][: stop - start]

    def _add(self, rows: Array, table: StoredTensor, wanted: Array) -> None:
        """Add a table's wanted rows, reading each run at once: vocabularies mostly agree."""
        present = np.flatnonzero(wanted != ABSENT)
        breaks = np.flatnonzero((np.diff(present) != 1) | (np.diff(wanted[present]) != 1)) + 1
        for run in filter(len, np.split(present, breaks)):
            start = int(wanted[run[0]]) * self._width
            values = cast(table.read(start, start + len(run) * self._width), FLOAT32)
            rows[run[0] : run[-1] + 1] += values.reshape(-1, self._width)

    @cached_property
    def _mean_row(self) -> Array:
        count = self._picks.shape[1]
        parts = (self.read(*span) for span in spans(count * self._width, multiple=self._width))
        total = sum(part.reshape(-1, self._width).sum(axis=0, dtype=np.float64) for part in parts)
        return np.asarray(total / count)
