"""The queue's columns, its order, a ranked comparison and the pipeline, by keys."""

import re
from pathlib import Path

from tests.support.screens import screen_text, shown, until
from tests.support.seeds import add_grid, add_run


def listed(app, *ids):
    queue = app.screen_stack[0].queue
    return until(lambda: [queue.rows[e].id for e in queue._entries if type(e) is int] == [*ids])


async def test_a_sweep_shows_what_differs_and_opens_on_its_best(deck, console):
    add_grid(deck)
    async with console((80, 24)) as pilot:
        await shown(pilot.app, "★val_loss", "by best val_loss")
        text = screen_text(pilot.app)
        assert re.search(r"NAME +lr +seed +STATE", text) and "depth" not in text
        assert re.search(r"▌ +1 .* 0\.1 +0 +✓ done .* 0\.1 ", text)
        await listed(pilot.app, 1, 4, 5, 6, 2, 3)
        await pilot.press("g", "c")
        await shown(pilot.app, "ranked by best val_loss", "A #1 ", "B #4 ", "E #2 ")


async def test_a_comparison_takes_the_best_of_many(deck, console):
    for n in range(28):
        add_run(deck, f"train.py --n {n}", [abs(n - 1)], name=f"n{n}")
    async with console() as pilot:
        await pilot.press("a", "c")
        await shown(pilot.app, "A #2 n1", "B #1 n0")


async def test_columns_the_order_and_the_layout_come_back_in_the_next_console(deck, console):
    add_grid(deck)
    async with console((120, 30)) as pilot:
        await pilot.press("|", *"depth", "enter", "|", *"ram", "enter", "|", *"eta (", "enter")
        await pilot.press(">", *"test_acc", "enter")
        await shown(pilot.app, "by test_acc")
        await pilot.press("S", "v", "Z")
        await listed(pilot.app, 3, 2, 6, 5, 4, 1)
    pilot.app.actions.finish(30)
    async with console((120, 30)) as pilot:
        await listed(pilot.app, 3, 2, 6, 5, 4, 1)
        await shown(pilot.app, "depth", "peak RAM", "by test_acc, reversed", " 0.9 ")
        assert not re.search("ETA|GPUs", screen_text(pilot.app))
        await pilot.press("|", *"depth", "enter")
        await until(lambda: "depth" not in screen_text(pilot.app))


async def test_a_look_that_cannot_be_stored_still_applies(deck, console):
    add_grid(deck)
    Path(deck.folder.home, ".console.json").mkdir()
    async with console() as pilot:
        await pilot.press("s")
        await shown(pilot.app, "lasts only until you quit")
        await listed(pilot.app, 6, 5, 4, 3, 2, 1)


async def test_no_figure_is_read_for_a_queue_that_shows_none(deck, console, monkeypatch):
    add_run(deck, "train.py --lr 1", [1])
    monkeypatch.delattr(type(deck), "figures")
    async with console() as pilot:
        await pilot.press("j", "s", "s")
        await shown(pilot.app, "by name", "fit")


async def test_the_pipeline_says_what_blocks_a_job_and_retries_it(deck, console):
    first = deck.run("true", name="prepare", hold=True)
    second = deck.run("true", name="train", after=first, group="g")
    third = deck.run("true", name="export", after=second, group="g", hold=True)
    deck.run("true", name="unrelated", hold=True)
    deck.cancel(first)
    assert set(deck.dependencies(first.ref)) == {"1", "2", "3"}
    async with console((80, 24)) as pilot:
        pilot.app.screen.queue.select(third)
        await pilot.press("P")
        await shown(pilot.app, "Pipeline  g", "▌  └ #3 export", "#1 prepare was cancelled")
        assert "unrelated" not in screen_text(pilot.app)
        await pilot.press("g", "r")
        await until(lambda: re.search("#2 train +✓ done", screen_text(pilot.app)))


async def test_a_job_that_waits_for_one_point_is_not_said_to_wait_for_the_sweep(deck, console):
    add_grid(deck)
    deck.run("true", name="export", after=2, hold=True)
    async with console() as pilot:
        await pilot.press("P")
        await shown(pilot.app, "fit ×6", "Waits for fit-lr0.1-seed1")
