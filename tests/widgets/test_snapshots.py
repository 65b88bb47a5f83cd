"""How the panels look. After a deliberate change, run with --snapshot-update and read the diff."""

import pytest

from gpudeck.widgets.drawing.ascii import to_ascii
from gpudeck.widgets.gpus.panel import GpuPanel
from gpudeck.widgets.memory import MemoryPanel, MemoryReport
from gpudeck.widgets.metrics.curves import Run, curves_of
from gpudeck.widgets.metrics.panel import MetricsPanel
from gpudeck.widgets.queue.panel import QueuePanel
from tests.support import screens
from tests.support.screens import BEST, NOW, SYSTEM, Stage, gpu_report, job, screen_text

QUEUE = (screens.busy_queue(), NOW)
MEMORY = (MemoryReport(SYSTEM, job(), screens.usage(), [screens.gpu(0)]),)
RUNS = [Run(job(id, best=BEST), curves_of(screens.history(id))) for id in (1, 2)]
SCENES = {
    "queue-60": (QueuePanel, QUEUE, (60, 11)),
    "queue-80": (QueuePanel, QUEUE, (80, 11)),
    "queue-125": (QueuePanel, QUEUE, (125, 11)),
    "gpus-3": (GpuPanel, (gpu_report(3),), (70, 18)),
    "gpus-8": (GpuPanel, (gpu_report(8),), (75, 10)),
    "gpus-8-small": (GpuPanel, (gpu_report(8),), (45, 6)),
    "gpus-16-small": (GpuPanel, (gpu_report(16),), (45, 8)),
    "memory": (MemoryPanel, MEMORY, (70, 16)),
    "memory-small": (MemoryPanel, MEMORY, (35, 6)),
    "metrics": (MetricsPanel, (RUNS[:1],), (80, 16)),
    "compare": (MetricsPanel, (RUNS,), (80, 16)),
}


@pytest.mark.parametrize("scene", SCENES)
async def test_looks(scene, snapshot):
    kind, data, size = SCENES[scene]
    panel = kind("Panel")
    panel.styles.width, panel.styles.height = size
    panel.show(*data)
    async with Stage(panel).run_test(size=size) as pilot:
        panel.has_focus = kind is not GpuPanel  # with the focus, it makes room for its list
        text = screen_text(pilot.app)
    assert text == snapshot
    assert "?" not in to_ascii(text)
