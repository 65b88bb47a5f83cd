"""Plots one run, or several above the parameters that differ."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.curve_reader import AverageReader, Averages, CurveReader
from gpudeck.console.tui.ranked_runs import Comparison, RankedRuns
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.console.tui.screens.confirm import Confirm
from gpudeck.console.tui.screens.prompt import Prompt
from gpudeck.engine.model.job import Job
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.metrics.differences import DifferencesPanel
from gpudeck.widgets.metrics.panel import MOST_RUNS, MetricsPanel


class MetricsScreen(DeckScreen):
    """Plots the metrics of these jobs, and keeps them up to date."""

    BINDINGS: ClassVar[Keys] = [
        key("a", "metrics.average", "Average over seeds, or stop doing so", "average"),
        key("w", "metrics.write", "Write the figure or the table to a file", "write"),
        key("W", "metrics.write_histories", "Write every step of every run as CSV"),
    ]

    def __init__(self, refs: Sequence[str]) -> None:
        super().__init__()
        self._refs, self._jobs = refs, list[Job]()
        self._over: str | None = None
        self._plot = MetricsPanel("Metrics" if len(refs) == 1 else "Compare")
        self._differences = DifferencesPanel("What differs")
        self._runs, self._averages = CurveReader(self.app.deck), AverageReader(self.app.deck)
        self._ranked = RankedRuns(self.app.monitor, refs)
        self._feed = self.feed(self._read, self._show, 2.0)

    def panels(self) -> ComposeResult:
        yield self._plot
        if len(self._refs) > 1:
            self._differences.styles.height = len(self._refs[:MOST_RUNS]) + 3
            self._differences.styles.max_height = "40%"
            yield self._differences

    def hint(self, binding: Binding) -> str:
        if binding.id == "metrics.average" and self._over:
            return "each run"
        plotting = self.focused is self._plot
        return "next metric" if binding.id == "move.down" and plotting else binding.description

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "average" or len(self._refs) > 1

    def _read(self) -> Comparison | Averages:
        if over := self._over:
            return self._averages.read(self._refs, over)
        refs, ranking, scores = self._ranked.best(MOST_RUNS)
        return Comparison(self._runs.read(refs), ranking, scores)

    def _show(self, found: Comparison | Averages) -> None:
        if isinstance(found, Comparison):
            self._jobs, lines = [run.job for run in found.runs], len(found.runs)
            self._differences.heading = "What differs"
            self._plot.show(found.runs)
            self._differences.show(self._jobs, found.ranking, found.scores)
        else:
            lines = len(found.rows) + sum(bool(row.note) for row in found.rows)
            some = f", the best {MOST_RUNS} of {found.settings}" * (found.settings > MOST_RUNS)
            self._differences.heading = f"Mean ± deviation over {found.over}{some}"
            self._plot.show(found.runs)
            self._differences.show_settings(found.rows, found.columns)
        self._differences.styles.height = lines + 3

    async def action_average(self) -> None:
        declared = {job.options["over"] for job in self._jobs if "over" in job.options}
        names = declared or {"seed"} & {name for job in self._jobs for name in job.params}
        if self._over:
            self._average(None)
        elif len(names) == 1:
            self._average(names.pop())
        else:
            await self.app.push_screen(Prompt("Average over: ", example="seed", accept=self._try))

    def _try(self, over: str) -> None:
        """Average over a parameter once the deck has found it."""
        over = over.strip() or "seed"
        check = partial(self.app.deck.report, self._refs, over=over)
        self.app.actions.run(check, lambda _: self._average(over))

    def _average(self, over: str | None) -> None:
        self._over = over
        self._feed.poke()
        self.show_hints()

    async def action_write(self, usual: str = "") -> None:
        from gpudeck.console.tui.result_files import ENDINGS, write_results

        name = re.sub(r"[^\w.-]+", "_", next(iter(self._plot.metrics), "results"))
        view = self._over, self._plot.metrics, self._plot.is_log
        write = partial(write_results, self.app.deck, self._refs, *view)
        await self._ask_for_file(f"Write to ({ENDINGS}): ", usual or f"{name}.pdf", write)

    async def action_write_histories(self) -> None:
        from gpudeck.console.tui.result_files import write_histories

        write = partial(write_histories, self.app.deck, self._refs)
        await self._ask_for_file("Write every step as CSV to: ", "curves.csv", write)

    async def _ask_for_file(self, label: str, usual: str, write: Callable[[str], None]) -> None:
        app = self.app

        def accept(typed: str) -> None:
            path = os.path.abspath(os.path.expanduser(typed.strip() or usual))
            app.actions.run(partial(os.path.exists, path), partial(confirm, path))

        def confirm(path: str, exists: bool) -> None:
            go = partial(
                app.actions.run, partial(write, path), lambda _: app.tell(f"Wrote {path}.")
            )
            if exists:
                app.push_screen(Confirm(f"Replace {os.path.basename(path)}?", (), path, go))
            else:
                go()

        await app.push_screen(Prompt(label, example=usual, accept=accept))
