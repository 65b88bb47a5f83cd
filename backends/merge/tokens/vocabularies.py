"""Reads and compares the vocabularies of a merge's models."""

from __future__ import annotations

import filecmp
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.merge.tokens.rows import ABSENT
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.vocabulary import token_batches
from gpudeck.common.errors import UserError

_FILES = ("tokenizer.*", "tekken.json", "vocab.*", "added_tokens.json", "*.model", "*.tiktoken")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A tokenizer's tokens and their ids.

    Tokens are kept as 64-bit hashes: as text, a large vocabulary takes more memory than the merge.
    """

    folder: Path
    keys: Array  # in rising order
    ids: Array

    @classmethod
    def read(cls, folder: Path) -> Vocabulary:
        return cls(folder, np.empty(0, np.int64), np.empty(0, np.int32)).plus(token_batches(folder))

    def __len__(self) -> int:
        return len(self.ids)

    def plus(self, batches: Iterable[Mapping[str, int]]) -> Vocabulary:
        """Return a copy with these tokens added. Of a token's ids, the last counts."""
        keys, ids = [self.keys], [self.ids]
        for batch in batches:
            keys.append(np.fromiter(map(hash, batch), np.int64))
            ids.append(np.fromiter(batch.values(), np.int32))
        distinct, last = np.unique(np.concatenate(keys)[::-1], return_index=True)
        return Vocabulary(self.folder, distinct, np.concatenate(ids)[::-1][last])

    def where(self, chosen: Array) -> Vocabulary:
        return Vocabulary(self.folder, self.keys[chosen], self.ids[chosen])

    def without(self, other: Vocabulary) -> Vocabulary:
        return self.where(other.find(self.keys) == ABSENT)

    def find(self, keys: Array) -> Array:
        """Return the id of each hashed token, or ABSENT."""
        places = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[places] == keys, self.ids[places], ABSENT)

    def id_of(self, token: str) -> int:
        return int(self.find(np.array([hash(token)]))[0])

    def texts(self, limit: int | None = None) -> list[str]:
        """Return the first tokens in the order of their ids, read from the folder again."""
        first = self.where(np.sort(np.argsort(self.ids)[:limit]))
        found: dict[str, int] = {}
        for batch in token_batches(self.folder) if first else ():
            ids = first.find(np.fromiter(map(hash, batch), np.int64)).tolist()
            found |= {token: n for token, n in zip(batch, ids, strict=True) if n != ABSENT}
        return sorted(found, key=found.__getitem__)


def compare_tokenizers(home: Path, others: Iterable[Path]) -> tuple[int, bool]:
    """Return the highest id of `home`, and whether the others are known to give the same ids."""
    if not (differing := [other for other in others if not _same_files(home, other)]):
        return max((max(batch.values()) for batch in token_batches(home)), default=-1), True
    ours = Vocabulary.read(home)
    return int(ours.ids.max(initial=-1)), bool(ours) and all(
        np.array_equal(ours.keys, theirs.keys) and np.array_equal(ours.ids, theirs.ids)
        for theirs in map(Vocabulary.read, differing)
    )


def _same_files(first: Path, second: Path) -> bool:
    names = ["tokenizer.json"]
    if not (first / "tokenizer.json").exists():
        paths = (path for folder in (first, second) for n in _FILES for path in folder.glob(n))
        names = sorted({path.name for path in paths})
    return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


def read_vocabularies(
    inputs: Mapping[Model, Input], sizes: Mapping[Model, int], owner: Input
) -> dict[Model, Vocabulary]:
    """Return the tokens that each model has a row for."""
    found = {}
    for model, entry in inputs.items():
        if entry.tokenizer and (size := sizes.get(model)):
            whole = Vocabulary.read(entry.tokenizer)
            found[model] = whole.where(whole.ids < size)
    for model in inputs:
        twins = [
            m for m in (owner.model, *inputs) if m in found and sizes.get(m) == sizes.get(model)
        ]
        if model not in found and twins:
            found[model] = found[twins[0]]
        if model not in sizes or not found.get(model):
            lacks = "tokenizer" if model in sizes else "embedding table"
            raise UserError(
                f"The models' rows must be matched by token, but {model} has no {lacks} that can "
                "be read. Save its tokenizer beside it, or merge models with one vocabulary."
            )
    return {model: found[model] for model in inputs}
