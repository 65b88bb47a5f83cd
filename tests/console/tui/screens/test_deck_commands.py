import os
import shutil
import sys

import pytest

from gpudeck.console.cli.commands import COMMAND_NAMES
from gpudeck.console.tui.screens.command_palette import PaletteScreen
from gpudeck.widgets.choices import ChoicesPanel
from gpudeck.widgets.field import Field
from tests.support.history import add_ended
from tests.support.screens import screen_text, shown, until
from tests.support.terminal import Tmux

NOT_ON_THE_DECK = ("demo", "completion")


async def answer(pilot, text):
    """Give a line to the next prompt."""
    field = await until(lambda: isinstance(pilot.app.focused, Field) and pilot.app.focused)
    field.value = text
    await pilot.press("enter")
    await until(lambda: pilot.app.focused is not field)


async def run(pilot, *lines):
    await pilot.press(":")
    for line in lines:
        await answer(pilot, line)


async def test_every_command_is_found_in_the_palette_by_its_name_and_listed_in_the_help(console):
    async with console((200, 200)) as pilot:
        await pilot.press(":")
        await until(lambda: isinstance(pilot.app.screen, PaletteScreen))
        palette, found = pilot.app.screen.query_one(ChoicesPanel), {}
        for name in set(COMMAND_NAMES) - set(NOT_ON_THE_DECK):
            palette.narrow(name)
            commands = palette.chosen.commands if palette.chosen else []
            assert name in [command.split()[0] for command in commands], f"no way in for {name}"
            found[name] = palette.chosen.name
        await pilot.press("escape", "?")
        await shown(pilot.app, *(description[:40] for description in found.values()))


async def test_past_runs_are_inspected_imported_and_written_as_a_table(deck, console, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"old {name}.log").write_text("step 1/2 loss 0.5\nstep 2/2 loss 0.25\n")
    async with console() as pilot:
        await run(pilot, "inspect", f"'{tmp_path}/old a.log'")
        await shown(pilot.app, "loss=0.25")
        await pilot.press("q")
        await run(pilot, "import", f"{tmp_path}/*.log")
        await shown(pilot.app, "Imported 2 runs", "2 done")
        await pilot.press("a")
        await run(pilot, "report", f"{tmp_path}/table.csv")
        await shown(pilot.app, "Wrote")
    assert len((tmp_path / "table.csv").read_text().splitlines()) == 3


async def test_gc_keeps_a_mistyped_age_and_frees_only_once_agreed(deck, console):
    (job,) = deck.wait(deck.run("echo hello"))
    async with console() as pilot:
        await run(pilot, "gc", "7")
        await shown(pilot.app, "add a unit", "older than: 7")
        await answer(pilot, "0s")
        await shown(pilot.app, "1 log and 0 snapshots?")
        assert os.path.exists(job.log)
        await pilot.press("y")
        await shown(pilot.app, "Freed")
    assert not os.path.exists(job.log)


async def test_a_group_is_limited_and_waited_for_and_old_jobs_are_left_out(deck, console):
    add_ended(deck, 1, "cancelled", ago=3 * 86400)
    job = deck.run("true", group="tldr", hold=True)
    async with console() as pilot:
        await shown(pilot.app, "cancelled")
        await run(pilot, "ls --since", "2d")
        await until(lambda: "cancelled" not in screen_text(pilot.app).partition("\n")[2])
        await run(pilot, "limit --group", "3")
        await until(lambda: deck.limits() == {"tldr": 3})
        await run(pilot, "wait")
        await shown(pilot.app, "Waiting for 1 job")
        deck.release(job)
        await shown(pilot.app, "The wait is over", "1 done.")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_a_shell_is_a_job_and_the_console_comes_back_after_it(deck):
    with Tmux([sys.executable, "-m", "gpudeck"], SHELL="/bin/sh") as tmux:
        tmux.wait_for("No jobs yet")
        tmux.press(":", "shell", "Enter")
        tmux.wait_for("job options")
        tmux.press("--", "--gpus 0 --name mine", "Enter")
        tmux.wait_for("until it exits")
        tmux.press("exit", "Enter")
        tmux.wait_for("1 done", "mine")
        tmux.press(":", "doctor", "Enter")
        tmux.wait_for("In order", "settings")


@pytest.mark.parametrize(("command", "typed"), [("priority", "12o"), ("limit", "-1")])
async def test_a_mistaken_number_is_asked_for_again_as_it_was_typed(deck, console, command, typed):
    deck.run("true", hold=True)
    async with console() as pilot:
        await shown(pilot.app, "1 held")
        await run(pilot, command, typed)
        await until(lambda: getattr(pilot.app.focused, "value", None) == typed)
        await answer(pilot, "2")
        await until(lambda: deck.job("1").priority == 2 or deck.limits())
