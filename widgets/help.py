"""Draws keys and their meanings, in as many columns as fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from gpudeck.widgets.drawing.text import Line, fit, join
from gpudeck.widgets.panel import Panel

_KEYS, _COLUMN = 15, 64  # the least widths


class HelpPanel(Panel):
    """Lists keys and their meanings under the titles of their topics."""

    def __init__(self, topics: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        super().__init__("Keys")
        self._topics = topics

    def content(self, width: int, height: int) -> list[Line]:
        blocks: list[list[Line]] = [
            [
                [(title, "bold")],
                *([*fit([(f" {key}", "primary")], margin), (text, "")] for key, text in keys),
                [],
            ]
            for title, keys in self._topics.items()
            for margin in [max(_KEYS, *(len(key) + 3 for key, _ in keys))]
        ]
        across = max(1, width // _COLUMN)
        share = sum(map(len, blocks)) / across
        columns: list[list[Line]] = [[]]
        for block in blocks:
            if columns[-1] and len(columns[-1]) + len(block) / 2 > share and len(columns) < across:
                columns.append([])
            columns[-1] += block
        each = (width + 2) // across - 2
        rows = zip_longest(*columns)
        return [join(fit(cell or [], each) for cell in row) for row in rows][:-1]
