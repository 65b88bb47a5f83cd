"""Finds the named numbers in a text: `loss: 2.3`, `val loss 1.4`, `lr=3e-4`."""

from __future__ import annotations

import re
from functools import lru_cache

from gpudeck.engine.readers.metrics.names import is_held_out

FLOAT = r"[-+]?(?:(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
WRAPPER = r"(?:(?:tensor|np\.float\d\d|array)\(\[?)?"
SPLIT = re.compile(
    r"(?<![\w/.-])(train(?:ing)?|eval(?:uation)?|val(?:id(?:ation|ate)?)?|test|dev)(?![\w/.-])"
)
CUT = "\0"  # stands where a counter was taken out

# What follows rules out a part of a time, a date, a version, a fraction or a decimal comma.
_VALUE = re.compile(
    rf"[ \t:=](?<! of ){WRAPPER}(\d{{1,3}}(?:,\d{{3}}){{1,6}}(?:\.\d{{1,30}})?|{FLOAT})"
    r"(?:%|ms|s|[gm]i?b)?(?![\w/]|[.,:-]\d|(?<=\.)\d)"
)
_BREAK = re.compile(r"[|,;\[\]{}\t\0]| - | {2,}|: ")
_NAME = re.compile(r"[a-z][\w/@.-]{0,80}(?: ?\([\w/%]{1,12}\))?")
_QUALIFIERS = frozenset(
    "avg average mean total running batch lm grad gradient learning best top-1 top-5 token "  # noqa: SIM905
    "policy value aux reg kl ce box cls loss max min step epoch elapsed".split()
)
_FILLERS = frozenset(
    "to from at of in on for is was with and the took by after than reached rank gpu pid info "  # noqa: SIM905
    "epoch step iter iteration v_num eta line cuda".split()
)
_SOURCE_FILES = (".py", ".cpp", ".cc", ".cu", ".h")
_SPELLINGS = {
    "grad norm": "grad_norm",
    "learning rate": "learning_rate",
    "lm loss value": "loss",
    "lm loss ppl": "ppl",
}


def read_pairs(lowered: str) -> dict[str, float]:
    """Return the named numbers. After a word such as `valid`, the names are of that split."""
    metrics: dict[str, float] = {}
    split, start = "", 0
    for match in _VALUE.finditer(lowered):
        end = match.start() + 1
        name, split = _name(lowered[max(start, end - 120) : end], split)
        start = match.end()
        if name and name not in metrics:
            metrics[name] = float(match[1].replace(",", ""))
    return metrics


@lru_cache(maxsize=512)
def _name(before: str, split: str) -> tuple[str | None, str]:
    """Return the name that ends a text, and the split that is in force after it."""
    for word in SPLIT.findall(before):
        split = word if is_held_out(word) else ""
    phrase = _BREAK.split(before.rstrip(":= \t"))[-1].strip(" '\"(*")
    parts = _NAME.findall(phrase)
    if not parts or not phrase.endswith(parts[-1]) or parts[-1] in _FILLERS:
        return None, split
    if parts[-1].endswith(_SOURCE_FILES):  # `train.py:120`
        return None, split
    first = len(parts) - 1
    _, in_cell, cell = before.rpartition("|")
    if in_cell and cell.strip() == f"{phrase}:" and len(parts) <= 5:
        first = 0  # a cell of Megatron's line is all name
    while first and (parts[first - 1] in _QUALIFIERS or SPLIT.fullmatch(parts[first - 1])):
        first -= 1
    name = " ".join(parts[first:])
    name = _SPELLINGS.get(name, name)
    if split and not is_held_out(name) and not name.startswith(("train", "lr", "learning")):
        name = f"{split} {name}"
    return name, split
