import threading
from contextlib import asynccontextmanager
from typing import ClassVar

import pytest
from textual import events
from textual.binding import Binding
from textual.screen import ModalScreen

from gpudeck.console.tui.app import ConsoleApp
from gpudeck.console.tui.completing_field import CompletingField
from gpudeck.engine.suggestions import paths
from tests.support.screens import screen_text, shown, until


class Form(ModalScreen):
    """Binds the keys of the job form, and notes those that reach it."""

    BINDINGS: ClassVar = [
        Binding(key, f"note('{key}')", priority=True) for key in ("up", "down", "escape")
    ]

    def __init__(self, field):
        super().__init__()
        self.field, self.keys = field, []

    def compose(self):
        yield self.field

    def action_note(self, key):
        self.keys.append(key)

    def on_input_submitted(self):
        self.keys.append(f"queue {self.field.value}")


@pytest.fixture
def form(deck, tmp_path):
    work = tmp_path / "work"
    (work / "my data").mkdir(parents=True)
    for name in ("train.py", "tune.py", "my data/a.jsonl"):
        (work / name).touch()

    @asynccontextmanager
    async def opened(completer, text=""):
        app = ConsoleApp(deck)
        async with app.run_test(size=(80, 24)):
            field = CompletingField(text, "", completer=completer, texts=lambda: {"cwd": str(work)})
            await app.push_screen(screen := Form(field))
            await until(lambda: field.has_focus)
            yield screen

    return opened


async def press(form, *keys):
    """Send keys all at once, as a slow link delivers them. A word in a list is typed."""
    for key in keys:
        for name in key[0] if isinstance(key, list) else [key]:
            form.app.post_message(events.Key(name, name if len(name) == 1 else None))
    done = []
    form.app.call_later(done.append, True)
    await until(lambda: done)


async def test_a_list_takes_the_forms_keys_only_once_it_is_entered(form):
    async with form("path") as form:
        await press(form, "t")
        await shown(form.app, "train.py", "tune.py")
        await press(form, "down", "up", "escape", "enter")
        await until(lambda: form.keys == ["down", "up", "escape", "queue t"])
        await press(form, "backspace", "t", "right", "down")
        await until(lambda: form.field.value == "tune.py")
        await press(form, "escape")
        assert form.field.value == "t"
        await press(form, "ctrl+n")
        await shown(form.app, "▌train.py")
        await press(form, "enter", "enter", "x")
        await until(lambda: form.keys[4:] == ["queue train.py"])
        await until(lambda: "tune.py" not in screen_text(form.app))


async def test_the_last_word_of_a_command_is_completed_folder_by_folder(form):
    async with form("command") as form:
        await press(form, ["python x --data=mz"], "backspace", "y", "right")
        await until(lambda: form.field.value == "python x --data='my data/'")
        await press(form, "right")
        await until(lambda: form.field.value == "python x --data='my data/a.jsonl'")


async def test_moving_past_the_end_lists_every_choice_and_changes_nothing(form):
    async with form(("sft", "dpo"), "sft") as form:
        await press(form, "right", "right", "right")
        await shown(form.app, "dpo")
        assert form.field.value == "sft"
        await press(form, "down", "down", "enter")
        assert (form.field.value, form.keys) == ("dpo", [])


async def test_earlier_commands_come_back_by_arrow_and_by_search(deck, form):
    for command in ("echo one", "echo two", "echo --api-key abcdefgh123", "true three"):
        deck.run(command, hold=True)
    async with form("command") as form:
        await press(form, "up", "up")
        await until(lambda: form.field.value == "echo two")
        await press(form, "down", "down", "down")
        assert (form.field.value, form.keys) == ("", ["down"])
        await press(form, "ctrl+r", ["ne ec"])
        await press(form, "enter")
        await until(lambda: form.field.value == "echo one")
        assert form.keys == ["down"]


async def test_a_disk_that_hangs_holds_up_no_key_and_its_late_answer_is_dropped(form, monkeypatch):
    back, answered, entries = threading.Event(), threading.Event(), paths.entries

    def hanging(*arguments):
        back.wait()
        answered.set()
        return entries(*arguments)

    monkeypatch.setattr(paths, "entries", hanging)
    async with form("path") as form:
        await press(form, ["tr"], "right")
        await shown(form.app, "Looking…")
        await press(form, "escape", "enter")
        await until(lambda: form.keys == ["queue tr"])
        back.set()
        await until(answered.is_set)
        await press(form, "backspace")
        await shown(form.app, "train.py", "tune.py")
        assert form.field.value == "t"


async def test_escape_closes_a_list_in_which_nothing_fits_and_not_the_form(form):
    async with form("path", "zzz") as form:
        await press(form, "ctrl+n")
        await shown(form.app, "Nothing fits")
        await press(form, "escape")
        await until(lambda: "Nothing fits" not in screen_text(form.app))
        assert (form.field.value, form.keys) == ("zzz", [])
