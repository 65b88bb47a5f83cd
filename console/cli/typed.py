"""Queues what was typed in the console's form: a shell command, or a gpudeck command."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Literal, overload

from gpudeck.backends.protocol.backend import KINDS
from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import parse
from gpudeck.console.cli.main import MODULES, load
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.commands import split
from gpudeck.engine.model.job import Job, Preview
from gpudeck.engine.submission.intake import Draft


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
    program, name, *_ = [*text.split(), "", ""]
    if program != "gpudeck" or name not in ("run", "submit", *KINDS):
        drafts = [Draft(text, job_options)]
    else:
        try:
            arguments = parse(name, load(name), split(text, key="command")[2:])
            if name == "submit":
                from gpudeck.console.cli.submit import submit_typed

                return submit_typed(deck, arguments, dry_run=dry_run)
            if {"now", "dry_run", "help"} & set(arguments.flags) or arguments.flags.get(
                "each"
            ) == "-":
                raise UserError("Only a job for the queue can be typed here.")
            arguments.flags.update(
                {k: v for k, v in job_options.items() if v not in (None, "", ())}
            )
            drafts = import_module(f"gpudeck.console.cli.{MODULES[name]}").drafts(deck, arguments)
        except UserError as error:
            raise UserError(str(error), key=error.key or "command") from None
    return deck.preview_draft(drafts[0]) if dry_run else deck.jobs(deck.queue(drafts))
