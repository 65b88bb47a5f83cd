"""Narrows the choice of `${job.best}` to the setting with the best mean, if seeds are declared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.seeds import best_setting, setting_of
from gpudeck.engine.snapshots.sources import RunSources


def of_best_setting(
    deck: DeckFolder, runs: Mapping[int, Record], costs: Mapping[int, float]
) -> set[int]:
    """Return the ids that may be chosen, of the finished runs that have a cost.

    As in a report, a setting counts the runs of its newest code, and each seed once.
    """
    if not any(runs[job].spec.options.over for job in costs):
        return set(costs)
    settings = defaultdict[str, dict[str, int]](dict)
    codes: dict[str, str | None] = {}
    for job in sorted(costs, key=lambda job: runs[job].attempt.started_at, reverse=True):
        spec, sources = runs[job].spec, RunSources.load(AttemptFolder.latest(deck, runs[job]))
        setting, code = setting_of(spec.params, spec.options.over), sources and sources.code
        if codes.setdefault(setting, code) == code:
            settings[setting].setdefault(repr(spec.params.get(spec.options.over or "")), job)
    in_order = sorted(
        settings, key=lambda each: min(settings[each].values())
    )  # the first wins ties
    means = {each: [costs[job] for job in settings[each].values()] for each in in_order}
    return set(settings[best_setting(means)].values())
