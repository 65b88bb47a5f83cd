from contextlib import asynccontextmanager

import pytest

from gpudeck.console.tui.app import ConsoleApp
from tests.support.screens import until


@pytest.fixture
def console(deck):
    """Opens the console on the test's deck, and gives its pilot once the whole queue is listed."""

    @asynccontextmanager
    async def opened(size=(100, 30), **options):
        app = ConsoleApp(deck, title="node07", **options)
        async with app.run_test(size=size, notifications=True) as pilot:
            await until(lambda: app.monitor.queue and app.monitor.queue.complete)
            yield pilot

    return opened
