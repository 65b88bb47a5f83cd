import random
import re
import sys
import threading

import pytest

from gpudeck.console.tui import background, base_app
from gpudeck.console.tui.forms.filled import Filled
from gpudeck.console.tui.screens.help import binding_ids
from tests.support.screens import screen_text, shown, until

TRAINS = """
import sys, gpudeck
for step in range(1, 21):
    gpudeck.log(step=step, total=20, loss=float(sys.argv[2]) / step)
"""


async def test_without_a_driver_it_says_so(deck, console):
    problem = deck.gpu_report().problem
    async with console((160, 30)) as pilot:
        await shown(pilot.app, "No jobs yet", *(problem.split()[:3] if problem else []))


async def test_the_filter_applies_as_it_is_typed_and_esc_clears_it(deck, console):
    for name in ("apple", "pear"):
        deck.run(["true"], name=name, hold=True)
    async with console() as pilot:
        await pilot.press("/", "p", "e")
        await until(lambda: "apple" not in screen_text(pilot.app))
        await pilot.press("enter")
        await shown(pilot.app, "/pe")
        await pilot.press("escape")
        await shown(pilot.app, "apple")


async def test_a_renamed_job_has_its_new_name_in_every_panel(deck, console):
    deck.run(["true"], name="apple", hold=True)
    async with console((200, 50)) as pilot:
        await until(lambda: screen_text(pilot.app).count("apple") >= 3)
        deck.edit(1, name="pear")
        await until(lambda: "apple" not in screen_text(pilot.app))


async def test_a_long_log_is_scrolled_searched_and_followed_again(deck, console):
    deck.run("seq -f 'line %05g.' 20000")
    async with console() as pilot:
        app = pilot.app
        await shown(app, "line 20000.")
        await pilot.press("3", "g")
        await shown(app, "line 00001.")
        await pilot.press("/", *"777.", "enter")
        await shown(app, "line 00777.", "/777.")
        await pilot.press("n")
        await shown(app, "line 01777.")
        await pilot.press("N")
        await shown(app, "line 00777.")
        await pilot.press("G")
        await shown(app, "line 20000.")


async def test_a_token_that_the_job_prints_is_masked(deck, console):
    deck.run('echo "token $HF_TOKEN here"', env=["HF_TOKEN=hf_secret123"])
    async with console() as pilot:
        await shown(pilot.app, "token ************ here")


async def test_the_error_is_one_key_away_and_the_details_explain_it(deck, console):
    deck.run(f"seq 500; {sys.executable} -c 'import absent_module'; seq 20; exit 1")
    async with console() as pilot:
        await shown(pilot.app, "1 failed")
        pilot.app.clear_notifications()
        await pilot.press("E")
        await shown(pilot.app, "│ ModuleNotFoundError")
        await pilot.press("enter")
        await shown(pilot.app, "Diagnosis", "missing module")


async def test_marked_runs_are_compared_and_tiled(deck, console):
    for rate in ("0.5", "0.7"):
        deck.run([sys.executable, "-c", TRAINS + "print('rate', sys.argv[2])", "--lr", rate])
    async with console() as pilot:
        await shown(pilot.app, "2 done")
        await pilot.press("a", "c")
        await shown(pilot.app, "Compare", "lr", "0.025", "0.035")
        await pilot.press("q", "t")
        await shown(pilot.app, "rate 0.5", "rate 0.7")
        await pilot.press("z", "q")  # back from the zoom, as on the dashboard
        await shown(pilot.app, "rate 0.5", "rate 0.7")


async def test_hung_calls_leave_the_keys_working_and_are_reported(deck, console, monkeypatch):
    deck.run(["true"], hold=True)
    thaw = threading.Event()

    def hang(*_):
        thaw.wait()
        raise OSError("stale file handle")

    monkeypatch.setattr(background, "_SLOW_AFTER", 0.1)
    for call in ("gpu_report", "job", "usage", "release"):
        monkeypatch.setattr(deck, call, hang)
    try:
        async with console() as pilot:
            await pilot.press("h", "?")
            await shown(pilot.app, "Queue a new job", "The GPUs: no answer for")
    finally:
        thaw.set()


