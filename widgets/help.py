"""Draws keys and their meanings, in as many columns as fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

from gpudeck.widgets.drawing.text import Line, fit, join, paragraph
from gpudeck.widgets.panel import Panel

_KEYS, _COLUMN = 10, 64  # the least widths


class HelpPanel(Panel):
    """Lists keys and their meanings under the titles of their topics."""

    def __init__(self, topics: Mapping[str, Sequence[tuple[str, str]]]) -> None:
        super().__init__("Keys")
        self._topics = topics

    def content(self, width: int, height: int) -> list[Line]:
        across = max(1, width // _COLUMN)
        each = (width + 2) // across - 2
        blocks: list[list[Line]] = [
            [[(title, "bold")], *_listed(keys, each), []] for title, keys in self._topics.items()
        ]
        share = sum(map(len, blocks)) / across
        columns: list[list[Line]] = [[]]
        for block in blocks:
            if columns[-1] and len(columns[-1]) + len(block) / 2 > share and len(columns) < across:
                columns.append([])
            columns[-1] += block
        rows = zip_longest(*columns)
        return [join(fit(cell or [], each) for cell in row) for row in rows][:-1]


def _listed(keys: Sequence[tuple[str, str]], width: int) -> Iterator[Line]:
    margin = max(_KEYS, *(len(key) + 3 for key, _ in keys))
    for key, meaning in keys:
        for y, row in enumerate(paragraph(meaning, width - margin)):
            yield [*fit([("" if y else f" {key}", "primary")], margin), *row]
