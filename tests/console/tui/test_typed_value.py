import subprocess

import pytest

from gpudeck.console.tui.offers import Asking
from gpudeck.console.tui.typed_value import readings
from gpudeck.engine.model.suggestion import Suggestion

KNOWN = ["my data/", "runs/lr=1,seed=2/", "~/my data/", "train.py"]


def known(query):
    return [Suggestion(value) for value in KNOWN if value.startswith(query.typed)]


@pytest.mark.parametrize(
    ("completer", "repeat", "typed", "completed"),
    [
        ("path", False, "my d^", "my data/"),
        ("path", False, "train.py,my^", "train.py,my data/"),
        ("path", False, "runs/lr=1,s^", "runs/lr=1,seed=2/"),
        ("model", True, "a math=my^ b", "a math='my data/' b"),
        ("model", True, "a | 'my d^'", "a | 'my data/'"),
        ("command", False, r"cat my\ d^", "cat 'my data/'"),
        ("command", False, 'cat "my d^', "cat 'my data/'"),
        ("command", False, "cat ~/m^", "cat ~/'my data/'"),
        ("command", False, "cat --in=~/m^", "cat --in='/home/me/my data/'"),
        ("command", False, "true;cat<tr^|wc", "true;cat<train.py|wc"),
    ],
)
def test_only_the_value_at_the_cursor_changes(completer, repeat, typed, completed, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    asking = Asking(completer, repeat, typed.replace("^", ""), typed.index("^"), {})
    assert [offer.text for offer in asking.offers(known)] == [completed]


def test_a_shell_reads_any_completed_name_as_it_is():
    name = "a 'b' \"c\" $(d) `e` *;\\\n"
    command, _ = next(readings("printf %s a", 11, "shell")).written(name)
    assert subprocess.check_output(["sh", "-c", command], text=True) == name
