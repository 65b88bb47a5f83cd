"""Sample answers, from a job's events to the screen."""

import json
import shlex

from tests.support.screens import screen_text, shown


def answering(deck, name, *answers):
    events = (
        {"answer": {"step": step, "number": 0, "prompt": "Name a [red] fruit", "text": text}}
        for step, text in answers
    )
    lines = "".join(f"{json.dumps(event)}\n" for event in events)
    job = deck.run(f"printf %s {shlex.quote(lines)} >> $GPUDECK_EVENTS", name=name)
    return deck.wait([job])[0]


def test_a_repeated_step_keeps_only_its_last_answer(deck):
    job = answering(deck, "a", (0, "zzz"), (5, "lost"), (5, "apple"))
    assert [(each.step, each.text) for each in deck.answers(job)] == [(0, "zzz"), (5, "apple")]


async def test_marked_runs_answer_side_by_side_and_step_by_step(deck, console):
    answering(deck, "low", (0, "zzz"), (10, "an [/b]apple"))
    answering(deck, "high", (0, "yyy"), (5, "a cherry"))
    async with console(size=(80, 24)) as pilot:
        await pilot.press("space", "space", "A")
        await shown(pilot.app, "Name a [red] fruit", "step 10", "step 5 high")
        lines = screen_text(pilot.app).splitlines()
        assert any("an [/b]apple" in line and "a cherry" in line for line in lines)
        await pilot.press("left", "left")
        await shown(pilot.app, "zzz", "yyy")
