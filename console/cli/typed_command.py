"""Holds what the console's forms ask for, and reads it from a typed shell or gpudeck command."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.words import split
from gpudeck.console.cli.arguments import Arguments, parse
from gpudeck.console.cli.command_lines import draft_words, flag_words
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.console.cli.commands.submit import submit_typed
from gpudeck.console.cli.queuing import expand_sweep
from gpudeck.console.cli.search_flags import SEARCH_FLAGS
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Job, Preview

SWEEP_FLAGS = ("sweep", *(flag.name for flag in SEARCH_FLAGS))


class NewJobs(NamedTuple):
    """Asks for these drafts, each swept or searched as the flags say."""

    drafts: Sequence[Draft]
    flags: Mapping[str, Any] = {}

    def points(self, deck: Deck) -> list[Draft]:
        return expand_sweep(deck, list(self.drafts), Arguments("", dict(self.flags), [], [], {}))

    def preview(self, deck: Deck) -> Preview:
        return deck.preview_draft(*self.points(deck))

    def queue(self, deck: Deck) -> list[Job]:
        return deck.jobs(deck.queue(self.points(deck)))

    def command_line(self) -> str:
        return "\n".join(shlex.join(draft_words(draft, self.flags)) for draft in self.drafts)


class Files(NamedTuple):
    """Asks for `gpudeck submit` with these words. The options apply if they name a batch script."""

    words: Sequence[str]
    options: Mapping[str, Any] = {}

    def preview(self, deck: Deck) -> Preview:
        return submit_typed(deck, _arguments("submit", self.words), self.options, dry_run=True)

    def queue(self, deck: Deck) -> list[Job]:
        return submit_typed(deck, _arguments("submit", self.words), self.options, dry_run=False)

    def command_line(self) -> str:
        return shlex.join(["gpudeck", "submit", *flag_words(self.options), *self.words])


def read_typed(
    deck: Deck, text: str, options: Mapping[str, Any] = {}, flags: Mapping[str, Any] = {}
) -> NewJobs | Files:
    """Return what a typed command asks for, with these job options and flags of a sweep."""
    program, name, *_ = [*text.split(), "", ""]
    if program != "gpudeck" or name not in COMMAND_NAMES:
        return NewJobs([Draft(text, options)], flags)
    if name == "submit":
        return Files(split(text, key="command")[2:], {**options, **flags})
    if not (make_drafts := load(name).drafts):
        return NewJobs([Draft(text, options)], flags)
    try:
        arguments = _arguments(name, split(text, key="command")[2:])
        typed = {key: arguments.flags.pop(key) for key in SWEEP_FLAGS if key in arguments.flags}
        drafts = make_drafts(deck, arguments._replace(flags={**arguments.flags, **options}))
    except UserError as error:
        raise UserError(str(error), key=error.key or "command") from None
    both = {key: [*typed[key], *flags[key]] for key in {"sweep", "search"} & {*typed} & {*flags}}
    flags = {**typed, **flags, **both}
    if name == "train" and {"sweep", "search"} & set(flags) and "output" not in drafts[0].options:
        raise UserError("Say where the results go, as they cannot share a recipe's.", key="output")
    return NewJobs(drafts, flags)


def _arguments(name: str, words: Sequence[str]) -> Arguments:
    """Parse a gpudeck command, and refuse the flags that need a terminal of their own."""
    arguments = parse(name, load(name), words)
    if {"now", "dry_run", "help"} & set(arguments.flags) or arguments.flags.get("each") == "-":
        raise UserError("Only a job for the queue can be typed here.")
    return arguments
