"""A mapping for a value of every job in a long history, at a tenth of a dict's memory."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

T = TypeVar("T")

_PAGE = 256
_ABSENT, _FLOAT, _INT = object(), object(), object()  # the last two are in the page's numbers


class JobMap(MutableMapping[str, T]):
    """Maps refs to values. For this deck's jobs it keeps no key, and no object for a number."""

    def __init__(self, pairs: Iterable[tuple[str, T]] = ()) -> None:
        self._pages: dict[int, list[Any]] = {}
        self._numbers: dict[int, array[float]] = {}  # of the pages that have any
        self._elsewhere: dict[str, T] = {}
        self.update(pairs)

    def get(self, ref: str, default: Any = None) -> Any:
        if not ref.isdecimal():
            return self._elsewhere.get(ref, default)
        page, at = divmod(int(ref), _PAGE)
        if page not in self._pages or (value := self._pages[page][at]) is _ABSENT:
            return default
        if value is _INT:
            return int(self._numbers[page][at])
        return self._numbers[page][at] if value is _FLOAT else value

    def __getitem__(self, ref: str) -> T:
        value: T = self.get(ref, _ABSENT)
        if value is _ABSENT:
            raise KeyError(ref)
        return value

    def __contains__(self, ref: object) -> bool:
        return isinstance(ref, str) and self.get(ref, _ABSENT) is not _ABSENT

    def __setitem__(self, ref: str, value: Any) -> None:
        if not ref.isdecimal():
            self._elsewhere[ref] = value
            return
        page, at = divmod(int(ref), _PAGE)
        if page not in self._pages:
            self._pages[page] = [_ABSENT] * _PAGE
        if type(value) is float or (type(value) is int and abs(value) <= 2**53):
            if page not in self._numbers:
                self._numbers[page] = array("d", [0]) * _PAGE
            self._numbers[page][at], value = value, _FLOAT if type(value) is float else _INT
        self._pages[page][at] = sys.intern(value) if type(value) is str else value

    def __delitem__(self, ref: str) -> None:
        if ref.isdecimal() and ref in self:
            self[ref] = _ABSENT
        else:
            del self._elsewhere[ref]

    def __iter__(self) -> Iterator[str]:
        for page in sorted(self._pages):
            values = enumerate(self._pages[page], page * _PAGE)
            yield from (str(job) for job, value in values if value is not _ABSENT)
        yield from self._elsewhere

    def __len__(self) -> int:
        here = sum(value is not _ABSENT for page in self._pages.values() for value in page)
        return here + len(self._elsewhere)

    def __eq__(self, other: object) -> bool:
        """Compare with another mapping, without the two dicts that `Mapping` would build."""
        if not isinstance(other, Mapping):
            return NotImplemented
        if isinstance(other, JobMap) and vars(self) == vars(other):
            return True
        same = (other.get(ref, _ABSENT) == value for ref, value in self.items())
        return all(same) and len(self) == len(other)
