"""Spells out the rows of a table as `name: value` pairs, which can be read like any other line."""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from gpudeck.engine.readers.log.labels import Counts, counted_by
from gpudeck.engine.readers.metrics.names import is_score, is_training_loss
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import holds_any

_HEADER_WORDS = ("loss", "epoch", "step", "iter", "map", "reward", "episode", "gen", "round")
# In prose these words mean other things, and at the head of the first column they count.
_FIRST_COLUMNS = {"e": "epoch", "gen": "iteration", "round": "iteration"}
_RULED = re.compile(r" *[|│┃\t] *")
_SEPARATORS = (re.compile(r" *[|│┃\t,;][|│┃\t ]*| {2,}"), re.compile(r"[|│┃\s,;]+"))
_VALUE = re.compile(r"[-+]?\.?\d[\d.:/e+-]{0,40}[a-z%]{0,3}\*?|nan|inf|-+|n/a|none|no_log")
_LOOSE_UNIT = re.compile(r"(?<=\d) +(?=(?:%|m?s|sec|min|[kmg]i?b)(?![^\s|]))")
_QUALIFIER = re.compile(r"\b(train|training|val|valid|validation|test|eval|dev|avg)\.? (?=[a-z])")
_PAIR = re.compile(r"\| ( *)([^|\s][^|]{0,80}?) *\| *([^|\s]{0,40}) *\|")
_MOST_PAIRS = 200


class _Header(NamedTuple):
    """The names of a table's columns, in each way that its line can be split."""

    splits: tuple[tuple[str, ...], ...]
    whole: bool  # its rows are the run's reports, and not a detector's results by class


class Tables:
    """Knows the latest header rows, and gathers a table that has one pair on each line."""

    def __init__(self) -> None:
        self.changes = 0  # of the headers
        self._headers: deque[_Header] = deque(maxlen=3)
        self._pairs: list[str] = []
        self._section = ""
        self._offset: int | None = None

    @property
    def gathering(self) -> bool:
        return bool(self._pairs)

    def spell_out(self, lowered: str) -> str | None:
        """Return a row as pairs, "" for a header, and None for any other text."""
        if len(lowered) > 500:
            return None
        if self._headers and (row := self._row(lowered) or self._ruled_row(lowered)):
            return row
        if lowered[lowered.rfind(" ") + 1 :][:1].isdigit():
            return None
        if holds_any(lowered, _HEADER_WORDS) and (header := _header(lowered)):
            if header not in self._headers:
                self._headers.appendleft(header)
                self.changes += 1
            return ""
        return None

    def gather(self, line: Line) -> bool:
        """Keep a line such as `| loss | 0.03 |`, and return False for any other."""
        pair = _PAIR.fullmatch(line.text) if line.text.startswith("| ") else None
        if pair is None:
            return False
        indent, name, value = pair.groups()
        if not self._pairs:
            self._offset = line.offset
        if not value:
            self._section = name if name.endswith("/") else ""
        elif len(self._pairs) < _MOST_PAIRS:
            self._pairs.append(f"{self._section if indent else ''}{name}: {value}")
        return True

    def gathered(self) -> Line:
        """Return the pairs so far as one line, and forget them."""
        pairs, self._pairs, self._section = self._pairs, [], ""
        return Line(", ".join(pairs), self._offset)

    def _row(self, lowered: str) -> str | None:
        text = _LOOSE_UNIT.sub("", lowered.replace("no log", "no_log").replace("/ ", "/"))
        cells = _cells(_SEPARATORS[1], text)
        count = 0
        while count < len(cells) and _VALUE.fullmatch(cells[-1 - count]):
            count += 1
        if count < 2 or (count < len(cells) and _names_a_number(cells[-count - 1])):
            return None
        for header in self._headers:
            for names in header.splits:
                # A logger's prefix may stand before both, so the columns are counted from the end.
                more = count > len(names) and _is_time(cells[-len(names) - 1])
                if header.whole and (count == len(names) or more):
                    return _paired(names, cells)
                # A detector's results over all classes.
                if not header.whole and count == len(names) - 1 and "all" in cells[:1]:
                    return f"val: {_paired(names[1:], cells, scores_only=True)}"
        return None

    def _ruled_row(self, lowered: str) -> str | None:
        """Return a row that starts with a count and is ruled into cells, which may hold words."""
        cells = _RULED.split(lowered.strip(" |│┃\t"))
        if len(cells) < 3 or not cells[0].isdigit():
            return None
        for header in self._headers:
            if header.whole and header.splits and len(header.splits[0]) == len(cells):
                return _paired(header.splits[0], cells)
        return None


def _cells(separator: re.Pattern[str], text: str) -> list[str]:
    cells = [cell for cell in separator.split(text.strip()) if cell]
    while cells and not any(map(str.isalnum, cells[-1])) and cells[-1] != "-":
        cells.pop()  # a mark for the best row
    return cells


def _names_a_number(word: str) -> bool:
    return word.isalpha() and (is_score(word) or bool(counted_by([word])))


def _is_time(cell: str) -> bool:
    return cell == "-" or ":" in cell or len(cell) == 3


def _paired(names: tuple[str, ...], cells: list[str], *, scores_only: bool = False) -> str:
    pairs = zip(names, cells[-len(names) :], strict=True)
    return ", ".join(f"{n}: {cell}" for n, cell in pairs if not scores_only or is_score(n))


def _header(lowered: str) -> _Header | None:
    text = re.split(r"\b(?:info|debug)\b\W*|\] ", lowered)[-1]
    if re.search(r"[:=] *\S|(?<![\w@.:-])[-+]?\d(?!\d?%)|[.!]$", text.replace("@.5:", "@.5-")):
        return None
    joined = _QUALIFIER.sub(r"\1_", text)
    splits = []
    for names in (_cells(_SEPARATORS[0], text), _cells(_SEPARATORS[1], joined)):
        cleaned = [re.sub(r"[^\w@/. -]+|\b\d+%", " ", name).strip() or "-" for name in names]
        splits.append((*(_FIRST_COLUMNS.get(name, name) for name in cleaned[:1]), *cleaned[1:]))
    every = [name for names in splits for name in names]
    counted = any(counted_by([name]) != Counts.UNKNOWN for name in every)
    whole = counted or any(len(names) > 1 and all(map(is_score, names)) for names in splits)
    # A first column of any name may count, which its rows will show. Prose is not set in columns.
    whole |= "," not in text and any(map(is_training_loss, splits[0][1:]))
    is_wide = len(splits[0]) > 2 and bool(counted_by([splits[0][0]]))
    if not (is_wide or any(map(is_score, every))) or not (whole or splits[1][0] == "class"):
        return None
    return _Header(tuple(names for names in splits if len(names) > 1), whole)
