"""Asks for a new job, an edit or a copy, and checks it as it is typed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Label

from gpudeck.common.units import plural
from gpudeck.console.tui.background import EXPECTED_ERRORS, Feed
from gpudeck.console.tui.form_input import OPTIONS, FormInput, is_edit, texts_of
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import JobOptions
from gpudeck.widgets.drawing.text import clean
from gpudeck.widgets.field import Field
from gpudeck.widgets.keys import Keys
from gpudeck.widgets.preview import JobPreview, PreviewPanel

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp

CheckResult = tuple[FormInput, JobPreview | Exception | None]


class JobForm(ModalScreen[None]):
    """Shows a field for the command and for each job option, above a preview."""

    app: BaseApp
    DEFAULT_CSS = """
    JobForm .dialog { width: 100; height: 28; }
    JobForm Horizontal { height: 1; }
    JobForm Label { width: 14; color: $text-muted; }
    JobForm Input { width: 1fr; }
    JobForm Input:focus { background: $panel; }
    JobForm Input.faulty { color: $error; text-style: underline; }
    JobForm #options {
        layout: grid;
        grid-size: 4;
        grid-columns: 14 1fr 16 1fr;
        grid-rows: 1;
        height: 2fr;
        max-height: 14;
        scrollbar-size-vertical: 1;
    }
    JobForm #options Label.second { width: 16; padding-left: 2; }
    JobForm #about { width: 1fr; color: $primary; }
    JobForm PreviewPanel { min-height: 5; }
    """
    BINDINGS: ClassVar[Keys] = [
        Binding("escape", "dismiss"),
        Binding("down", "step(1)", priority=True),
        Binding("up", "step(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
    ]

    def __init__(self, original: Job | None, queued: Callable[[Sequence[Job]], None]) -> None:
        super().__init__()
        self._original, self._queued = original, queued
        self._inputs = {
            name: Field(text, _placeholder(name), name=name, select_on_focus=False)
            for name, text in texts_of(original).items()
        }
        self._about = Label(id="about", markup=False)
        self._preview = PreviewPanel("The job will get")
        self._typed = self._read()
        self._sending = False
        self._feed = Feed(self, self._check, self._show_check, None)

    def compose(self) -> ComposeResult:
        job = self._original
        verb = "New job" if job is None else "Edit" if is_edit(job) else "Copy of"
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = Content(clean(f"{verb} #{job.ref} {job.name}" if job else verb))
            sends = "save" if is_edit(job) else "queue"
            dialog.border_subtitle = f"Enter {sends}  Tab next field  Esc close"
            yield Horizontal(Label("command"), self._inputs["command"])
            with VerticalScroll(id="options", can_focus=False):
                for place, name in enumerate(OPTIONS):
                    yield Label(name.replace("_", " "), classes="second" if place % 2 else "")
                    yield self._inputs[name]
            yield self._about
            yield self._preview

    def on_mount(self) -> None:
        self.set_focus(self._inputs["command"])
        self._feed.start()

    def on_unmount(self) -> None:
        self._feed.stop()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        option = OPTIONS.get(str(event.widget.name))
        about = (
            option.help
            if option
            else "For your shell, or gpudeck train, merge, export, eval or submit"
        )
        if option and option.repeat:
            about += "; several, with spaces between"
        self._about.update(about)

    def _read(self) -> FormInput:
        return FormInput(
            self._original, {name: field.value for name, field in self._inputs.items()}
        )

    def on_input_changed(self) -> None:
        if (typed := self._read()) != self._typed:
            self._typed = typed
            self._feed.poke()

    def _check(self) -> CheckResult:
        typed = self._typed
        try:
            return typed, typed.check(self.app.deck)
        except EXPECTED_ERRORS as error:
            return typed, error

    def _show_check(self, result: CheckResult) -> None:
        typed, outcome = result
        if typed != self._typed:
            return
        for name, field in self._inputs.items():
            field.set_class(name == getattr(outcome, "key", None), "faulty")
        if isinstance(outcome, Exception):
            self._preview.show(None, str(outcome))
        else:
            self._preview.show(outcome)

    def on_input_submitted(self) -> None:
        if not self._sending:
            self._sending, self._typed = True, self._read()
            self.app.actions.run(
                partial(self._typed.send, self.app.deck), self._sent, self._refused
            )

    def _refused(self, error: Exception) -> None:
        self._sending = False
        if not self.is_active:
            self.app.tell(str(error), severity="error")
            return
        self._show_check((self._typed, error))
        if field := self._inputs.get(getattr(error, "key", "")):
            field.focus()

    def _sent(self, jobs: list[Job]) -> None:
        what = f"#{jobs[0].ref} {jobs[0].name}" if len(jobs) == 1 else plural(len(jobs), "job")
        self.app.tell(f"{'Changed' if is_edit(self._original) else 'Queued'} {what}.")
        self.app.monitor.refresh_soon()
        self._queued(jobs)
        if self.is_active:
            self.dismiss()

    def action_step(self, rows: int) -> None:
        """Move the focus by rows.

        The command has a row to itself, and options share theirs in twos.
        """
        fields = list(self._inputs.values())
        place = next((at for at, field in enumerate(fields) if field is self.focused), 0)
        place = max(0, place + 2 * rows) if place else max(0, rows)
        self.set_focus(fields[min(place, len(fields) - 1)])

    def action_page(self, direction: int) -> None:
        self._preview.action_page(direction)


def _placeholder(name: str) -> str:
    if name == "command":
        return "python train.py"
    metavar = OPTIONS[name].metavar
    hint = "" if metavar in ("N", "NAME") else metavar.lower()
    return OPTIONS[name].to_text(getattr(JobOptions, name)) or hint
