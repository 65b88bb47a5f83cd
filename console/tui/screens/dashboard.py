"""Shows the queue, the GPUs, and the log, memory and metrics of the job in view."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Region

from gpudeck.common.errors import UserError
from gpudeck.console.tui.curve_reader import CurveReader
from gpudeck.console.tui.logs.pane import LogPane
from gpudeck.console.tui.screens.failure_keys import FailureKeys
from gpudeck.console.tui.screens.gpu_pane import GpuPane
from gpudeck.console.tui.screens.layout import place_panels
from gpudeck.console.tui.screens.output_keys import OutputKeys
from gpudeck.console.tui.screens.queue_pane import QueuePane
from gpudeck.engine.model.cluster import Node
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import STARTED
from gpudeck.widgets.choices import Choice
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.memory import MemoryPanel, MemoryReport
from gpudeck.widgets.metrics.curves import Run
from gpudeck.widgets.metrics.panel import MOST_RUNS, MetricsPanel
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.queue.arrangement import Answer

if TYPE_CHECKING:
    from gpudeck.console.tui.monitor import QueueState

_SETTLE = 0.06  # seconds; the other panels wait for a moving cursor to rest


class Dashboard(OutputKeys, FailureKeys):
    """Lays out five panels, and keeps them on the job under the queue's cursor."""

    BINDINGS: ClassVar[Keys] = [
        key("enter", "dashboard.details", "Details; on a heading, fold", "details"),
        key("/", "dashboard.search", "Filter the queue, or search the log", "search"),
        key("z", "dashboard.zoom", "Zoom the panel", "zoom"),
        key("c", "dashboard.compare", "Compare the marked runs", "compare"),
        key("P", "dashboard.pipeline", "The group's pipeline: what waits for what"),
        key("A", "dashboard.answers", "Read the run's sample answers, or the marked runs'"),
        key("t", "dashboard.tile", "Tile the logs of the marked or running jobs", "tile"),
        key("D", "dashboard.digest", "The digest: what ended, and what was wasted"),
        key("E", "dashboard.error", "Jump to the error in the log"),
        *(
            key(str(number), f"panel.{name}", f"Go to the {label}", action=f"go('{name}')")
            for number, label in enumerate(("queue", "GPUs", "log", "memory", "metrics"), 1)
            for name in [label.lower()]
        ),
    ]
    leaving = "quit"

    def __init__(self, *, roam: bool = False) -> None:
        super().__init__()
        self.queue = QueuePane("1 Queue", id="queue")
        self.queue.roaming = roam
        self.gpus = GpuPane("2 GPUs", id="gpus")
        self.log_pane = LogPane("3 Log", id="log")
        self.memory = MemoryPanel("4 Memory", id="memory")
        self.metrics = MetricsPanel("5 Metrics", id="metrics")
        self._panels: list[Panel] = [
            self.queue,
            self.gpus,
            self.log_pane,
            self.memory,
            self.metrics,
        ]
        self._places: dict[str, Region] = {}
        self._zoomed = False
        self._node: Node | None = None  # where the job in view runs, on a cluster
        self._awaited: Job | None = None  # a new job, for the cursor to go to once it is listed
        self._settling = self.set_timer(_SETTLE, pause=True)
        self._runs = CurveReader(self.app.deck)
        self._memory_feed = self.feed(self._fetch_memory, self._take_memory, 2.0)
        self._metrics_feed = self.feed(self._fetch_metrics, self.metrics.show, 5.0)
        self._filter_feed = self.feed(self._test_jobs, self._take_answers, 3.0)

    def panels(self) -> ComposeResult:
        self._arrange(self.queue)
        yield from self._panels

    def _arrange(self, focused: Panel | None = None) -> None:
        focused = focused or next((p for p in self._panels if p is self.focused), self.queue)
        width, height = self.app.size
        heights, listing = self.gpus.wanted_heights, bool(self.gpus.cursor.entries)
        self.gpus.zoomed = self._zoomed and focused is self.gpus
        places = place_panels(
            width,
            height - 2,
            str(focused.id),
            heights,
            zoomed=self._zoomed,
            listing=listing,
            large_queue=self.queue.view.large,
        )
        if places == self._places:
            return
        self._places = places
        for panel in self._panels:
            panel.display = panel.id in places
            if place := places.get(str(panel.id)):
                panel.styles.offset = (place.x, place.y + 1)  # below the top bar
                panel.styles.width, panel.styles.height = place.size
        self._memory_feed.poke()
        self._metrics_feed.poke()

    def on_resize(self) -> None:
        self._arrange()

    def on_queue_panel_enlarged(self) -> None:
        self._arrange()

    def on_descendant_focus(self) -> None:
        self._arrange()

    @property
    def job(self) -> JobRow | None:
        return self.queue.job

    @property
    def chosen(self) -> Sequence[JobRow]:
        return self.queue.chosen

    @property
    def has_marks(self) -> bool:
        return bool(self.queue.marks)

    def acted(self) -> None:
        self.queue.unmark()

    def queued(self, jobs: Sequence[Job]) -> None:
        if jobs and not self.queue.select(jobs[0]):
            self._awaited = jobs[0]

    def queue_changed(self, queue: QueueState) -> None:
        self.queue.show(queue.rows, time.time(), queue.finish_time)
        if self._awaited and self.queue.select(self._awaited):
            self._awaited = None
        self._follow_cursor()

    def gpus_changed(self, report: GpuReport) -> None:
        node = self._node if self.job and self.job.state in STARTED else None
        self.gpus.show(
            node.gpus if node else report, self.app.monitor.cluster, node.host if node else None
        )
        self._arrange()

    def tick(self) -> None:
        super().tick()
        self.queue.tick(time.time())

    def on_queue_panel_moved(self) -> None:
        self._settling.stop()
        self._settling = self.set_timer(_SETTLE, self._follow_cursor)

    def _follow_cursor(self) -> None:
        before, job = self.log_pane.job, self.job
        self.log_pane.follow_job(job)
        was, now = (row and (row.ref, row.state, row.name) for row in (before, job))
        if was != now:
            self._memory_feed.poke()
            self._metrics_feed.poke()
            self.show_hints()

    def _fetch_memory(self) -> tuple[MemoryReport, Node | None] | None:
        if "memory" not in self._places and not self.app.monitor.cluster:
            return None
        deck, row, report = self.app.deck, self.log_pane.job, self.app.monitor.gpus
        gpus, system = report.gpus if report else (), self.app.monitor.memory or deck.memory()
        try:
            if row:
                job, usage = deck.job(row.ref), deck.usage(row.ref)
                if node := deck.node(row.ref):
                    return MemoryReport(node.memory, job, usage, node.gpus.gpus), node
                return MemoryReport(system, job, usage, gpus), None
        except UserError:  # another console has removed it
            pass
        return MemoryReport(system), None

    def _take_memory(self, found: tuple[MemoryReport, Node | None]) -> None:
        report, self._node = found
        self.memory.show(report)

    def _fetch_metrics(self) -> list[Run] | None:
        row = self.log_pane.job
        return self._runs.read([row.ref] if row else []) if "metrics" in self._places else None

    def hint(self, binding: Binding) -> str:
        """Return a key's hint. Outside the queue, only the panel's own keys have one."""
        if self.focused is self.queue:
            return "filter" if binding.id == "dashboard.search" else super().hint(binding)
        if binding.id == "dashboard.search":
            return binding.description if self.focused is self.log_pane else ""
        own = str(binding.id).startswith(("gpus.", "log.", "metrics.", "dashboard.zoom"))
        return binding.description if own else ""

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Leave `n` and `N` to a searched log, and `x` to a process under the GPUs' cursor."""
        if action == "cancel":
            return not (self.focused is self.gpus and self.gpus.cursor.process)
        is_searched = self.focused is self.log_pane and self.log_pane.search
        return not (action in ("new", "new_kind") and is_searched)

    def commands(self) -> Iterator[Choice]:
        from gpudeck.console.tui.screens.deck_commands import DeckCommands

        yield from super().commands()
        yield from DeckCommands(self, self._filter).choices()

    def action_go(self, name: str) -> None:
        panel = self.query_one(f"#{name}", Panel)
        self._follow_cursor()
        self._arrange(panel)
        self.set_focus(panel, scroll_visible=False)

    def action_cycle(self, step: int) -> None:
        names = [str(panel.id) for panel in self._panels]
        if "metrics" not in self._places:
            names.remove("metrics")
        here = names.index(str(self.focused.id)) if self.focused else 0
        self.action_go(names[(here + step) % len(names)])

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self.leaving = "back" if self._zoomed else "quit"
        self._arrange()
        self.show_hints()

    async def action_back(self) -> None:
        if self.focused is self.log_pane and self.log_pane.search:
            self.log_pane.highlight("")
        elif self._zoomed:
            self.action_zoom()
        elif self.focused is not self.queue:
            self.action_go("queue")
        elif self.queue.marks:
            self.queue.unmark()
        else:
            self.queue.adjust(filter="")

    async def action_leave(self) -> None:
        if self._zoomed:
            self.action_zoom()
        else:
            self.app.exit()

    async def action_search(self) -> None:
        from gpudeck.console.tui.screens.prompt import Prompt, log_search

        if self.focused is self.log_pane:
            await self.app.push_screen(log_search(self.log_pane))
            return
        self.action_go("queue")
        prompt = Prompt(
            "Filter: ",
            self.queue.view.filter,
            example="text  state:failed  group:name  tag:name  lr<1e-4",
            change=self._filter,
        )
        await self.app.push_screen(prompt)

    def _filter(self, text: str) -> None:
        self.queue.adjust(filter=text.strip())
        self._filter_feed.poke()

    def _test_jobs(self) -> dict[str, Answer] | None:
        view, answers = self.queue.view, dict[str, Answer]()
        for test in view.tests:
            try:
                answers[test] = self.app.monitor.passing(test)
            except UserError as error:
                answers[test] = str(error).removeprefix("--where ")
        return None if answers == view.answers else answers

    def _take_answers(self, answers: dict[str, Answer]) -> None:
        self.queue.adjust(answers=answers)

    def action_copy(self) -> None:
        if self.focused is self.log_pane:
            self.log_pane.copy()
        elif self.focused is self.gpus and (process := self.gpus.cursor.process):
            self.app.copy(process.command_line or "", "the command")
        else:
            super().action_copy()

    def action_error(self) -> None:
        self.action_go("log")
        self.log_pane.action_error()

    async def action_details(self) -> None:
        from gpudeck.console.tui.screens.details import DetailsScreen

        if self.queue.on_heading:
            self.queue.action_fold()
        elif self.job:
            await self.app.push_screen(DetailsScreen(self.job))

    async def action_answers(self) -> None:
        from gpudeck.console.tui.screens.answers import AnswersScreen

        if refs := [job.ref for job in self.chosen]:
            await self.app.push_screen(AnswersScreen(refs[:MOST_RUNS]))

    def action_digest(self) -> None:
        # In its turn, as this very key may be the one that ends an absence.
        self.app.actions.run(lambda: None, lambda _: self.show_digest())

    def show_digest(self) -> None:
        from gpudeck.console.tui.screens.digest import DigestScreen

        if self.is_active:
            self.app.push_screen(DigestScreen(self.app.absence.left_at))

    async def action_compare(self) -> None:
        from gpudeck.console.tui.screens.metrics import MetricsScreen

        refs = [job.ref for job in self.chosen]
        if len(refs) < 2:
            self.app.tell("Mark two or more jobs with Space, or go to a sweep's heading.")
            return
        if len(refs) > MOST_RUNS:
            self.app.tell(f"Comparing the best {MOST_RUNS} of {len(refs):,} jobs, until averaged.")
        await self.app.push_screen(MetricsScreen(refs))

    async def action_pipeline(self) -> None:
        from gpudeck.console.tui.screens.pipeline import PipelineScreen

        if self.job:
            await self.app.push_screen(PipelineScreen(self.job))

    async def action_tile(self) -> None:
        from gpudeck.console.tui.screens.tiles import TilesScreen

        rows = self.app.monitor.queue.rows if self.app.monitor.queue else ()
        jobs = self.chosen if self.queue.marks else [row for row in rows if row.state in STARTED]
        if jobs:
            await self.app.push_screen(TilesScreen(jobs))
        else:
            self.app.tell("No job is running. Mark some with Space to tile their logs.")
