"""Plots one metric at a time: train against eval for one run, or several runs overlaid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle, zip_longest
from string import ascii_uppercase
from typing import ClassVar, NamedTuple

from gpudeck.widgets.drawing.text import (
    Line,
    as_many_as_fit,
    fit,
    format_metric,
    inked,
    join,
    notice,
)
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.metrics.curves import Curve, Run, metric_groups, smoothed
from gpudeck.widgets.metrics.plot import Star, Trace, plot
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.states import job_title

_INKS = ("primary", "accent", "success", "warning", "secondary", "error")
_SMOOTHING = (0.0, 0.6, 0.9, 0.98)
_FEWEST_TO_SMOOTH = 20  # points; an evaluation every so often is left as it was measured
MOST_RUNS = len(ascii_uppercase)


def run_mark(place: int) -> tuple[str, str]:
    """Return the letter and ink of a run in a comparison."""
    return ascii_uppercase[place], _INKS[place % len(_INKS)]


class _Series(NamedTuple):
    """Holds a curve, with the label, mark and ink that tell it from the others."""

    label: str
    curve: Curve
    mark: str
    ink: str


class MetricsPanel(Panel):
    """Plots one group of metrics, beside a list of the others if there is room."""

    BINDINGS: ClassVar[Keys] = [
        key("l", "metrics.log_scale", "Log scale", "log scale"),
        key("s", "metrics.smooth", "Smooth more, and then not at all", "smooth"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self._runs: Sequence[Run] = ()
        self._groups: list[tuple[str, ...]] = []
        self._wanted: str | None = None
        self._log = False
        self._smoothing = 0.0

    def show(self, runs: Sequence[Run]) -> None:
        self._runs, self._groups = runs, metric_groups(runs)
        self.redraw()

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics in view."""
        return self._groups[self._place] if self._groups else ()

    @property
    def is_log(self) -> bool:
        return self._log

    @property
    def _place(self) -> int:
        return next((at for at, names in enumerate(self._groups) if self._wanted in names), 0)

    def body(self, width: int, height: int) -> list[Line]:
        if not self._groups:
            text = "No metrics so far. They are read from the job's log and output folder."
            return notice(text if self._runs else "", width, height)
        if self.outer_size.width < self.app.size.width or width < 70:
            return self._chart(width, height)
        side = min(width // 4, max(len(names[0]) for names in self._groups) + 3)
        names: list[Line] = [[(f" {names[0]}", "muted")] for names in self._groups]
        chosen: Line = [("▌", "primary"), (self._groups[self._place][0], "")]
        names[self._place] = inked(fit(chosen, side - 1), "cursor")
        first = max(0, min(self._place - height // 2, len(names) - height))
        rows = zip_longest(names[first:], self._chart(width - side - 1, height))
        return [[*fit(name or [], side), (" ", ""), *(row or [])] for name, row in rows]

    def _series(self) -> Iterator[_Series]:
        names = self._groups[self._place]
        if len(self._runs) == 1:
            for name, mark, ink in zip(names, cycle(("", "●", "◇", "×")), cycle(_INKS)):
                yield _Series(name, self._runs[0].curves[name], mark, ink)
            return
        for place, run in enumerate(self._runs):
            if names[0] in run.curves:
                yield _Series(run.job.name, run.curves[names[0]], *run_mark(place))

    def _chart(self, width: int, height: int) -> list[Line]:
        names, alone = self._groups[self._place], len(self._runs) == 1
        backdrop, traces, stars = [], [], []
        legend: list[Line] = []
        for label, curve, mark, ink in self._series():
            points = curve.points
            if self._smoothing and len(points) >= _FEWEST_TO_SMOOTH:
                if alone:
                    backdrop.append(Trace(points, "faint"))
                points = smoothed(curve.means, self._smoothing)
            for edge in curve.edges:
                smooth = self._smoothing and len(edge) >= _FEWEST_TO_SMOOTH
                backdrop.append(Trace(smoothed(edge, self._smoothing) if smooth else edge, "faint"))
            traces.append(Trace(points, ink, mark))
            legend.append([(f"{mark or '─'} {label} ", ink), (format_metric(curve.last), "")])
        for best in filter(None, (run.job.best for run in self._runs)):
            if best.step is not None and (alone or best.metric in names):
                stars.append(Star(best.step, best.value if best.metric in names else None))
                if alone:
                    what = "best" if best.metric in names else f"best {best.metric}"
                    place = f"{format_metric(best.value)} at {best.step}"
                    legend.append([(f"★ {what} ", "warning"), (place, "")])
        drawn = plot(backdrop + traces, stars, width, height - 1, log=self._log)
        return [as_many_as_fit(legend, width), *drawn]

    def caption(self) -> Line:
        if len(self._runs) == 1:
            return job_title(self._runs[0].job)
        return [(self._groups[self._place][0], "")] if self._groups else []

    def footnote(self, width: int) -> Line:
        notes = [
            "log scale" if self._log else "",
            f"smoothed {self._smoothing}" if self._smoothing else "",
            f"metric {self._place + 1} of {len(self._groups)}" if len(self._groups) > 1 else "",
        ]
        return join([[(note, "muted")] for note in notes if note], " · ")

    def action_move(self, rows: int) -> None:
        if self._groups:
            self._wanted = self._groups[max(0, min(self._place + rows, len(self._groups) - 1))][0]
            self.redraw()

    def action_log_scale(self) -> None:
        self._log = not self._log
        self.redraw()

    def action_smooth(self) -> None:
        self._smoothing = _SMOOTHING[(_SMOOTHING.index(self._smoothing) + 1) % len(_SMOOTHING)]
        self.redraw()
