"""Joins the GPU panel to the deck: reads what is in view, signals processes, sets GPUs aside."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from gpudeck.console.tui.background import Feed
from gpudeck.console.tui.base_app import BaseApp
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.gpu_activity import GpuActivity, ListedProcess
from gpudeck.engine.model.options import gpu_ids
from gpudeck.widgets.drawing.text import paragraph
from gpudeck.widgets.gpus.panel import GpuPanel
from gpudeck.widgets.keys import Keys, key

_SIGNALS = {  # the verb, and what comes of it
    "TERM": ("Terminate", "It gets SIGTERM, and may tidy up first."),
    "INT": ("Interrupt", "It gets SIGINT, as from Ctrl+C."),
    "KILL": ("Kill", "It gets SIGKILL, and cannot save anything."),
}
_QUESTION_WIDTH, _COMMAND_LINES = 50, 4


class GpuPane(GpuPanel):
    """Takes the readings of processes and sensors only while they are on the screen."""

    app: BaseApp
    BINDINGS: ClassVar[Keys] = [
        key(
            "x", "gpus.terminate", "Terminate the process; asks first", "end", action="send('TERM')"
        ),
        key("K", "gpus.kill", "Kill the process; asks first", "kill", action="send('KILL')"),
        key("I", "gpus.interrupt", "Interrupt the process; asks first", action="send('INT')"),
        key("b", "gpus.set_aside", "Set a GPU aside, or put it back", "set aside"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self._feed = Feed(self, self._fetch, self._take, None)
        self._wanted: tuple[GpuReport, bool, bool] | None = None  # with sensors, and as a tree

    def on_mount(self) -> None:
        self._feed.start()

    def on_unmount(self) -> None:
        self._feed.stop()

    def show(
        self, report: GpuReport, cluster: Cluster | None = None, node: str | None = None
    ) -> None:
        super().show(report, cluster, node)
        self._look()

    def on_resize(self) -> None:
        self.call_after_refresh(self._look)

    def action_tree(self) -> None:
        super().action_tree()
        self._look()

    def _look(self) -> None:
        """Ask for the readings that are in view, and drop them once they are not."""
        if not self.is_attached:  # a report may come while the console closes
            return
        uncovered = self.screen.is_active or self.app.screen.is_modal
        here = self.display and uncovered and not self._node
        if here and self._report and (self.zoomed or self._list_height):
            self._wanted = self._report, self.zoomed, self.cursor.tree
            self._feed.poke()
        elif self._wanted:
            self._wanted = None
            self.show_activity(None)

    def _fetch(self) -> GpuActivity | None:
        if (wanted := self._wanted) is None:
            return None
        report, sensors, tree = wanted
        return self.app.deck.gpu_activity(report, sensors=sensors, tree=tree)

    def _take(self, activity: GpuActivity) -> None:
        if self._wanted:
            self.show_activity(activity)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "send" or self.cursor.process is not None

    async def action_send(self, signal: str) -> None:
        from gpudeck.console.tui.screens.confirm import Confirm

        if (process := self.cursor.process) is None:
            return
        if refusal := self._why_not(process):
            self.app.tell(refusal)
            return
        verb, note = _SIGNALS[signal]
        about = paragraph(process.command_line or "", _QUESTION_WIDTH)[:_COMMAND_LINES]
        if process.job:
            about.append([(f"It is part of job {process.job_name}.", "warning")])
        then = partial(self._send, process, signal)
        await self.app.push_screen(Confirm(f"{verb} process {process.pid}?", (), note, then, about))

    def _why_not(self, process: ListedProcess) -> str | None:
        if self._node:
            return f"Process {process.pid} is on {self._node}. Cancel its job in the queue."
        if self._activity is None:
            return "The processes are still being read."
        if process.identity is None:
            return f"Process {process.pid} cannot be seen from here."
        if not process.own:
            return f"Process {process.pid} is {process.user}'s. You can signal only your own."
        return None

    def _send(self, process: ListedProcess, signal: str) -> None:
        send = partial(self.app.deck.signal_process, process, signal)
        self.app.actions.run(send, lambda _: self._done(f"Sent SIG{signal} to {process.pid}."))

    def action_set_aside(self) -> None:
        from gpudeck.console.tui.screens.question import ask

        if self._node or not (self._report and self._report.gpus):
            self.app.tell("Only this machine's GPUs can be set aside.")
            return
        chosen = self.cursor.process and self.cursor.process.gpu
        offered = next((gpu.label for gpu in self._report.gpus if gpu.set_aside), chosen or "")
        label, example = "Set aside, or put back, GPU", "its number, and perhaps a reason"
        ask(self.app, label, partial(self._toggle, self._report), example=example, offered=offered)

    def _toggle(self, report: GpuReport, text: str) -> None:
        """Set GPUs aside, or put them back if they all are and no reason is given."""
        deck, (name, _, reason) = self.app.deck, text.partition(" ")
        names = gpu_ids(name)
        which = f"GPU {', '.join(gpu.label for gpu in report.named(names))}"

        def toggle() -> str:
            if not reason and all(gpu.set_aside for gpu in deck.gpu_report().named(names)):
                deck.put_gpu_back(name)
                return f"Put {which} back."
            deck.set_gpu_aside(name, reason.strip() or None)
            return f"Set {which} aside. No job will start there."

        self.app.actions.run(toggle, self._done)

    def _done(self, message: str) -> None:
        self.app.tell(message)
        self.app.monitor.refresh_gpus()
