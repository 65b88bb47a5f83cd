"""Gives every full screen its two bars, its feeds, and the keys that work everywhere."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding
from textual.notifications import SeverityLevel
from textual.screen import Screen

from gpudeck.common.errors import UserError
from gpudeck.console.tui.background import Feed
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.widgets.bars import HintBar, TopBar
from gpudeck.widgets.choices import Choice
from gpudeck.widgets.keys import Keys, declared_by, key, labels

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp
    from gpudeck.console.tui.monitor import QueueState

T = TypeVar("T")

# The commands that keys stand for, so that the palette finds a key under either name.
_COMMANDS = {
    "job.new": "run",
    "job.cancel": "cancel",
    "job.retry": "retry",
    "job.retry_stale": "retry --stale",
    "job.hold": "hold, release",
    "job.pause": "pause, resume",
    "job.edit": "edit",
    "job.remove": "rm",
    "job.metrics": "metrics",
    "job.stack": "stack",
    "job.attach": "attach",
    "job.tag": "tag",
    "job.note": "note",
    "job.disk": "du",
    "job.trim": "trim",
    "dashboard.details": "show",
    "dashboard.digest": "digest",
    "panel.queue": "ls, status",
    "panel.gpus": "gpus",
    "panel.log": "logs",
}


class DeckScreen(Screen[None], inherit_bindings=False):
    """Shows its panels between the top bar and the hints, and listens to the monitor."""

    app: BaseApp
    BINDINGS: ClassVar[Keys] = [
        key("tab", "screen.next", "The next panel", action="cycle(1)"),
        key("shift+tab", "screen.previous", "The previous panel", action="cycle(-1)"),
        key("escape", "screen.back", "Back: clears a search, zoom, marks or filter"),
        key(":,ctrl+p", "screen.palette", "Commands and themes"),
        key("?", "screen.help", "This list"),
        key("q", "screen.leave", "Back, or quit; jobs keep running"),
    ]
    leaving = "back"  # what `q` does

    def __init__(self) -> None:
        super().__init__()
        self._top_bar, self._hint_bar = TopBar(), HintBar()
        self._feeds: list[Feed[Any]] = []

    def panels(self) -> ComposeResult:
        """Yield the widgets that go between the bars."""
        raise NotImplementedError

    def queue_changed(self, queue: QueueState) -> None:
        pass

    def gpus_changed(self, report: GpuReport) -> None:
        pass

    def tick(self) -> None:
        """Update what changes with the time. The monitor calls this every second."""
        self._top_bar.show(self.app.monitor.overview())

    def compose(self) -> ComposeResult:
        yield self._top_bar
        yield from self.panels()
        yield self._hint_bar

    def feed(
        self, fetch: Callable[[], T | None], deliver: Callable[[T], object], interval: float | None
    ) -> Feed[T]:
        """Add a feed that runs for as long as the screen is mounted."""
        self._feeds.append(feed := Feed(self, fetch, deliver, interval))
        return feed

    def on_mount(self) -> None:
        self.bindings_updated_signal.subscribe(self, lambda _: self.show_hints())
        self.set_focus(self.focused or next(iter(self.focus_chain), None))
        if queue := self.app.monitor.queue:
            self.queue_changed(queue)
        self.tick()
        self.show_hints()
        for feed in self._feeds:
            feed.start()

    def on_unmount(self) -> None:
        for feed in self._feeds:
            feed.stop()

    def _keys(self) -> dict[str, ActiveBinding]:
        """Return the first key of each action that works just now.

        They come in the order declared, which remapping would otherwise change.
        """
        active = {each.binding.id: each for each in reversed(self.active_bindings.values())}
        owners = [cls for node in (self.focused, self) for cls in reversed(type(node).__mro__)]
        return {b.id: active[b.id] for b in declared_by(*owners) if b.id and b.id in active}

    def hint(self, binding: Binding) -> str:
        """Return what the bottom bar calls a key just now. An empty text leaves the key out."""
        return binding.description

    def show_hints(self) -> None:
        bindings = {id: active.binding for id, active in self._keys().items()}
        last = {"screen.palette": "commands", "screen.help": "help", "screen.leave": self.leaving}
        meanings = {id: self.hint(each) for id, each in bindings.items() if id not in last} | last
        self._hint_bar.show(
            [
                (labels(bindings[id], self.app.keymap)[0], meaning)
                for id, meaning in meanings.items()
                if meaning and id in bindings
            ]
        )

    def commands(self) -> Iterator[Choice]:
        """Yield the palette's choices: every key that works here and does more than move."""
        for id, (node, binding, *_) in self._keys().items():
            if not id.startswith(("move.", "screen.")):
                run = partial(self.app.run_action, binding.action, node)
                label = labels(binding, self.app.keymap)[0]
                yield Choice(binding.tooltip, run, label, _COMMANDS.get(id, ""))

    def palette_choices(self) -> list[Choice]:
        """Return all that the palette offers here."""
        app = self.app
        themes = [
            Choice(name, partial(setattr, app, "theme", name))
            for name in sorted(app.available_themes)
        ]
        always = [
            Choice("Change the theme", partial(self._offer, "Themes", themes)),
            Choice(
                "Send a test notification", self._send_test_notification, command="doctor --notify"
            ),
            Choice("Show the keys", self.action_help),
            Choice("Quit; jobs keep running", app.exit),
        ]
        return [*self.commands(), *always]

    async def action_palette(self) -> None:
        await self._offer("Commands", self.palette_choices())

    def _send_test_notification(self) -> None:
        app = self.app

        def send() -> None:
            try:
                findings = app.deck.send_test_notification()
            except UserError as error:
                app.tell(str(error), severity="error")
                return
            for _, status, detail, fix in findings:
                severity: SeverityLevel = "information" if status == "ok" else "error"
                app.tell(f"{detail}\n{fix or ''}", "Test notification", severity)

        # Not among the actions, which would all wait for a dead service.
        threading.Thread(target=send, daemon=True).start()

    async def _offer(self, heading: str, choices: list[Choice]) -> None:
        from gpudeck.console.tui.screens.command_palette import PaletteScreen

        await self.app.push_screen(PaletteScreen(heading, choices))

    def action_cycle(self, step: int) -> None:
        (self.focus_next if step > 0 else self.focus_previous)()

    async def action_help(self) -> None:
        await self.app.push_screen(self.app.help_screen())

    async def action_back(self) -> None:
        await self.action_leave()

    async def action_leave(self) -> None:
        self.app.pop_screen()
