"""Reads a tensor's layer from its name, and matches names between models."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpudeck.backends.weights.tensors import TensorInfo

_LAYER = re.compile(r"(.*?\.|)(\d+)(\..*|)")
_STACK = re.compile(r"(layers?|blocks?|\bh)\.$")
# Added to names by wrapper classes, DDP and torch.compile.
_WRAPPERS = {"model", "base_model", "language_model", "transformer", "module", "_orig_mod"}
_OLD_NORM = re.compile(r"(?<=LayerNorm\.)(gamma|beta)$")


class LayerPosition(NamedTuple):
    """A tensor's name, split at its layer's number.

    `model.layers.7.mlp.weight` is ("model.layers.", 7, ".mlp.weight").
    """

    stack: str
    layer: int
    rest: str

    def name(self, layer: int) -> str:
        return f"{self.stack}{layer}{self.rest}"


def place(name: str) -> LayerPosition | None:
    """Split a name at its layer's number, or return None if it has none."""
    match = _LAYER.fullmatch(name)
    return LayerPosition(match[1], int(match[2]), match[3]) if match else None


def stack_depths(names: Iterable[str]) -> dict[str, int]:
    """Count the layers of each stack. Numbers with gaps, as in `mlp.0` and `mlp.2`, make none."""
    numbers = defaultdict(set)
    for found in filter(None, map(place, names)):
        numbers[found.stack].add(found.layer)
    return {
        stack: max(layers) + 1
        for stack, layers in numbers.items()
        if _STACK.search(stack) or len(layers) > max(layers)
    }


def main_stack(tensors: Iterable[TensorInfo]) -> str | None:
    """Return the stack that holds the most values: in a multimodal model, the language model's."""
    sizes: Counter[str] = Counter()
    for info in tensors:
        if found := place(info.name):
            sizes[found.stack] += info.size
    return max(sizes, key=sizes.__getitem__, default=None)


def natural_order(name: str) -> list[str]:
    """Return a sort key that puts layer 2 before layer 10."""
    return [part.zfill(9) if part.isdecimal() else part for part in name.split(".")]


def translate(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Map each name to its spelling in `known`, which may have other prefixes, or to itself.

    Layer numbers take no part, so a deeper model's extra layers are translated too.
    """
    patterns = {name: pattern_of(name) for name in names}
    theirs = {pattern_of(name) for name in known}
    ours = set(patterns.values())
    candidates = defaultdict(set)
    for pattern in theirs - ours:
        candidates[_core(pattern), False].add(pattern)
        candidates[_core(pattern)[1:], True].add(pattern)
    matches = {}
    for pattern in ours - theirs:
        core = _core(pattern)
        found = candidates[core, False] or candidates[core, True] | candidates[core[1:], False]
        if len(found) == 1:
            matches[pattern] = next(iter(found))
    claims = Counter(matches.values())
    result = {}
    for name, pattern in patterns.items():
        match = matches.get(pattern)
        target = match if match and claims[match] == 1 else pattern
        result[name] = target.replace("#", str(at.layer), 1) if (at := place(name)) else target
    return result


def pattern_of(name: str) -> str:
    """Return the name without its layer's number."""
    return f"{found.stack}#{found.rest}" if (found := place(name)) else name


def _core(pattern: str) -> tuple[str, ...]:
    pattern = _OLD_NORM.sub(lambda old: "weight" if old[0] == "gamma" else "bias", pattern)
    pattern = pattern.replace("vision_tower.vision_model.", "vision_tower.")
    return tuple(part for part in pattern.split(".") if part not in _WRAPPERS)
