import re

import pytest

from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.widgets.gpus.lines import split_memory
from gpudeck.widgets.gpus.panel import GpuPanel
from tests.support.screens import NOW, G, Stage, gpu, gpu_report, text_of


async def drawn(report, width=60, height=12):
    panel = GpuPanel("GPUs")
    panel.styles.width, panel.styles.height = width, height
    async with Stage(panel).run_test(size=(200, 70)):
        panel.has_focus = False
        panel.show(report)
        return text_of(panel)


def test_memory_is_split_between_ours_others_reserved_and_free():
    processes = (GpuProcess(1, 10 * G, job=12), GpuProcess(2, 30 * G))
    shared = gpu(0, processes=processes, memory_used=40 * G, reserved=16 * G)
    assert split_memory(shared) == {
        "ours": 10 * G,
        "others": 30 * G,
        "reserved": 6 * G,
        "free": 34 * G,
    }


def test_memory_of_a_process_that_gives_no_size_is_not_called_free():
    hidden = gpu(1, processes=(GpuProcess(2, None),), memory_used=30 * G)
    assert split_memory(hidden)["others"] == 30 * G


@pytest.mark.parametrize("count", [1, 8, 16])
async def test_every_gpu_shows_in_the_room_that_80x24_gives(count):
    text = await drawn(gpu_report(count), 45, 8)
    assert len(re.findall(r"\d+%", text)) == count


async def test_a_card_has_sensors_throttling_and_the_process_list():
    text = await drawn(GpuReport(NOW, (gpu(1, throttling=("thermal",)),)), 70)
    for fact in ("thermal", "61°C", "312/400W", "others 41G", "4411 u1041", "vllm"):
        assert fact in text


async def test_without_gpus_it_says_why():
    assert "No driver. CPU jobs still run." in await drawn(GpuReport(NOW, problem="No driver."))


async def test_simulated_gpus_are_labelled():
    assert "simulated" in await drawn(GpuReport(NOW, (gpu(0, simulated=True),)), 34)


async def test_what_the_driver_does_not_say_is_not_shown_as_zero():
    text = await drawn(GpuReport(NOW, (Gpu(0, "a", "GB10"), Gpu(1, "b", "?", error="GPU is lost"))))
    assert "GPU is lost" in text
    assert not re.search("0%|0G|0B", text)
