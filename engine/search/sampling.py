"""Asks Optuna for values. Nothing else imports it, and only the search's own process loads this."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from gpudeck.engine.model.trial import Trial, Value
from gpudeck.engine.search.space import Dimension, dimensions

# TPE often repeats itself in a space of few settings. After these, the values are drawn at random.
_INFORMED_TRIES = 4
_RANDOM_TRIES = 2000

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", module="optuna")


class Observation(NamedTuple):
    """Tells what became of one setting. A lower cost is better."""

    values: Mapping[str, Value]
    state: Literal["open", "scored", "pruned", "failed"]
    cost: float = 0
    reached: float = 0  # how far a pruned trial had come


def proposals(trial: Trial, known: Sequence[Observation]) -> Iterator[dict[str, Value]]:
    """Yield values for a trial, the most promising first. The same history gives the same ones."""
    space = dimensions(trial.space)
    distributions = {name: _distribution(each) for name, each in space.items()}
    seed = zlib.crc32(f"{trial.seed} {trial.number}".encode())

    def asked(study: optuna.Study, times: int) -> Iterator[dict[str, Value]]:
        for _ in range(times):
            positions = study.ask(distributions).params
            yield {name: each.value_at(positions[name]) for name, each in space.items()}

    if trial.former and _told(Observation(trial.former, "open"), space, distributions):
        yield {name: trial.former[name] for name in space}
    if not trial.is_blind:
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=2, multivariate=True, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        study.add_trials(filter(None, (_told(each, space, distributions) for each in known)))
        yield from asked(study, _INFORMED_TRIES)
    yield from asked(
        optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), _RANDOM_TRIES
    )


def _distribution(dimension: Dimension) -> BaseDistribution:
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if dimension.choices and not dimension.weights:
        return CategoricalDistribution(range(len(dimension.choices)))
    if not dimension.is_range:
        return FloatDistribution(0, 1)
    high = round(low + (dimension.size - 1) * step, 12) if step else high
    if dimension.whole:
        return IntDistribution(int(low), int(high), log, int(step or 1))
    return FloatDistribution(low, high, log, step)


def _told(
    seen: Observation, space: Mapping[str, Dimension], distributions: dict[str, BaseDistribution]
) -> FrozenTrial | None:
    """Return an observation as Optuna holds it, or None if it lies outside the space."""
    if not seen.values.keys() >= space.keys():
        return None
    params = {name: each.position_of(seen.values[name]) for name, each in space.items()}
    if None in params.values():
        return None
    # TPE learns nothing from a failed trial, but ranks a pruned one with no value last of all.
    states = {"open": TrialState.RUNNING, "scored": TrialState.COMPLETE}
    try:
        return create_trial(
            state=states.get(seen.state, TrialState.PRUNED),
            value=seen.cost if seen.state == "scored" else None,
            params=params,
            distributions=distributions,
            intermediate_values={int(seen.reached): seen.cost} if seen.state == "pruned" else {},
        )
    except ValueError:  # its last step falls just beyond the end of a range
        return None
