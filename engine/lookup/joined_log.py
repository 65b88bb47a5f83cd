"""Shows a job's output and its errors as one log, where they go to separate files."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpudeck.engine.lookup.log_file import LogFile


class _Piece(NamedTuple):
    """A range of one file, or with no file a line break between two."""

    at: int  # in the joined log
    file: LogFile | None
    start: int
    length: int


class JoinedLog:
    """The `JobLog` of several files: each in turn, and from then on what is added as it comes."""

    def __init__(self, paths: Sequence[str], secrets: Sequence[str] = ()) -> None:
        self.path, self.size = paths[0], 0
        self._files = [LogFile(path, secrets) for path in paths]
        self._taken = dict.fromkeys(self._files, 0)
        self._pieces: list[_Piece] = []

    def exists(self) -> bool:
        return any(file.exists() for file in self._files)

    def refresh(self) -> bool:
        if not (present := [file for file in self._files if file.exists()]):
            raise FileNotFoundError(self.path)
        unchanged = {file for file in present if file.refresh()}
        same = bool(self._pieces) and all(f in unchanged for f, n in self._taken.items() if n)
        if not same:
            self._taken, self._pieces, self.size = dict.fromkeys(self._files, 0), [], 0
        for file in present:
            if added := file.size - self._taken[file]:
                self._append(file, self._taken[file], added)
                self._taken[file] = file.size
        return same

    def read(self, start: int, end: int) -> bytes:
        parts = []
        index = max(0, bisect_right(self._pieces, start, key=lambda piece: piece.at) - 1)
        while index < len(self._pieces) and (piece := self._pieces[index]).at < end:
            first, last = max(0, start - piece.at), min(piece.length, end - piece.at)
            if first < last:
                file, base = piece.file, piece.start
                parts.append(file.read(base + first, base + last) if file else b"\n")
            index += 1
        return b"".join(parts)

    def follow(self, write: Callable[[bytes], object], lines: int | None = None) -> _Follower:
        return _Follower(self._files, write, lines)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _append(self, file: LogFile, start: int, length: int) -> None:
        last = self._pieces[-1] if self._pieces else None
        if last and last.file is file:
            self._pieces[-1] = last._replace(length=last.length + length)
        else:
            if last and self.read(self.size - 1, self.size) != b"\n":
                self._pieces.append(_Piece(self.size, None, 0, 1))
                self.size += 1
            self._pieces.append(_Piece(self.size, file, start, length))
        self.size += length


class _Follower:
    """Copies each file as it grows, and starts a new line where it turns to another."""

    def __init__(
        self, files: Sequence[LogFile], write: Callable[[bytes], object], lines: int | None
    ) -> None:
        self._write = write
        self._mid_line: LogFile | None = None
        self._copiers = [file.follow(self._writer(file), lines) for file in files]

    def copy(self, *, final: bool) -> None:
        for copier in self._copiers:
            copier.copy(final=final)

    def _writer(self, file: LogFile) -> Callable[[bytes], None]:
        def write(data: bytes) -> None:
            if data:
                self._write(data if self._mid_line in (None, file) else b"\n" + data)
                self._mid_line = None if data.endswith(b"\n") else file

        return write
