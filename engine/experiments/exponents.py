"""Makes a job the same one whether its file says `1e-5` or `1e-05`.

Decks hold jobs under the second spelling, and so do the names of a sweep's points.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from copy import copy

from gpudeck.common.errors import UserError
from gpudeck.common.scalars import with_usual_exponents
from gpudeck.engine.experiments.definitions import Experiment, read_experiment
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.submission.text_budget import TextBudget


def plan_either_spelling(
    experiment: Experiment,
    expand: Callable[[Experiment, TextBudget], list[PlannedJob]],
    budget: TextBudget,
    any_in_deck: Callable[[Collection[str]], bool],
) -> list[PlannedJob]:
    """Plan the jobs as typed, with the fingerprints that they have with the usual exponents.

    If the deck has some under a name or output that only the usual exponents give, the whole
    file keeps those, so that its commands and its folders still agree.
    """
    if (top := with_usual_exponents(experiment.top)) == experiment.top:
        return expand(experiment, budget)

    usual: list[PlannedJob] = []
    with suppress(UserError):  # one job may refer to another by its name as typed
        usual = expand(read_experiment(top), copy(budget))
    try:
        typed = expand(experiment, budget)
    except UserError:  # or by its name with the usual exponents
        if any_in_deck([job.key for job in usual]):
            return usual
        raise
    if not usual:
        return typed
    if any_in_deck({job.key for job in usual} - {job.key for job in typed}):
        return usual
    return [job._replace(fingerprint=u.fingerprint) for job, u in zip(typed, usual, strict=True)]
