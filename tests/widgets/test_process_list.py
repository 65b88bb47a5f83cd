import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudeck.engine.model.gpu_activity import GpuActivity, GpuSensors, HostLoad, ListedProcess
from gpudeck.widgets.gpus.panel import GpuPanel
from gpudeck.widgets.gpus.process_order import ORDERS, arrange
from tests.support.screens import NOW, Stage, gpu_report, text_of


def process(pid, gpu="0", **fields):
    return ListedProcess(pid, gpu, **{"command_line": f"run-{pid}.", **fields})


def activity(gpus, processes):
    sensors = {index: GpuSensors(fan=index + 60) for index in range(gpus)}
    return GpuActivity(NOW, tuple(processes), sensors, HostLoad(37.0, 64, (1.5, 1.0, 0.5)))


@pytest.mark.parametrize(("reverse", "pids"), [(False, [3, 1, 2]), (True, [1, 3, 2])])
def test_the_unknown_come_last_either_way(reverse, pids):
    listed = [process(1, sm=0), process(2), process(3, sm=90)]
    assert [e.process.pid for e in arrange(listed, "SM", reverse=reverse, tree=False)] == pids


def test_a_tree_puts_each_process_under_its_parent():
    listed = [process(3, "1", parent=1), process(2, parent=1), process(1, None)]
    listed += [process(4, None, parent=2)]
    entries = arrange(listed, "GPU", reverse=False, tree=True)
    assert [f"{e.branch}{e.process.pid}" for e in entries] == ["1", "├ 2", "│ └ 4", "└ 3"]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sets(st.sampled_from(["0", "1", "2:1"]))), max_size=9),
    st.sampled_from(list(ORDERS)),
)
def test_a_tree_lists_every_row_once(shapes, order):
    listed = [
        process(pid, gpu, parent=parent % pid)
        for pid, (parent, gpus) in enumerate(shapes, 1)
        for gpu in sorted(gpus) or [None]
    ]
    entries = arrange(listed, order, reverse=False, tree=True)
    assert sorted(map(str, listed)) == sorted(str(entry.process) for entry in entries)


@pytest.mark.parametrize(("gpus", "size"), [(8, (80, 22)), (16, (80, 22)), (8, (200, 48))])
async def test_zoomed_every_sensor_and_process_can_be_reached(gpus, size):
    panel = GpuPanel("GPUs")
    async with Stage(panel).run_test(size=size):
        panel.zoomed = True
        panel.show(gpu_report(gpus))
        panel.show_activity(activity(gpus, [process(pid) for pid in range(64)]))
        first = seen = text_of(panel)
        for _ in range(90):
            panel.action_move(1)
            seen += (text := text_of(panel))
            assert panel.cursor.process.command_line in text
        assert all(f" {index + 60}% " in (first if gpus == 8 else seen) for index in range(gpus))
        assert all(f"run-{pid}." in seen for pid in range(64))
        panel.action_move(-999)
        assert text_of(panel) == first
        assert "Host CPU 37% of 64  load 1.50 1.00 0.50" in first


async def test_the_end_of_a_long_command_can_be_read_and_obeys_no_escape():
    panel = GpuPanel("GPUs")
    async with Stage(panel).run_test(size=(80, 12)) as pilot:
        panel.show(gpu_report(1))
        command = "python \x1b[2J[b]" + " --flag" * 40 + " the-end"
        panel.show_activity(activity(1, [process(1, command_line=command)]))
        assert "python ␛[2J[b]" in text_of(panel)
        await pilot.press(*["right"] * 12)
        assert "the-end" in text_of(panel)
