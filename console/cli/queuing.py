"""Holds what the commands that queue jobs have in common."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.common.words import split_values
from gpudeck.console.cli.arguments import JSON, Arguments, Flag, flags_of
from gpudeck.console.cli.output import print_json
from gpudeck.console.cli.search_flags import SEARCH_FLAGS, with_search
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions

JOB_FLAGS = flags_of(JobOptions)
QUEUE_FLAGS = (
    Flag(
        "sweep", "One job per value, filling in ${KEY}; repeat for a grid", "KEY=A,B", repeat=True
    ),
    *SEARCH_FLAGS,
    Flag("follow", "Follow the log, and exit as `wait` does; Ctrl+C detaches", short="f"),
    JSON,
)


def expand_sweep(deck: Deck, drafts: list[Draft], arguments: Arguments) -> list[Draft]:
    """Return a draft for each point of `--sweep` or trial of `--search`, or else these drafts."""
    return with_search(deck, _grid(deck, drafts, arguments), arguments)


def is_many(arguments: Arguments) -> bool:
    """Say whether the flags ask for a sweep or a search."""
    return "sweep" in arguments.flags or "search" in arguments.flags


def _grid(deck: Deck, drafts: list[Draft], arguments: Arguments) -> list[Draft]:
    if "sweep" not in arguments.flags:
        return drafts
    axes = {}
    for axis in arguments.flags["sweep"]:
        key, _, values = axis.partition("=")
        try:
            listed = split_values(values)
        except ValueError as error:
            raise UserError(f"--sweep: {error}.") from None
        is_flag = any(listed) and all(value.strip()[:1] in "-" for value in listed)
        if not (key and (all(listed) or is_flag)) or key in axes:
            raise UserError(f"--sweep: write '{axis}' like lr=1e-5,3e-5, with each key once.")
        axes[key] = [value.strip() for value in listed]
    return deck.sweep(drafts, axes)


def print_queued(deck: Deck, ids: Sequence[int | str], arguments: Arguments, *, many: bool) -> int:
    """Print the new jobs, and follow them if asked to. `many` makes the JSON an array."""
    if arguments.flags.get("json"):
        jobs = [job.to_json() for job in deck.jobs(ids)]
        print_json(jobs if many else jobs[0])
    elif ids:
        print("\n".join(map(str, ids)), flush=True)
    if not arguments.flags.get("follow"):
        return 0
    from gpudeck.console.cli.following import follow_to_end

    return follow_to_end(deck, ids)
