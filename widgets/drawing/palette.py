"""Turns the roles that widgets draw with into the styles of the current theme."""

from __future__ import annotations

from rich.style import Style
from textual.color import Color
from textual.theme import Theme

from gpudeck.widgets.drawing.text import Ink

_HUES = ("primary", "secondary", "accent", "success", "warning", "error")


class Palette:
    """Looks up the style of an ink in one theme."""

    def __init__(self, theme: Theme) -> None:
        colours = theme.to_color_system().generate()
        self._roles = {
            "bold": Style(bold=True),
            "chip": Style(bold=True, reverse=True),
            **{hue: Style(color=Color.parse(colours[hue]).rich_color) for hue in _HUES},
            **(_terminal_roles() if theme.ansi else _painted_roles(colours)),
        }
        self._styles: dict[Ink, Style] = {}

    def __getitem__(self, ink: Ink) -> Style:
        if (style := self._styles.get(ink)) is None:
            if len(self._styles) > 4096:  # a log may hold any number of colours
                self._styles.clear()
            layers = [self._roles[role] for role in ink.split()] if isinstance(ink, str) else [ink]
            style = self._styles[ink] = Style.combine([self._roles["text"], *layers])
        return style


def _terminal_roles() -> dict[str, Style]:
    """Return the styles for the terminal's own colours.

    Whether the terminal is light or dark is unknown, so greys are left to it.
    """
    return {
        "text": Style(),
        "muted": Style(dim=True),
        "faint": Style(dim=True),
        "band": Style(),
        "cursor": Style(color="default", dim=False, reverse=True),
        "resting": Style(bold=True),
    }


def _painted_roles(colours: dict[str, str]) -> dict[str, Style]:
    """Return the styles for a theme that has its own background."""
    paper = Color.parse(colours["background"])
    pen = paper + Color.parse(colours["foreground"])

    def grey(strength: float) -> str:
        return paper.blend(pen, strength).hex6

    return {
        "text": Style(color=pen.hex6, bgcolor=paper.hex6),
        "muted": Style(color=grey(0.62)),
        "faint": Style(color=grey(0.3)),
        "band": Style(bgcolor=grey(0.08)),
        "cursor": Style(bgcolor=grey(0.17), bold=True),
        "resting": Style(bgcolor=grey(0.08)),
    }


_palettes: dict[str, Palette] = {}


def palette_of(theme: Theme) -> Palette:
    if theme.name not in _palettes:
        _palettes[theme.name] = Palette(theme)
    return _palettes[theme.name]
