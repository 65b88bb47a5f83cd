"""Defines the console's own themes, and chooses the one to start in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from textual.theme import BUILTIN_THEMES, Theme

# Every colour is one of xterm's 256, which is what tmux and SSH usually leave.
DARK = Theme(
    name="gpudeck",
    primary="#5fafff",
    secondary="#5fd7d7",
    accent="#af87ff",
    success="#87d787",
    warning="#ffd75f",
    error="#ff5f5f",
    foreground="#d0d0d0",
    background="#121212",
    surface="#1c1c1c",
    panel="#3a3a3a",
)
LIGHT = Theme(
    name="gpudeck-light",
    primary="#005fd7",
    secondary="#008787",
    accent="#8700d7",
    success="#008700",
    warning="#af5f00",
    error="#d70000",
    foreground="#1c1c1c",
    background="#ffffff",
    surface="#eeeeee",
    panel="#d0d0d0",
    dark=False,
)
# The terminal's own background and sixteen colours, whatever they are.
TERMINAL = replace(
    BUILTIN_THEMES["ansi-dark"],
    name="terminal",
    primary="ansi_cyan",
    secondary="ansi_green",
    accent="ansi_magenta",
    variables={
        **BUILTIN_THEMES["ansi-dark"].variables,
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "block-cursor-background": "ansi_default",
        "block-cursor-foreground": "ansi_default",
        "block-cursor-text-style": "reverse",
        "input-cursor-background": "ansi_default",
        "input-cursor-foreground": "ansi_default",
        "input-cursor-text-style": "reverse",
    },
)


def default_theme(colour_system: str | None, environment: Mapping[str, str]) -> str:
    """Choose the theme that suits the terminal's colours and background."""
    if colour_system not in ("256", "truecolor"):
        return TERMINAL.name
    background = environment.get("COLORFGBG", "").rpartition(";")[2]
    return LIGHT.name if background in ("7", "15") else DARK.name
