"""Matches an adapter's names, which are the loaded model's, to those in its base's files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from gpudeck.backends.weights.loaded_names import name_loader

Parts = tuple[str, ...]

# transformers adds, drops and moves these levels between a file and the loaded model.
_WRAPPERS = ("model", "vision_model")


class NameMatcher:
    """Finds the stored name that an adapter's name for a tensor refers to.

    The adapter may be from before or after transformers began to rename that tensor.
    """

    def __init__(self, stored: Iterable[str], config: Mapping[str, Any]) -> None:
        self._loaded = name_loader(config)
        self._by_parts: dict[Parts, list[str]] = defaultdict(list)
        self._by_tail: dict[Parts, list[str]] = defaultdict(list)
        for name in stored:
            parts = self._parts(name)
            self._by_parts[parts].append(name)
            self._by_tail[parts[1:]].append(name)

    def find(self, name: str) -> str | None:
        """Return the one stored name that is the same, give or take one level of prefix."""
        parts = self._parts(name)
        if name in self._by_parts.get(parts, ()):
            return name
        for found in self._by_parts.get(parts), self._by_tail.get(parts):
            if found:
                return found[0] if len(found) == 1 else None
        found = self._by_parts.get(parts[1:], []) if len(parts) > 2 else []
        return found[0] if len(found) == 1 else None

    def _parts(self, name: str) -> Parts:
        return tuple(part for part in self._loaded(name).split(".") if part not in _WRAPPERS)
