"""Tags, notes, tests in the filter, disk use and deleting checkpoints, by keys."""

from tests.support.checkpoints import left, trained
from tests.support.screens import screen_text, shown, until


async def filtered(pilot, text):
    await pilot.press("slash", "ctrl+u")
    pilot.app.screen.focused.value = text
    await pilot.press("enter")


async def test_jobs_are_tagged_noted_and_filtered(deck, console):
    deck.run(["true", "--rank", "8"], name="rank=8", hold=True)
    deck.run(["true", "--rank", "80"], name="rank=80", hold=True)
    deck.run(["true"], name="size=big", hold=True)
    async with console() as pilot:
        app = pilot.app

        def listed(*ids):
            queue = app.screen.queue
            return until(lambda: [queue._rows[at].id for at in queue._entries] == [*ids])

        await pilot.press("#", *"a,b", "enter")
        await shown(app, "rank=8 #a #b")
        await pilot.press("#", *"-a", "enter", "j", "i", *"[leak", "enter")
        await shown(app, "rank=80 *", "rank=8 #b")
        await pilot.press("i", "]", "enter")
        await until(lambda: deck.job(2).note == "[leak]")
        for text, ids in [("tag:b", [1]), ("rank > 8", [2]), ("rank=8", [1]), ("size=b", [3])]:
            await filtered(pilot, text)
            await listed(*ids)
        await filtered(pilot, "leak rank>1 and rank<99")
        await listed(2)
        await filtered(pilot, "rnak<9")
        await shown(app, "at character 1", "'rank'?")


async def test_checkpoints_are_listed_before_they_are_deleted(deck, console):
    trained(deck)
    async with console((80, 24)) as pilot:
        size = deck.disk_use(1)[0].size
        await pilot.press("B")
        await shown(pilot.app, f"{size} in all", "runs/a")
        await pilot.press("q", "C")
        await shown(pilot.app, "Delete 4 checkpoints", "checkpoint-200  keep: best", "y delete")
        await pilot.press("n")
        assert "Delete" not in screen_text(pilot.app) and len(left()) == 6
        await pilot.press("C")
        await shown(pilot.app, "y delete")
        await pilot.press("y")
        await shown(pilot.app, "Deleted 4 checkpoints")
        assert left() == [200, 600]
