"""Names a data set's splits, and reads slices of them such as `train[:10%]`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError

_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "eval", "evals", "evaluation"),
    "test": ("test", "tests", "testing", "heldout", "holdout"),
}
_SPLIT_OF = {
    word + ending: split
    for split, words in _WORDS.items()
    for word in words
    for ending in ("", "set", "data", "split")
}
# A longer word that ends in "test" names that split, as in gsm8ktest, unless it is one of these.
_ENGLISH = re.compile(r"(la|con|pro|at|de|grea|fas|shor|smar|ligh|brigh|hot|cu|sof|swee)test")
_SLICE = re.compile(r"\s*([\w.-]+)\s*(?:\[\s*(-?[\d_]+%?)?\s*:\s*(-?[\d_]+%?)?\s*\])?\s*")


class Slice(NamedTuple):
    """A split, or a range of its rows. Each bound is a number of rows or a percentage."""

    split: str
    start: str | None = None
    stop: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.stop is None

    @property
    def needs_count(self) -> bool:
        """Say whether the bounds depend on how many rows the split has."""
        return any(sign in f"{self.start}{self.stop}" for sign in "-%")

    def bounds(self, count: Callable[[], int]) -> tuple[int, int | None]:
        """Return the first row and the one after the last, as the `datasets` library would."""
        total = count() if self.needs_count else 0

        def row(bound: str) -> int:
            at = round(int(bound[:-1]) * total / 100) if bound.endswith("%") else int(bound)
            return max(0, total + at) if at < 0 else at

        return row(self.start or "0"), None if self.stop is None else row(self.stop)


def slices(source: DataSource) -> list[Slice]:
    """Return the parts of the wanted split, which may be a sum such as `train[:100]+dev`."""
    found = []
    for part in source.splits[0].split("+"):
        if not (match := _SLICE.fullmatch(part)):
            raise UserError(
                f"'{part}' is not a split. Write it like train, train[:1000] or train[90%:]."
            )
        found.append(Slice(*match.groups()))
    return found


def splits_named_in(path: str, wanted: Collection[str]) -> list[str]:
    """Return the splits that the words of a relative path name.

    A name of the user's own among the `wanted`, such as `train_sft`, outranks the usual ones.
    """
    words = _words(path)
    for name in wanted:
        if (
            name.lower() not in _SPLIT_OF
            and f" {' '.join(_words(name))} " in f" {' '.join(words)} "
        ):
            return [name]
    words = ["test" if w.endswith("test") and not _ENGLISH.fullmatch(w) else w for w in words]
    return list(dict.fromkeys(_SPLIT_OF[word] for word in words if word in _SPLIT_OF))


def has_word(path: str, word: str) -> bool:
    return word.lower() in _words(path)


def choose_split(source: DataSource, present: Collection[str]) -> str | None:
    """Return the split to read, or None for all of a data set that has none."""
    for wanted in source.splits:
        for name in (wanted, _SPLIT_OF.get(wanted.lower())):
            if name in present:
                return name
    if not present and not source.strict:
        return None
    if list(present) == ["train"] and not source.strict:  # the Hub's name for undivided data
        return "train"
    has = f"It has: {', '.join(sorted(present))}." if present else "It is not divided into splits."
    raise UserError(f"{source.name} has no '{source.splits[0]}' split. {has}")


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(held|hold)[\W_]out", r"\1out", spaced))
