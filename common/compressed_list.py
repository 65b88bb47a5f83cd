"""A list whose items are kept compressed, so that a report on a whole deck fits in memory."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")
_WINDOW = -13  # 8 KiB, and no header


class CompressedList(Sequence[T]):
    """Holds items that are much alike, compressed. Reading one makes a new copy of it."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._items: list[bytes] = []
        self._first = b""  # what the items share with it, such as their keys, takes no room
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        data = pickle.dumps(item)
        self._first = self._first or data
        packer = zlib.compressobj(1, wbits=_WINDOW, memLevel=4, zdict=self._first)
        self._items.append(packer.compress(data) + packer.flush())

    def sort_by_index(self, key: Callable[[int], Any]) -> None:
        """Sort the items by a key of their present indices, without unpacking any."""
        self._items = [self._items[index] for index in sorted(range(len(self)), key=key)]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return map(self._unpack, self._items)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return list(map(self._unpack, self._items[index]))
        return self._unpack(self._items[index])

    def _unpack(self, data: bytes) -> T:
        item: T = pickle.loads(zlib.decompressobj(_WINDOW, self._first).decompress(data))
        return item
