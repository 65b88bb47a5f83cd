"""Holds a search as it was asked for, and makes the marks of its trials."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least, choice, number, option, text
from gpudeck.common.units import plural
from gpudeck.engine.model.trial import Trial
from gpudeck.engine.search.space import Dimension

NUMBER = "trial"  # `${trial}`


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """Holds the keys of `search`, apart from its space."""

    trials: int | None = option(at_least(1), "How many trials to run in all")
    parallel: int | None = option(at_least(1), "The most trials at a time; default as many as fit")
    seed: int = option(at_least(0), "The seed of the search's own random choices", 0)
    method: str = option(choice("tpe", "random"), "How values are chosen: tpe or random", "tpe")
    score: str | None = option(text, "The job that follows each trial, and reports its score")
    target: float | None = option(
        number, "Once a score is this good, the trials that have not started end as `pruned`"
    )


class Search(NamedTuple):
    """Holds the options and the space of a search."""

    options: SearchOptions
    space: Mapping[str, Dimension]

    @property
    def trials(self) -> int:
        """How many trials it has, which is never more than the space has settings."""
        assert self.options.trials
        return int(min(self.options.trials, math.prod(each.size for each in self.space.values())))

    def warnings(self) -> list[str]:
        found = [
            f"'{name}' takes only 0 and 1, as both its ends are whole. For fractions, write 1.0."
            for name, each in self.space.items()
            if each.whole and (each.low, each.high) == (0, 1)
        ]
        if self.trials < (self.options.trials or 0):
            settings = plural(self.trials, "setting")
            found.append(f"The search has only {settings}, and tries none twice.")
        return found

    def trial(self, search: str, number: int, select: str | None) -> Trial:
        options = self.options
        return Trial(
            search,
            number,
            self.trials,
            {name: each.to_json() for name, each in self.space.items()},
            options.method,
            options.seed,
            options.parallel,
            select,
            options.target,
        )


def missing_optuna() -> str | None:
    """Say how to install Optuna, unless it is there."""
    if find_spec("optuna"):
        return None
    from gpudeck.backends.protocol.install_command import install_command

    return f"A search needs Optuna. Install it: {install_command({'optuna': 'search'})}"


def require_optuna() -> None:
    if problem := missing_optuna():
        raise UserError(problem, key="search", cause="missing_module")
