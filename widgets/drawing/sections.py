"""Draws titled sections of labelled values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from rich.cells import cell_len

from gpudeck.widgets.drawing.text import Line, fit, paragraph

Field = tuple[str, str | Line | None]  # text is wrapped; an empty value is left out


def draw_sections(
    sections: Iterable[tuple[str, Iterable[Field]]], width: int, inks: Mapping[str, str]
) -> list[Line]:
    """Draw each section that has a value. `inks` gives the titles that stand out."""
    lines: list[Line] = []
    for title, fields in sections:
        if given := [(name, value) for name, value in fields if value]:
            margin = min(width // 3, max(10, *(cell_len(name) for name, _ in given))) + 4
            lines += [[], [(title, f"{inks.get(title, 'primary')} bold")]]
            for name, value in given:
                rows = paragraph(value, width - margin) if isinstance(value, str) else [value]
                for y, row in enumerate(rows):
                    label = fit([("" if y else f"  {name}", "muted")], margin - 1)
                    lines.append([*label, (" ", ""), *row])
    return lines[1:]
