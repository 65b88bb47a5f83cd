"""Lists the columns that the queue can show, or be sorted by, as choices."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from gpudeck.engine.model.figures import KINDS, Figure
from gpudeck.engine.model.having import NAME
from gpudeck.widgets.choices import Choice
from gpudeck.widgets.queue.arrangement import ORDERS, OWN_COLUMNS, STANDARD_COLUMNS, View

Adjust = Callable[..., object]  # takes changes to the fields of a `View`


def column_choices(view: View, known: Sequence[Figure], typed: str, adjust: Adjust) -> list[Choice]:
    """Return a choice for each column, which shows it or takes it away."""

    def of_figure(label: str, figure: Figure) -> Choice:
        shown, others = figure in view.columns, tuple(f for f in view.columns if f != figure)
        toggle = partial(adjust, columns=others if shown else (*others, figure))
        return Choice(label, toggle, "✓ shown" * shown)

    def standard(name: str) -> Choice:
        label = "sweeps' results and parameters" if name == OWN_COLUMNS else name.upper()
        toggle = partial(adjust, hidden=view.hidden ^ {name})
        return Choice(f"{label} (standard)", toggle, "✓ shown" * (name not in view.hidden))

    listed, unlisted = _labelled([*view.columns, *_by_kind(known)], typed)
    return [
        *(of_figure(*pair) for pair in listed),
        *map(standard, STANDARD_COLUMNS),
        *(of_figure(*pair) for pair in unlisted),
    ]


def order_choices(view: View, known: Sequence[Figure], typed: str, adjust: Adjust) -> list[Choice]:
    """Return a choice for each order, which sorts the queue by it."""
    current = [view.order] if isinstance(view.order, Figure) else []
    listed, unlisted = _labelled([*current, *view.columns, *_by_kind(known)], typed)
    orders: list[tuple[str, str | Figure]] = [*zip(ORDERS, ORDERS, strict=True), *listed, *unlisted]
    return [
        Choice(label, partial(adjust, order=by, reverse=False), "✓ sorted" * (by == view.order))
        for label, by in orders
    ]


def _by_kind(figures: Sequence[Figure]) -> list[Figure]:
    kinds = list(KINDS)
    return sorted(figures, key=lambda each: (kinds.index(each.kind), each.name.casefold()))


def _labelled(
    figures: Sequence[Figure], typed: str
) -> tuple[list[tuple[str, Figure]], list[tuple[str, Figure]]]:
    """Label the figures, with those of the typed name first, and then what else it may name.

    Only some jobs were read, so the others may have a figure that is not listed.
    """
    part = typed.casefold()  # `ram` must find the peak RAM before every "parameter"
    listed = sorted(
        dict.fromkeys(figures), key=lambda f: (f.name != typed, part not in f.name.casefold())
    )
    is_new = re.fullmatch(NAME, typed) and all(each.name != typed for each in listed)
    return (
        [(f"{each.name} ({KINDS[each.kind]})", each) for each in listed],
        [
            (f"… or {what} named {typed}", Figure(kind, typed))
            for kind, what in (("param", "a parameter"), ("final", "a metric"))
            if is_new
        ],
    )
