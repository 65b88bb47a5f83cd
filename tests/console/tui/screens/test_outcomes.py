"""Mending a failure, editing its line, and looking at checkpoints and differences, by keys."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from gpudeck.engine.model.draft import Draft
from tests.support.checkpoints import trained
from tests.support.screens import shown, until


async def test_advice_is_shown_before_it_is_applied(deck, console):
    deck.wait(deck.run("echo MemoryError; exit 1", memory="100M"))
    async with console((80, 24)) as pilot:
        await pilot.press("M")
        await shown(pilot.app, "--memory 100M → 256M")
        await pilot.press("n")
        assert deck.job(1).request.memory == 100 << 20
        await pilot.press("enter", "M")
        await shown(pilot.app, "--memory 100M → 256M")
        await pilot.press("y")
        await until(lambda: deck.job(1).attempt == 2)
        assert deck.job(1).request.memory == 256 << 20


async def test_the_failing_line_is_edited_and_the_job_retried(deck, console, monkeypatch):
    Path("train.py").write_text("x = 1\nx / 0\n")
    monkeypatch.setenv("VISUAL", """sh -c 'sed -i "${0#+}d" "$1"'""")
    deck.wait(deck.run([sys.executable, "train.py"]))
    async with console((80, 24)) as pilot:
        monkeypatch.setattr(pilot.app, "suspend", nullcontext)  # the pilot has no terminal
        await pilot.press("M")
        await shown(pilot.app, "Nothing to apply to #1")
        await pilot.press("V")
        await shown(pilot.app, "Retry #1 with the edited code?")
        await pilot.press("y")
        await until(lambda: deck.job(1).state == "done")
    assert Path("train.py").read_text() == "x = 1\n"


async def test_checkpoints_and_differences(deck, console):
    runs = [trained(deck, 300, f"runs/{n}", retries=n) for n in (1, 2)]
    async with console((80, 24)) as pilot:
        app = pilot.app
        await pilot.press("W")
        await shown(app, "Mark two jobs")
        await pilot.press("L")
        await shown(app, "3 checkpoints", "★ checkpoint-200", "eval_loss")
        await pilot.press("j", "y")
        assert app.clipboard in [f"{run.output}/checkpoint-300" for run in runs]
        await pilot.press("q", "a", "W")
        await shown(app, "- #1", "+ #2")
        await pilot.press("G")
        await shown(app, "1 → 2")


async def test_details_have_the_options_and_the_scores_as_they_come(deck, console):
    run = trained(deck, 100, env=["MODE=fast"])
    event = json.dumps({"metrics": {"accuracy": 0.625}, "result": {"model": run.output}})
    command = ["sh", "-c", 'echo "$0" >> "$GPUDECK_EVENTS"', event]
    async with console((100, 60)) as pilot:
        await pilot.press("enter")
        await shown(pilot.app, "MODE=fast")
        deck.queue([Draft(command, {"name": "exam"}, "eval")])
        await shown(pilot.app, "Scores", "0.625", "#2 exam")
