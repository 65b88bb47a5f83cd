"""Reads which token each embedding row stands for, without the tokenizers package."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.backends.weights.tokenizer_file import added_tokens, vocabulary_pieces
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

_INPUT = re.compile(
    r"(^|\.)(embed_tokens|wte|embed_in|word_embeddings|tok_embeddings|shared|embeddings?)\.weight$"
)


def input_embedding(tensors: Mapping[str, TensorInfo]) -> TensorInfo | None:
    """Return the table of token embeddings, where it has one of the usual names."""
    found = [i for i in tensors.values() if len(i.shape) == 2 and _INPUT.search(i.name)]
    return max(found, key=lambda info: info.shape[0], default=None)


def read_vocabulary(folder: Path) -> dict[str, int]:
    """Map each token, added ones too, to its id. A folder with no tokenizer gives none."""
    return {token: index for batch in token_batches(folder) for token, index in batch.items()}


def find_tokens(folder: Path, wanted: Iterable[str | int]) -> dict[str, int]:
    """Map those of these tokens that exist, each given by its text or its id, to their ids."""
    missing = dict.fromkeys(wanted)
    found: dict[str, int] = {}
    if not missing:
        return found
    # Special tokens are nearly always among the added ones, which are quick to read.
    for batch in chain([_added_ids(folder / "tokenizer.json")], token_batches(folder)):
        for token, index in batch.items():
            if (token in missing or index in missing) and token not in found:
                found[token] = index
        if all(each in found or each in found.values() for each in missing):
            break
    return found


def token_batches(folder: Path) -> Iterator[dict[str, int]]:
    """Yield the vocabulary in parts, none of them empty. Of a token's ids, the last counts."""
    path = folder / "tokenizer.json"
    try:
        for batch in filter(None, _fast_tokens(path) if path.exists() else [_slow_tokens(folder)]):
            ids = batch.values()
            if set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) >= 1 << 31:
                raise ValueError("an id is not a count")
            yield batch
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        raise UserError(f"The tokenizer in {folder} is malformed. Download it again.") from None


def _fast_tokens(path: Path) -> Iterator[dict[str, int]]:
    count = 0
    for piece in vocabulary_pieces(path):
        yield _numbered((entry[0] for entry in piece), count) if isinstance(piece, list) else piece
        count += len(piece)
    yield _added_ids(path)


def _added_ids(path: Path) -> dict[str, int]:
    return {token["content"]: token["id"] for token in added_tokens(path)}


def _slow_tokens(folder: Path) -> dict[str, int]:
    if (folder / "tokenizer.model").exists():
        tokens = _numbered(_sentencepieces((folder / "tokenizer.model").read_bytes()))
    elif (folder / "vocab.txt").exists():
        tokens = _numbered(read_text(folder / "vocab.txt").removesuffix("\n").split("\n"))
    else:
        tokens = read_optional_json(folder / "vocab.json")
    if tokens:
        added = (
            read_optional_json(folder / "tokenizer_config.json").get("added_tokens_decoder") or {}
        )
        tokens |= read_optional_json(folder / "added_tokens.json")
        tokens |= {token["content"]: index for index, token in added.items()}
    tokens.update((token, int(index)) for token, index in tokens.items())
    return tokens


def _numbered(tokens: Iterable[str], start: int = 0) -> dict[str, Any]:
    return {token: index for index, token in enumerate(tokens, start)}


def _sentencepieces(data: bytes) -> Iterator[str]:
    """Yield the text of each piece of a SentencePiece model.

    The model is a protobuf that starts with its pieces, each with its text first.
    """
    position = 0
    while data[position : position + 1] == b"\n":
        start, position = _protobuf_field(data, position)
        yield data[slice(*_protobuf_field(data, start))].decode()


def _protobuf_field(data: bytes, tag: int) -> tuple[int, int]:
    """Return where the content of the length-delimited field at `tag` starts and ends."""
    length = 0
    for count, byte in enumerate(data[tag + 1 : tag + 6]):
        length |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return tag + count + 2, tag + count + 2 + length
    raise ValueError("the length is cut short")
