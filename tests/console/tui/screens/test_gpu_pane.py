import signal

import pytest

from gpudeck.console.tui.terminal_input import InputDecoder
from tests.support.screens import screen_text, shown, until


@pytest.fixture
def two(nvml, by_hand):
    """Two processes of the user's, and one that is out of sight."""
    small, large = by_hand(["sleep", "601"]), by_hand(["sleep", "602"])
    nvml(
        *("gpu fan=55", f"proc pid={small.pid} mem=900"),
        *("gpu", f"proc pid={large.pid} mem=9000", "gpu", "proc pid=4194300 mem=500"),
    )
    return small, large


async def test_the_process_under_the_cursor_is_signalled_only_on_yes(deck, console, two):
    small, large = two
    deck.run(["true"], hold=True)
    async with console((80, 24)) as pilot:
        await pilot.press("2")
        await shown(pilot.app, "sleep 601", "sleep 602")
        await pilot.press("K")
        await shown(pilot.app, f"Kill process {small.pid}?")
        await pilot.press("n", "j", "s", "x")  # the cursor keeps its process through the sort
        await shown(pilot.app, f"Terminate process {large.pid}?")
        await pilot.press("y")
        assert await until(large.poll) == -signal.SIGTERM
        await pilot.press("G", "K")
        await shown(pilot.app, "Process 4194300 cannot be seen")
    assert (small.poll(), deck.job(1).state) == (None, "held")


async def test_a_click_outside_the_screen_leaves_the_keys_with_the_process(deck, console, two):
    async with console((80, 24)) as pilot:
        await pilot.press("2")
        await shown(pilot.app, "sleep 601")
        for click in InputDecoder().feed(b"\x1b[<0;999;999M", 0):
            await pilot.app.on_event(click)
        await pilot.press("x")
        await shown(pilot.app, f"Terminate process {two[0].pid}?")


async def test_a_report_that_comes_as_the_console_closes_is_dropped(deck, console, two):
    async with console((80, 24)) as pilot:
        await pilot.press("2")
        await shown(pilot.app, "sleep 601")
        pane = pilot.app.screen.gpus
        await pane.remove()
        pane.show(deck.gpu_report())
    assert pilot.app.return_code in (None, 0)


async def test_readings_are_taken_only_while_they_show(deck, console, two, monkeypatch):
    asked, reports, look, report = [], [], deck.gpu_activity, deck.gpu_report
    monkeypatch.setattr(deck, "gpu_report", lambda: reports.append(1) or report())
    monkeypatch.setattr(deck, "gpu_activity", lambda r, **kw: asked.append(kw) or look(r, **kw))

    async def more_reports():
        for _ in range(3):
            count = len(reports)
            pilot.app.monitor.refresh_gpus()
            await until(lambda count=count: len(reports) > count)
            await pilot.pause()

    async with console((80, 24)) as pilot:
        await more_reports()
        assert not asked
        await pilot.press("2")
        await shown(pilot.app, "sleep 601")
        assert not any(each["sensors"] or each["tree"] for each in asked)
        await pilot.press("z")
        await shown(pilot.app, "55%", "SM MHz", "Host CPU", "load")
        await pilot.press("?")
        await more_reports()
        asked.clear()
        await more_reports()
        assert not asked


async def test_a_gpu_is_set_aside_and_put_back(deck, console, nvml):
    nvml("gpu", "gpu")
    async with console() as pilot:
        await shown(pilot.app, "2 of 2 free")
        await pilot.press("2", "b", *"1 noisy", "enter")
        await shown(pilot.app, "GPU 1 is set aside: noisy")
        assert [gpu.set_aside for gpu in deck.gpus()] == [None, "noisy"]
        await pilot.press("b", "enter")
        await until(lambda: "noisy" not in screen_text(pilot.app))
        assert [gpu.available for gpu in deck.gpus()] == [True, True]


async def test_several_gpus_are_put_back_as_they_were_set_aside(deck, console, nvml):
    nvml("gpu", "gpu")
    async with console() as pilot:
        await shown(pilot.app, "2 of 2 free")
        await pilot.press("2", "b", *"0-7 hot", "enter")
        await shown(pilot.app, "There is no GPU 2", "GPU: 0-7 hot")
        await pilot.press("home", "right", "right", "delete", "1", "enter")
        await shown(pilot.app, "GPU 1 is set aside: hot")
        await pilot.press("b", *"1 loud", "enter")
        await shown(pilot.app, "GPU 1 is set aside: loud")
        await pilot.press("b", *"0,1", "enter")
        await shown(pilot.app, "2 of 2 free")
