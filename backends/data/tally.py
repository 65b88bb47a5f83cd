"""Counts what became of a data set's rows, so that none is lost without a word."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError

BAD = "bad row"


@dataclass
class Tally:
    """How many rows were read, why some were left out, and which columns were used."""

    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    first_fault: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # the role of each that was used
    unused: dict[str, None] = field(default_factory=dict)  # a set that keeps its order

    @property
    def used(self) -> int:
        return self.rows - sum(self.dropped.values())

    def reject(self, source: DataSource, place: str, reason: object, *, is_first: bool) -> None:
        """Count a bad row if the user has allowed that, and raise otherwise."""
        fault = f"{place}: {reason}" + ("" if str(reason).endswith((".", "?")) else ".")
        if not source.skip_bad_rows:
            # With no good row yet, the fault more likely lies in the whole file.
            fix = "" if is_first else " Mend the row, or leave such rows out with --skip-bad-rows."
            raise UserError(fault + fix) from None
        self.dropped[BAD] += 1
        self.first_fault = self.first_fault or fault