async def test_the_palette_runs_what_has_no_key(deck, console):
    deck.run(["true"], hold=True)
    async with console() as pilot:
        await pilot.press(":", *"set t", "enter")
        await shown(pilot.app, "Priority:")
        await pilot.press("7", "enter")
        await until(lambda: deck.job("1").priority == 7)
        await pilot.press(":", *"theme", "enter", *"nord", "enter")
        await until(lambda: pilot.app.theme == "nord")
        await pilot.press(":", *"test notif", "enter")
        await shown(pilot.app, "there is no URL")


@pytest.mark.slow
async def test_no_run_of_keys_and_resizes_crashes_it(deck, gpus, console, monkeypatch):
    gpus("3x24GiB")
    monkeypatch.setattr(Filled, "send", lambda *_: [])  # what is typed must not be run
    monkeypatch.delenv("TMUX", raising=False)
    for number in range(9):
        command = [sys.executable, "-c", TRAINS + "print('x\\n' * 999)", "--lr", str(number)]
        deck.run(command, name=f"[/b]漢{number}", group=[None, "[g]"][number % 2], hold=number > 4)
    keys = [*"jkgG12345zfFvsSawlEN[]mctyhpr+-xdneu/?q:PZ|>", "tab", "space", "right", "pageup"]
    chance = random.Random(1)
    async with console() as pilot:
        monkeypatch.setattr(pilot.app, "exit", lambda *_: None)
        for _ in range(150):
            await pilot.press(chance.choice(keys + ["escape", "enter"] * 4))
            if pilot.app.screen.is_modal and chance.random() < 0.4:
                await pilot.press("escape")
            if chance.random() < 0.05:
                await pilot.resize_terminal(chance.randint(1, 200), chance.randint(1, 50))
        monkeypatch.delattr(pilot.app, "exit")
        assert pilot.app.is_running


def test_every_key_has_an_id_of_its_own():
    ids = binding_ids()
    assert len(ids) == len(set(ids))


async def test_a_key_clears_a_toast_only_once_there_was_time_to_see_it(console, monkeypatch):
    async with console() as pilot:
        monkeypatch.setattr(base_app, "_BRIEF", 600)
        pilot.app.tell("It went wrong.", severity="error")
        await pilot.press("j")
        await shown(pilot.app, "It went wrong.")
        monkeypatch.setattr(base_app, "_BRIEF", 0)
        await pilot.press("j")
        await until(lambda: "It went wrong." not in screen_text(pilot.app), timeout=5)


async def test_every_key_in_the_help_has_its_meaning(console):
    async with console((70, 220)) as pilot:
        await pilot.press("?")
        await shown(pilot.app, "Fields of a form", "Everywhere")
        assert not re.search(r"│  (Esc|Enter|q|↓|↑) +[│┃]", screen_text(pilot.app))


async def test_a_crash_shows_its_place_and_no_variables(console, capfd):
    def crash(token="hf_" + "secret123"):
        raise RuntimeError("a bug")

    with pytest.raises(RuntimeError):
        async with console() as pilot:
            pilot.app.call_later(crash)
            await until(lambda: pilot.app.return_code)
    report = "".join(capfd.readouterr())
    assert "a bug" in report and "hf_secret123" not in report


async def test_toasts_that_are_gone_leave_nothing_behind(deck, console):
    async with console() as pilot:
        for number in range(6):
            pilot.app.clear_notifications()
            await until(lambda: not pilot.app.screen.query("Toast"))
            pilot.app.tell(f"news {number}", severity="error")
            await shown(pilot.app, f"news {number}")
        await until(lambda: len(pilot.app.screen.query("ToastHolder")) == 1)
