"""Asks for a new job, an edit or a copy, and checks it as it is typed."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from gpudeck.common.units import plural
from gpudeck.console.tui.background import Feed
from gpudeck.console.tui.completing_field import CompletingField
from gpudeck.console.tui.forms.checking import Checked, Checker
from gpudeck.console.tui.forms.experiment_file import save_experiment
from gpudeck.console.tui.forms.fields import (
    FIRST,
    FOR_SLURM,
    FormField,
    declared_fields,
    field_name,
    passes_on,
)
from gpudeck.console.tui.forms.filled import Filled, Start
from gpudeck.console.tui.forms.outlook import job_rows, plan_rows, when_and_where
from gpudeck.console.tui.screens.field_search import FieldSearch
from gpudeck.console.tui.screens.prompt import Prompt
from gpudeck.engine.model.job import Job
from gpudeck.widgets.drawing.text import clean
from gpudeck.widgets.keys import Keys, key, labels
from gpudeck.widgets.preview import JobPreview, PreviewPanel

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp

_MORE = key("ctrl+o", "form.more", "Search the fields that are folded away", "more")
_OWN_KEYS = [
    _MORE,
    key("ctrl+y", "form.command_line", "Show the same as a command line, and copy it", "command"),
    key("ctrl+s", "form.save", "Save it as an experiment file", "save"),
    key("ctrl+l", "form.reset", "Put the form back as it first opened", "reset"),
]
_WIDTH = 110  # cells
_SETTLING = 1.0  # seconds


class FieldRow(Vertical):
    """Shows one field with its label, and below it any mistake in it."""

    DEFAULT_CSS = """
    FieldRow { height: auto; }
    FieldRow Horizontal { height: 1; }
    FieldRow Horizontal Label { min-width: 18; padding-right: 1; color: $text-muted; }
    FieldRow Input { width: 1fr; }
    FieldRow Input:focus { background: $panel; }
    FieldRow.present Horizontal Label { color: $primary; text-style: bold; }
    FieldRow .mistake { display: none; width: 1fr; padding-left: 18; color: $error; }
    FieldRow.faulty .mistake { display: block; }
    FieldRow.listing .mistake { display: none; }
    FieldRow.faulty Horizontal Label { color: $error; }
    """

    def __init__(self, field: FormField, text: str, texts: Callable[[], dict[str, str]]) -> None:
        super().__init__()
        self.input = CompletingField(
            text,
            field.example,
            name=field.name,
            completer=field.completer,
            repeat=field.repeat,
            texts=texts if field.starts_in_cwd else dict,
        )
        self._label = Label(clean(field.name.replace("_", " ")), markup=False)
        self._mistake, self._said = Label(classes="mistake", markup=False), ""

    def compose(self) -> ComposeResult:
        yield Horizontal(self._label, self.input)
        yield self._mistake

    def on_completing_field_listing(self, event: CompletingField.Listing) -> None:
        """Hold back the mistake while the list would cover a part of it."""
        self.set_class(event.shows, "listing")

    def show_mistake(self, text: str) -> None:
        text = text.removeprefix(f"{self.input.name}: ")  # the label says as much
        if text != self._said:
            self._said = text
            self._mistake.update(clean(f"✗ {text}"))
            self.set_class(bool(text), "faulty")


class JobForm(ModalScreen[None]):
    """Shows the fields that matter for one kind of job, above its dry run."""

    app: BaseApp
    DEFAULT_CSS = """
    JobForm #fields { height: auto; max-height: 55%; }
    JobForm #more { color: $text-muted; }
    JobForm #about { width: 1fr; height: 2; color: $primary; }
    """
    BINDINGS: ClassVar[Keys] = [
        *_OWN_KEYS,
        Binding("escape", "close", priority=True),
        Binding("down", "step(1)", priority=True),
        Binding("up", "step(-1)", priority=True),
        Binding("tab", "step(1, True)", priority=True),
        Binding("shift+tab", "step(-1, True)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
    ]

    def __init__(self, start: Start, queued: Callable[[Sequence[Job]], None]) -> None:
        super().__init__()
        self._start, self._queued, self._deck = start, queued, self.app.deck
        self._fields = declared_fields(start.kind)
        self._partitions: tuple[str, ...] = ()
        texts = {**start.texts, **self.app.unsent_forms.get(start.identity, {})}
        names = dict.fromkeys([*start.first_fields, *(name for name in texts if texts[name])])
        self._rows = {n: FieldRow(self._fields[n], texts.get(n, ""), self._texts) for n in names}
        self._list = VerticalScroll(*self._rows.values(), id="fields", can_focus=False)
        self._more, self._about = Label(id="more"), Label(id="about", markup=False)
        self._preview = PreviewPanel("Dry run")
        self._checker = Checker(self, self._deck, self._filled(), self._show_check)
        self._site = Feed(self, self._deck.partitions, self._take_partitions, None)
        self._sending = self._was_slurm = False

    def compose(self) -> ComposeResult:
        keys = [f"{self._key(each)} {each.description}" for each in _OWN_KEYS[1:]]
        with Vertical(classes="dialog") as dialog:
            dialog.styles.width = _WIDTH
            dialog.border_title = Content(clean(_title(self._start)))
            sends = "Enter save" if self._start.edits else "Enter queue"
            dialog.border_subtitle = Content("  ".join([sends, *keys, "Esc close"]))
            yield from (self._list, self._more, self._about, self._preview)

    def on_mount(self) -> None:
        first = self._start.first_fields
        empty = [name for name in first if self._start.runs and not self._texts()[name]]
        self.set_focus(self._rows[(empty or first)[0]].input)
        self._show_fields()
        self._checker.start()
        self._site.start()

    def on_unmount(self) -> None:
        self._checker.stop()
        self._site.stop()

    def _key(self, binding: Binding) -> str:
        return labels(binding, self.app.keymap)[0]

    def _texts(self) -> dict[str, str]:
        return {name: row.input.value for name, row in self._rows.items()}

    def _filled(self) -> Filled:
        cleared = dict.fromkeys(self._start.texts, "")
        return Filled(self._start, cleared | self._texts())

    async def _settle(self) -> None:
        """Let the field take what was typed before this key, which overtakes that text."""
        done = asyncio.Event()
        if self.focused and self.focused.call_later(done.set):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(done.wait(), _SETTLING)

    # Fields

    @property
    def _is_slurm(self) -> bool:
        target = self._texts().get("target", "").strip() or self._deck.settings.target
        return target != "local" and ("slurm" in target or target in self._deck.settings.targets)

    def _field(self, name: str) -> FormField:
        field = self._fields[name]
        return field._replace(completer=self._partitions) if name == "partition" else field

    def _folded(self) -> Iterator[FormField]:
        hidden = () if self._is_slurm else FOR_SLURM
        return (f for n, f in self._fields.items() if n not in hidden and n not in self._rows)

    def _unfold(self, name: str) -> FieldRow:
        if name not in self._rows:
            self._rows[name] = FieldRow(self._field(name), "", self._texts)
            self._list.mount(self._rows[name])
            self._show_fields()
        return self._rows[name]

    def _go_to(self, name: str) -> None:
        row = self._unfold(name)
        if row.input.is_mounted:
            self.set_focus(row.input)
        else:
            self.call_after_refresh(self._go_to, name)

    def _show_fields(self) -> None:
        """Bring the fields up to date with the target, the site and the Trainer."""
        was_slurm, self._was_slurm = self._was_slurm, self._is_slurm
        if self._was_slurm and not was_slurm and self._start.kind != "file":
            self._unfold("partition")
            self._unfold("time")
        for name in () if self._was_slurm else FOR_SLURM:
            if (row := self._rows.get(name)) and not (row.input.value or row.input.has_focus):
                self._rows.pop(name).remove()
        for name, row in self._rows.items():
            field = self._field(name)
            row.input.completer, row.input.placeholder = field.completer, field.example
        more = f"{self._key(_MORE)}: {plural(len(list(self._folded())), 'more field')}"
        if more != str(self._more.content):
            self._more.update(Content(more))
        self._show_about()

    def _show_about(self) -> None:
        name = self.focused and self.focused.name
        room = 2 * min(self.app.size.width, _WIDTH) - 22  # two lines, less borders and wrapping
        about = clean(self._field(name).about(room)) if name else ""
        if about != str(self._about.content):
            self._about.update(about)

    def _take_partitions(self, names: list[str]) -> None:
        self._partitions = tuple(names)
        if names and self._start.kind != "file":
            self._unfold("target")
        self._show_fields()

    def on_descendant_focus(self, _event: events.DescendantFocus) -> None:
        for row in self._rows.values():
            row.set_class(row.input is self.focused, "present")
        self._show_about()

    def action_step(self, rows: int, around: bool = False) -> None:
        fields = [row.input for row in self._rows.values() if row.input.is_mounted]
        place = rows + next((at for at, field in enumerate(fields) if field is self.focused), 0)
        self.set_focus(
            fields[place % len(fields) if around else max(0, min(place, len(fields) - 1))]
        )

    def action_page(self, direction: int) -> None:
        self._preview.action_page(direction)

    async def action_more(self) -> None:
        fields = [*self._folded(), *map(self._field, self._rows)]
        helps = {field.name: field.help for field in fields}
        kind = self._start.kind
        await self.app.push_screen(
            FieldSearch(helps, lambda n: self._go_to(field_name(kind, n)), any_name=passes_on(kind))
        )

    async def action_reset(self) -> None:
        await self._settle()
        for name, text in self._start.texts.items():
            if text:
                self._unfold(name)
        for name, row in self._rows.items():
            row.input.value = self._start.texts.get(name, "")

    async def action_close(self) -> None:
        await self._settle()
        self.app.unsent_forms[self._start.identity] = self._filled().changed()
        self.dismiss()

    # The check and the dry run

    def on_input_changed(self, event: Input.Changed) -> None:
        self._checker.update(self._filled())
        if event.input.has_focus:
            self._preview.show_command_line("")

    def _show_check(self, checked: Checked) -> None:
        self._fields = checked.fields
        self._show_fields()
        preview, error, monitor = checked.preview, checked.error, self.app.monitor
        self._show_mistake(error, sent=False)
        if not preview:
            return
        rows, gpus = monitor.queue.rows if monitor.queue else (), monitor.gpus
        starts = when_and_where(preview, rows, gpus.gpus if gpus else (), monitor.cluster)
        plan, warnings = self._checker.plan, preview.warnings
        facts = [("plan", "working it out…")] if self._checker.has_dry_run else []
        if isinstance(plan, Exception):
            facts, warnings = [], (f"The dry run failed. {plan}", *warnings)
        elif plan:
            facts = list(plan_rows(plan))
        names, *others = job_rows(preview, checked.first, edits=self._start.edits)
        listed = [names, ("starts", starts), *facts, *others]
        self._preview.show(JobPreview(len(preview.names), listed, warnings))

    def _show_mistake(self, error: Exception | None, *, sent: bool) -> None:
        """Show an error beside its field. Until Enter, a form that lacks an input has none."""
        name = self._at_fault(error)
        inputs = FIRST[self._start.kind][: 2 if self._start.kind in ("train", "eval") else 1]
        is_empty = not self._texts().get(name or "", "").strip()
        is_early = not sent and is_empty and (name in inputs or self._filled().is_blank)
        if name and not is_early:
            self._unfold(name)
        for each, row in self._rows.items():
            row.show_mistake(str(error) if each == name and not is_early else "")
        if error and is_early:
            missing = name if name in inputs else inputs[0]
            self._preview.show(JobPreview(note=f"The dry run shows once there is a {missing}."))
        elif name:
            self._preview.show(JobPreview(note="The dry run shows once the mistake is mended."))
        elif error:
            self._preview.show(JobPreview(error=str(error)))
        if name and sent:
            self._go_to(name)

    def _at_fault(self, error: Exception | None) -> str | None:
        """Return the name of the field that an error is about, if it is about one."""
        kind, texts = self._start.kind, self._texts()
        name = field_name(kind, getattr(error, "key", None) or "")
        if texts.get(name, "").strip():
            return name
        if error and (kind == "file" or texts.get("command", "").startswith("gpudeck submit")):
            return FIRST[kind][0]  # the key is one of the file's
        if name == "sweep" or (name in FOR_SLURM and not self._is_slurm):
            return None
        return name if name in self._fields else "command" if name and kind == "command" else None

    def _refused(self, error: Exception) -> None:
        self._sending = False
        if self.is_active:
            self._show_mistake(error, sent=True)
        else:
            self.app.tell(str(error), severity="error")

    # Sending

    def on_input_submitted(self) -> None:
        if not self._sending:
            self._sending = True
            self.app.actions.run(
                partial(self._filled().send, self._deck), self._sent, self._refused
            )

    def _sent(self, jobs: list[Job]) -> None:
        what = f"#{jobs[0].ref} {jobs[0].name}" if len(jobs) == 1 else plural(len(jobs), "job")
        self.app.tell(f"{'Changed' if self._start.edits else 'Queued'} {what}.")
        self.app.unsent_forms.pop(self._start.identity, None)
        self.app.monitor.refresh_soon()
        self._queued(jobs)
        if self.is_active:
            self.dismiss()

    async def action_command_line(self) -> None:
        def show(line: str) -> None:
            self._preview.show_command_line(line)
            self.app.copy(line, "the command line")

        await self._settle()
        self.app.actions.run(partial(self._filled().command_line, self._deck), show, self._refused)

    async def action_save(self) -> None:
        await self._settle()
        texts = self._texts()
        stem = texts.get("group") or texts.get("name") or self._start.kind
        await self._ask_for_path(f"{stem.strip().replace('/', '_')}.yaml")

    async def _ask_for_path(self, path: str) -> None:
        await self.app.push_screen(Prompt("Save as: ", path, accept=self._save))

    def _save(self, typed: str) -> None:
        filled, deck, path = self._filled(), self._deck, os.path.expanduser(typed.strip())

        def save() -> None:
            with deck.collected_warnings():  # the preview shows them
                save_experiment(deck, filled, path)

        def saved(_: None) -> None:
            self.app.tell(f"Saved {path}. `gpudeck submit` queues it.")
            if self.is_attached and not filled.texts.get("group"):  # as the file's jobs will have
                self._unfold("group").input.value = os.path.splitext(os.path.basename(path))[0]

        def refused(error: Exception) -> None:
            if getattr(error, "key", None) == "path" and self.is_active:
                self.app.tell(str(error), severity="error")
                self.call_later(self._ask_for_path, typed)
            else:
                self._refused(error)

        self.app.actions.run(save, saved, refused)


def _title(start: Start) -> str:
    if job := start.original:
        return f"{'Edit' if start.edits else 'Copy of'} #{job.ref} {job.name}"
    if start.runs:
        runs = ", ".join(f"#{ref}" for ref in start.runs[:6]) + " …" * (len(start.runs) > 6)
        return f"New {start.kind} job from {runs}"
    return {"command": "New job", "file": "Submit a file"}.get(start.kind, f"New {start.kind} job")
