"""Other people's work makes a GPU busy, and a desktop does not."""

import pytest

from gpudeck.engine.model.gpu import Gpu, GpuProcess
from gpudeck.engine.scheduling.strangers import strangers_on

M = 1 << 20


@pytest.mark.parametrize(
    ("listed", "hidden", "card", "busy_memory", "busy"),
    [
        ({"graphics": 1350}, 0, {}, None, False),
        ({"graphics": 20000}, 0, {"display": True}, None, True),
        ({"graphics": 1350, "compute": 300}, 0, {"display": True}, None, True),
        ({"graphics": 1350, "compute+graphics": 250}, 0, {"display": True}, None, False),
        ({"compute+graphics": 900}, 0, {"display": True}, None, True),
        ({"mps": 900}, 0, {}, None, True),
        ({"compute": 642}, 0, {}, None, True),
        ({"compute": 642}, 0, {}, 1024 * M, False),
        ({"compute": 2000}, 0, {}, 1024 * M, True),
        ({}, 0, {}, 0, False),
        ({}, 2500, {}, None, True),
        ({}, 2500, {"windows": True}, None, False),
        ({}, 20000, {"windows": True}, None, True),
        ({"compute": 30}, 0, {"compute_mode": "exclusive"}, None, True),
        ({"mps": 30}, 0, {"compute_mode": "exclusive"}, None, False),
    ],
)
def test_what_makes_a_gpu_busy(listed, hidden, card, busy_memory, busy):
    processes = tuple(
        GpuProcess(pid, memory * M, graphics=kind == "graphics", type=kind)
        for pid, (kind, memory) in enumerate(listed.items())
    )
    gpu = Gpu(0, "g", "gpu", memory_total=24564 * M, processes=processes, **card)
    assert bool(strangers_on(gpu, hidden * M, busy_memory).busy) == busy
