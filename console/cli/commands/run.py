"""`gpudeck run`: queue a command."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.files import BOM_SIZE, MAX_TEXT
from gpudeck.common.units import format_size
from gpudeck.console.cli.arguments import Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, say
from gpudeck.console.cli.queuing import JOB_FLAGS, QUEUE_FLAGS, expand_sweep, is_many, print_queued
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft


def run(arguments: Arguments) -> int:
    deck = open_deck()
    ids = deck.queue(drafts(deck, arguments))
    if sys.stderr.isatty() and "--" not in sys.argv:
        _point_out_late_flags(arguments.command)
    return print_queued(deck, ids, arguments, many="each" in arguments.flags or is_many(arguments))


def _point_out_late_flags(command: list[str]) -> None:
    ours = {flag.spelling for flag in (*JOB_FLAGS, *QUEUE_FLAGS)}
    if late := next((word for word in command if word.partition("=")[0] in ours), None):
        say(f"{late} went to {command[0]}. Options for gpudeck go before the command.")


def drafts(deck: Deck, arguments: Arguments) -> list[Draft]:
    """Return the jobs that the arguments ask for."""
    options, words = arguments.pick(JOB_FLAGS), arguments.command
    if path := arguments.flags.get("each"):
        if words:
            raise UserError("--each takes its commands from the file. Leave out the other one.")
        return expand_sweep(deck, _each(path, options), arguments)
    if not words:
        raise UserError("Give a command, like: gpudeck run -- python train.py")
    command = " ".join(words) if arguments.flags.get("shell") else words
    return expand_sweep(deck, [Draft(command, options)], arguments)


def _each(path: str, options: Mapping[str, Any]) -> list[Draft]:
    """Make a draft of each command in a file, for `--each`."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(MAX_TEXT + 1)
        if len(data) > MAX_TEXT:
            raise UserError(f"{path} is larger than {format_size(MAX_TEXT)}. Queue it in parts.")
        # Bytes that are not UTF-8 reach the job as they are.
        text = data.decode(json.detect_encoding(data[:BOM_SIZE]), "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    name = "stdin" if path == "-" else os.path.basename(path)
    lines: dict[int, str] = {}
    start = 1
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        continues = (len(line) - len(line.rstrip("\\"))) % 2  # as in a shell script
        lines[start] = lines.get(start, "") + (line[:-1] if continues else line)
        start = start if continues else number + 1
    found = [
        Draft(line.strip(), options, locate=partial(_at_line, f"{name}:{number}"))
        for number, line in lines.items()
        if line.strip() and not line.lstrip().startswith("#")
    ]
    if not found:
        raise UserError(f"{name} holds no commands.")
    return found


def _at_line(place: str, error: UserError) -> UserError:
    return UserError(f"{place}: {error}") if error.key == "command" else error


COMMAND = Command(
    run,
    "Queue a command and print its id",
    "-- COMMAND…",
    "gpudeck run --gpus 2 --name base -- torchrun --nproc-per-node 2 train.py\n"
    "gpudeck run --sweep lr=1e-5,3e-5 -- python train.py --lr '${lr}'\n"
    "gpudeck run --search lr=1e-5:1e-2:log --trials 20 --prune -- python train.py --lr '${lr}'",
    (
        Flag("shell", "Run the command as one string in your shell"),
        Flag("each", "Queue one shell command per line; - is stdin", "FILE", completer="path"),
        *QUEUE_FLAGS,
    ),
    {"Job options": JOB_FLAGS},
    takes_command=True,
    drafts=drafts,
)
