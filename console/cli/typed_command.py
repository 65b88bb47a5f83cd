"""Queues what was typed in the console's form: a shell command, or a gpudeck command."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, overload

from gpudeck.common.errors import UserError
from gpudeck.common.words import split
from gpudeck.console.cli.arguments import Arguments, parse
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Job, Preview


@overload
def queue_typed(
    deck: Deck, text: str, job_options: Mapping[str, Any], dry_run: Literal[False] = False
) -> list[Job]: ...
@overload
def queue_typed(
    deck: Deck, text: str, job_options: Mapping[str, Any], dry_run: Literal[True]
) -> Preview: ...
def queue_typed(
    deck: Deck, text: str, job_options: Mapping[str, Any], dry_run: bool = False
) -> list[Job] | Preview:
    """Queue the jobs that the text asks for. With `dry_run`, return a preview instead."""
    program, name, *_ = [*text.split(), "", ""]
    drafts = [Draft(text, job_options)]
    try:
        if program == "gpudeck" and name == "submit":
            from gpudeck.console.cli.commands.submit import submit_typed

            return submit_typed(deck, _arguments(name, text), _filled(job_options), dry_run=dry_run)
        if program == "gpudeck" and name in COMMAND_NAMES and (make_drafts := load(name).drafts):
            drafts = make_drafts(deck, _with_options(_arguments(name, text), job_options))
    except UserError as error:
        raise UserError(str(error), key=error.key or "command") from None
    return deck.preview_draft(drafts[0]) if dry_run else deck.jobs(deck.queue(drafts))


def _arguments(name: str, text: str) -> Arguments:
    """Parse a gpudeck command, and refuse the flags that need a terminal of their own."""
    arguments = parse(name, load(name), split(text, key="command")[2:])
    if {"now", "dry_run", "help"} & set(arguments.flags) or arguments.flags.get("each") == "-":
        raise UserError("Only a job for the queue can be typed here.")
    return arguments


def _with_options(arguments: Arguments, job_options: Mapping[str, Any]) -> Arguments:
    return arguments._replace(flags={**arguments.flags, **_filled(job_options)})


def _filled(job_options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in job_options.items() if value not in (None, "", ())}
