"""Puts the metric histories of several jobs in one table."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from gpudeck.common.compressed_list import CompressedList
from gpudeck.console.cli.output import csv_cell

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


class Histories:
    """Holds the rows of several jobs, compressed, as the header needs the names of them all."""

    def __init__(self, deck: Deck, jobs: Sequence[str]) -> None:
        self._refs = [int(ref) if ref.isdecimal() else ref for ref in jobs]
        self._histories = CompressedList[list[dict[str, float]]]()
        names = dict.fromkeys(["job", "step"] if len(jobs) > 1 else ["step"])
        for job in jobs:
            rows = deck.metrics(job)
            if len(jobs) > 1 and any("job" in row for row in rows):
                rows = [{"metric_job" if k == "job" else k: v for k, v in r.items()} for r in rows]
            names.update((name, None) for row in rows for name in row)
            self._histories.append(rows)
        self.names = list(names)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for ref, rows in zip(self._refs, self._histories, strict=True):
            yield from ({"job": ref, **row} for row in rows) if self._refs[1:] else rows

    def write_csv(self, file: TextIO) -> None:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(csv_cell, self.names))
        writer.writerows([csv_cell(row.get(name)) for name in self.names] for row in self)
