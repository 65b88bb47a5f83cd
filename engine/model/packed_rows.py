"""Holds the rows of many jobs column by column, in a fifth of the memory that tuples take."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, cast

from gpudeck.engine.model.job import JobRow

PAGE = 256  # rows; a place in a page fits in a byte, and Python shares such small numbers

_Column = tuple[Any, bytes]  # its distinct values, and which of them each row has
_FIRST, _EACH = bytes(PAGE), bytes(range(PAGE))
_MANY_TEXTS = 16


def packed(rows: Iterable[JobRow]) -> Iterator[JobRow]:
    """Yield a stand-in for each row, which has its fields and is equal to it."""
    rest = iter(rows)
    while some := list(islice(rest, PAGE)):
        page = tuple(map(_column, zip(*some, strict=True)))
        yield from (cast(JobRow, _PackedRow(page, at)) for at in range(len(some)))


def _column(values: tuple[Any, ...]) -> _Column:
    if values.count(values[0]) == len(values):
        return values[:1], _FIRST
    numbered: dict[Any, int] = {}
    codes = bytes([numbered.setdefault(value, len(numbered)) for value in values])
    return _compact(list(numbered)), _EACH if codes == _EACH else codes


def _compact(values: list[Any]) -> Any:
    """Return something to index that gives these values, and keeps no object for each."""
    kinds = set(map(type, values))
    if kinds == {float} or (kinds == {int} and max(map(abs, values)) < 2**63):
        return array("d" if kinds == {float} else "q", values)
    if kinds == {float, type(None)}:
        return _Gapped(values)
    return _Texts(values) if kinds == {str} and len(values) > _MANY_TEXTS else tuple(values)


class _Gapped:
    """Holds numbers, one of which is None."""

    __slots__ = ("_gap", "_numbers")

    def __init__(self, values: Sequence[float | None]) -> None:
        self._gap = values.index(None)
        self._numbers = array("d", [0 if value is None else value for value in values])

    def __getitem__(self, at: int) -> float | None:
        return None if at == self._gap else self._numbers[at]


class _Texts:
    """Holds strings as one."""

    __slots__ = ("_starts", "_text")

    def __init__(self, texts: Sequence[str]) -> None:
        self._text = "".join(texts)
        self._starts = array("I", accumulate(map(len, texts), initial=0))

    def __getitem__(self, at: int) -> str:
        return self._text[self._starts[at] : self._starts[at + 1]]


class _PackedRow:
    """Stands in for a `JobRow`, with a property for each field. It cannot be indexed."""

    __slots__ = ("_at", "_page")
    __class__ = JobRow  # type: ignore[assignment]  # for `isinstance`
    ref = JobRow.ref

    def __init__(self, page: tuple[_Column, ...], at: int) -> None:
        self._page, self._at = page, at

    def _unpacked(self) -> JobRow:
        return JobRow(*[values[codes[self._at]] for values, codes in self._page])

    def _replace(self, **changes: Any) -> JobRow:
        return self._unpacked()._replace(**changes)

    def __eq__(self, other: object) -> bool:
        return self is other or self._unpacked() == other

    def __hash__(self) -> int:
        return hash(self._unpacked())

    def __repr__(self) -> str:
        return repr(self._unpacked())


def _field(number: int) -> property:
    def read(row: _PackedRow) -> Any:
        values, codes = row._page[number]
        return values[codes[row._at]]

    return property(read)


for _number, _name in enumerate(JobRow._fields):
    setattr(_PackedRow, _name, _field(_number))
