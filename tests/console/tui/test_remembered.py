import os

import pytest

from gpudeck.console.tui.remembered import recall, remember
from gpudeck.engine.model.figures import Figure
from gpudeck.widgets.queue.arrangement import View


def test_two_consoles_keep_each_others_changes(tmp_path):
    one = {"columns": (Figure("param", "a:b"),), "hidden": frozenset({"eta"})}
    other = {"order": Figure("best", "wer"), "grouped": False}
    remember(str(tmp_path / "new"), one)
    remember(str(tmp_path / "new"), other)
    assert recall(str(tmp_path / "new")) == one | other


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b'{"columns": ["param:l',
        b"\xff\xfe\x00",
        b"[1]",
        pytest.param(b"[" * 60_000, id="deep"),
        b'{"columns": [1, "x", "what:y"], "order": "z", "hidden": ["name"], "grouped": 0}',
        b'{"columns": "param:lr", "order": [], "hidden": 3, "filter": "x"}',
        None,
    ],
)
def test_a_damaged_file_is_passed_over_and_then_replaced(tmp_path, damage):
    path = tmp_path / ".console.json"
    os.mkfifo(path) if damage is None else path.write_bytes(damage)
    assert View(**recall(str(tmp_path))) == View()
    remember(str(tmp_path), {"large": True})
    assert View(**recall(str(tmp_path))) == View(large=True)
