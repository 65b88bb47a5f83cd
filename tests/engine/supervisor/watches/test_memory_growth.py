import math

import pytest

from gpudeck.common.memory import SystemMemory
from gpudeck.engine.supervisor.watches import memory_growth
from tests.support.watches import GIB, PlayedRun, gpu


@pytest.fixture(autouse=True)
def free_ram(monkeypatch):
    memory = SystemMemory(64 * GIB, 30 * GIB, 0, 0, False)
    monkeypatch.setattr(memory_growth, "system_memory", lambda: memory)


def leak(now):
    return GIB + now * GIB // 60


def test_a_leak_is_reported_with_the_time_that_is_left():
    text = PlayedRun(memory=10 * GIB).play(121, memory=leak)["memory_growth"]
    assert text.startswith("Its RAM grows by 1G a minute. At 2.8G now, it will reach its limit of")
    assert "of 10G in about 7m" in text


def test_so_is_one_on_a_gpu():
    warnings = PlayedRun().play(121, gpus=lambda now: [gpu(99, memory=leak(now))])
    assert "memory on GPU 0 grows by 1G a minute" in warnings["memory_growth"]
    assert "limit of 24G" in warnings["memory_growth"]


def test_so_is_one_that_grows_by_the_epoch():
    assert "memory_growth" in PlayedRun().play(4500, memory=lambda now: GIB * (1 + now // 500))


@pytest.mark.parametrize(
    ("total", "memory"),
    [
        (1000, leak),  # it ends first
        (10**5, lambda now: GIB + int(8 * GIB * (1 - math.exp(-now / 60)))),
        (10**5, lambda now: GIB + now % 30 * GIB // 10),
        (10**5, lambda now: GIB if now < 300 else 20 * GIB),
        (10**5, lambda now: GIB + now * 1000),
    ],
)
def test_no_false_alarm(total, memory):
    run = PlayedRun(total=total)
    run.play(990, memory=memory)
    assert run.ever == {}
