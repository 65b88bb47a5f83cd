"""Describes the run, or the setting over seeds, that leads a report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.units import plural
from gpudeck.engine.context import DeckContext
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.having import ANYTHING
from gpudeck.engine.model.report import Row
from gpudeck.engine.model.run import Best
from gpudeck.engine.model.seed_report import SeedRow
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.reports.results import Results

MOST_SCORES = 5


def seed_parameter(records: Sequence[Record]) -> str | None:
    """Return the seed parameter that these jobs declare, if they agree on one."""
    return _agreed(record.spec.options.over for record in records)


def _agreed(values: Iterable[str | None]) -> str | None:
    declared = set(values) - {None}
    return declared.pop() if len(declared) == 1 else None


def leader_lines(deck: DeckFolder, records: Sequence[Record]) -> list[str]:
    """Return the leader's figures and parameters, or nothing if no finished run has a figure."""
    context = DeckContext(deck, lambda warning: None)
    ids = [record.id for record in records]
    results = Results(
        context, Listing(context), [ids], None, None, ANYTHING, False, seed_parameter(records)
    )
    # A job that scores the others, as in a search, outranks their own losses.
    select = _agreed(record.spec.options.select for record in records)
    try:
        rows = results.table(select)
    except UserError:  # no run has the seed parameter that they declare
        rows = results._replace(over=None).table(select)
    finally:
        context.store.close()
    for row in rows:
        who, figures = _setting(row) if isinstance(row, SeedRow) else _run(row)
        if figures:
            return [f"Best: {who}, {', '.join(figures)}", params_text(row.params), row.note or ""]
    return []


def best_text(best: Best) -> str:
    step = "" if best.step is None else f" at step {best.step:,}"
    return f"{best.metric} {best.value:.5g}{step}"


def params_text(params: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in params.items())


def _run(row: Row) -> tuple[str, list[str]]:
    figures = [best_text(row.best)] if row.best else []
    figures += _others(row.scores, None if figures else row.metrics.get("loss"))
    is_sound = outcome_of("done", row.note) == row.state == "done"
    return f"#{row.ref} {row.name}", figures if is_sound else []


def _setting(row: SeedRow) -> tuple[str, list[str]]:
    figures = []
    if best := row.best:
        deviation = "" if best.std is None else f" ± {best.std:.2g}"
        figures.append(f"{best.metric} {best.mean:.5g}{deviation}")
    loss = None if figures else row.metrics.get("loss")
    figures += _others({name: each.mean for name, each in row.scores.items()}, loss and loss.mean)
    return f"{row.name} over {plural(row.n, 'seed')}", figures


def _others(scores: Mapping[str, float], loss: float | None) -> list[str]:
    """List the scores or, if there is none, the final loss."""
    shown = scores or ({} if loss is None else {"loss": loss})
    return [f"{name} {value:.5g}" for name, value in list(shown.items())[:MOST_SCORES]]
