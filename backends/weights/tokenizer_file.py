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
from typing import Any

from gpudeck.backends.weights.json_files import read_optional_json, write_json

_VOCABULARY = re.compile(rb'"vocab"\s*:\s*(?=[{\[])')
_ADDED = re.compile(r'"added_tokens"\s*:\s*(?=\[)')
_PIECE = 1 << 16
_MOST_COMMAS = 1000  # within one token

_decode = json.JSONDecoder().raw_decode


def vocabulary_pieces(path: Path) -> Iterator[Any]:
    """Yield the `vocab` in parts: objects of ids, or for Unigram lists of [token, score]."""
    if not (head := _head(path)):
        yield read_optional_json(path)["model"]["vocab"]
        return
    with _mapped(path) as data:
        start = len(head.encode())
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
                raise ValueError("the vocabulary is not JSON")
            yield piece
            if length < len(text):  # it ended at a bracket of its own
                return
            if end == len(data):
                raise ValueError("the vocabulary is cut short")
            start = end


def added_tokens(path: Path) -> list[dict[str, Any]]:
    """Return the added tokens of a tokenizer.json, or none if there is no such file."""
    head = _head(path) if path.exists() else None
    return list((_closed(head) if head else read_optional_json(path)).get("added_tokens", []))


def append_added_tokens(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    """Add entries to the added tokens of a tokenizer.json, and copy the rest as it is."""
    head = _head(path)
    if not head or not (match := _ADDED.search(head)):
        write_json(
            path, read_optional_json(path) | {"added_tokens": [*added_tokens(path), *entries]}
        )
        return
    present, end = _decode(head, match.end())
    with path.open("rb") as old:
        path.unlink()
        with path.open("wb") as new:
            new.write(head[: end - 1].rstrip().encode())
            for count, entry in enumerate(entries, len(present)):
                line = json.dumps(entry, ensure_ascii=False)
                new.write(f"{',' if count else ''}\n    {line}".encode())
            new.write(b"\n  ")
            old.seek(len(head[: end - 1].encode()))
            shutil.copyfileobj(old, new)


def _head(path: Path) -> str | None:
    """Return the text before the model's vocabulary, if the added tokens are in it."""
    try:
        with _mapped(path) as data:
            match = _VOCABULARY.search(data)
            head = data[: match.end() if match else 0].decode()
        document = _closed(head)
        return head if document["model"]["vocab"] is None and "added_tokens" in document else None
    except (ValueError, LookupError, TypeError, OSError):
        return None


def _closed(head: str) -> Any:
    return json.loads(head + "null}}")


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
