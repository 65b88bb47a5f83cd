"""tokenizer.json, read and extended in pieces: parsed whole, a large one takes half a gigabyte.

The tokenizers package writes the added tokens first and the vocabulary last but for the merges.
A file in another order is parsed whole.
"""

from __future__ import annotations

import json
import mmap
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpudeck.backends.weights.json_files import read_optional_json, write_json

_VOCABULARY = re.compile(rb'"vocab"\s*:\s*(?=[{\[])')
_ADDED = re.compile(rb'"added_tokens"\s*:\s*(?=\[)')
_PIECE = 1 << 16
_MOST_COMMAS = 1000  # within one token

_decode = json.JSONDecoder().raw_decode


class _Layout(NamedTuple):
    """Gives the offsets of the brackets that open and close the file's long parts."""

    added: int
    added_end: int
    vocabulary: int


def vocabulary_pieces(path: Path) -> Iterator[Any]:
    """Yield the `vocab` in parts: objects of ids, or for Unigram lists of [token, score]."""
    if layout := _layout(path):
        yield from (piece for piece, _ in _pieces(path, layout.vocabulary))
    else:
        yield read_optional_json(path)["model"]["vocab"]


def added_tokens(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the added tokens of a tokenizer.json, or none if there is no such file."""
    if layout := _layout(path):
        yield from (token for piece, _ in _pieces(path, layout.added) for token in piece)
    else:
        yield from read_optional_json(path).get("added_tokens", [])


def append_added_tokens(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    """Add entries to the added tokens of a tokenizer.json, and copy the rest as it is."""
    if not (layout := _layout(path)):
        write_json(
            path, read_optional_json(path) | {"added_tokens": [*added_tokens(path), *entries]}
        )
        return
    with path.open("rb") as old:
        path.unlink()
        with path.open("wb") as new:
            new.write(head := old.read(layout.added_end).rstrip())
            comma = "" if head.endswith(b"[") else ","
            for entry in entries:
                new.write(f"{comma}\n    {json.dumps(entry, ensure_ascii=False)}".encode())
                comma = ","
            new.write(b"\n  ")
            shutil.copyfileobj(old, new)


def _layout(path: Path) -> _Layout | None:
    """Return where the parts are, if the added tokens come before the model's vocabulary."""
    try:
        with _mapped(path) as data:
            if not (added := _ADDED.search(data)):
                return None
            end = max(end for _, end in _pieces(path, added.end()))
            if not (vocabulary := _VOCABULARY.search(data, end)):
                return None
            rest = json.loads(data[: added.end() + 1] + data[end : vocabulary.end()] + b"null}}")
            if rest["model"]["vocab"] is None and rest["added_tokens"] == []:
                return _Layout(added.end(), end, vocabulary.end())
    except (ValueError, LookupError, TypeError, OSError):
        pass
    return None


def _pieces(path: Path, start: int) -> Iterator[tuple[Any, int]]:
    """Yield the list or object at `start` in parts, each with the comma's or bracket's offset."""
    with _mapped(path) as data:
        opening, closing = "{}" if data[start] == ord("{") else "[]"
        while True:
            end = start + _PIECE
            for _ in range(_MOST_COMMAS):  # only a comma between two entries leaves valid JSON
                end = comma if (comma := data.find(b",", end + 1)) >= 0 else len(data)
                text = opening + data[start + 1 : end].decode() + closing
                try:
                    piece, length = _decode(text)
                    break
                except ValueError:
                    continue
            else:
                raise ValueError("the tokens are not JSON")
            if length < len(text):  # it ended at a bracket of its own
                yield piece, start + len(text[: length - 1].encode())
                return
            if end == len(data):
                raise ValueError("the tokens are cut short")
            yield piece, end
            start = end


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
