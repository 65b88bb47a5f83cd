"""Turns `--search` and its companions into the trials of a search."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import Arguments, Flag
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft

SEARCH_FLAGS = (
    Flag(
        "search",
        "Choose ${KEY} for each trial from the results so far: MIN:MAX, MIN:MAX:log or A,B",
        "KEY=RANGE",
        repeat=True,
    ),
    Flag("trials", "How many trials the search has", "N"),
    Flag("parallel", "The most trials at a time; default as many as fit", "N"),
    Flag(
        "search_method",
        "How values are chosen; default tpe",
        "tpe|random",
        completer=("tpe", "random"),
    ),
    Flag("search_seed", "The seed of the search's own random choices; default 0", "N"),
    Flag("prune", "Stop the runs that trail the rest of the sweep or search"),
)


def with_search(deck: Deck, drafts: list[Draft], arguments: Arguments) -> list[Draft]:
    """Return the trials that the flags ask for, or else these drafts, pruned if that is asked."""
    given = arguments.pick(SEARCH_FLAGS)
    axes, prune = given.pop("search", ()), given.pop("prune", False)
    if axes:
        if len(drafts) > 1 or "sweep" in arguments.flags:
            raise UserError("--search takes one command, and no --sweep. List choices as KEY=A,B.")
        space = {key: written for key, _, written in (axis.partition("=") for axis in axes)}
        if len(space) < len(axes) or not all((*space, *space.values())):
            raise UserError("--search: write it like lr=1e-5:1e-2:log, with each key once.")
        options = {name.removeprefix("search_"): value for name, value in given.items()}
        drafts = deck.search(drafts[0], space, **options)
    elif given:
        raise UserError(f"--{next(iter(given)).replace('_', '-')} goes with --search.")
    return deck.pruned(drafts) if prune else drafts
