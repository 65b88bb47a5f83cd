"""Writes the text of `--help`."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Mapping, Sequence

from gpudeck.console.cli.arguments import HELP, Command, Flag


def overview(commands: Mapping[str, Command]) -> str:
    """Return the help that lists every command."""
    rows = [(name, command.summary) for name, command in commands.items()]
    return "\n\n".join(
        (
            "Usage: gpudeck [COMMAND]",
            _wrapped("A console and queue for ML experiments. With no command, opens the console."),
            f"Commands:\n{_columns(rows)}",
            "Example:\n  gpudeck run --gpus 2 -- python train.py",
        )
    )


def command_help(name: str, command: Command) -> str:
    """Return one command's usage, options and example."""
    parts = [
        f"Usage: gpudeck {name} [options] {command.usage}".rstrip(),
        _wrapped(f"{command.summary}. {command.notes}"),
    ]
    for heading, flags in {"Options": [*command.flags, HELP], **command.more_flags}.items():
        parts.append(f"{heading}:\n{_columns([(_label(flag), flag.help) for flag in flags])}")
    return "\n\n".join([*parts, f"Example:\n{textwrap.indent(command.example, '  ')}"])


def _label(flag: Flag) -> str:
    return f"{f'-{flag.short}, ' if flag.short else ''}{flag.spelling} {flag.metavar}".rstrip()


def _columns(rows: Sequence[tuple[str, str]]) -> str:
    width = min(26, max(len(left) for left, _ in rows)) + 4
    lines = []
    for left, right in rows:
        label = f"  {left}"
        if len(label) + 2 > width:
            lines.append(label)
            label = ""
        lines.append(_wrapped(right, label.ljust(width)))
    return "\n".join(lines)


def _wrapped(text: str, first: str = "") -> str:
    width = min(100, shutil.get_terminal_size().columns - 1)
    indent = " " * len(first)
    return textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )
