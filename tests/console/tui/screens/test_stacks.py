from tests.support.decks import logged
from tests.support.hangs import script
from tests.support.screens import shown


async def test_the_key_shows_where_a_job_is_and_then_that_it_has_ended(deck, console):
    job = deck.run(
        script("import time\ndef doze(): print('ready'); time.sleep(600)\ndoze()", "[b].py")
    )
    logged(deck, job, "ready")
    async with console(size=(80, 24)) as pilot:
        await pilot.press("T")
        await shown(pilot.app, "the process", "[b].py:2 in doze", "live")
        deck.cancel(job)
        await shown(pilot.app, "is cancelled")
