import pytest

from gpudeck import UserError
from gpudeck.console.tui.editor import editor_command


@pytest.fixture
def opened(tmp_path):
    for name in ("vim", "nano", "emacsclient", "code", "hx", "my editor"):
        (tmp_path / name).touch(0o755)
    return lambda **given: editor_command("/a {b}.py", 7, {"PATH": str(tmp_path), **given})


def test_each_editor_is_told_the_line_in_its_own_way(opened):
    usual = ["+7", "/a {b}.py"]
    assert opened() == ["nano", *usual]
    assert opened(VISUAL="vim", EDITOR="nano") == ["vim", *usual]
    assert opened(VISUAL=" ", EDITOR="emacsclient -a ''") == ["emacsclient", "-a", "", *usual]
    assert opened(EDITOR="my editor") == ["my editor", *usual]
    assert opened(EDITOR="hx") == ["hx", "/a {b}.py:7"]
    for code in ("code", "code --wait"):
        assert opened(EDITOR=code) == ["code", "--wait", "--goto", "/a {b}.py:7"]


@pytest.mark.parametrize(
    ("given", "why"),
    [({"EDITOR": "ned"}, "no such"), ({"VISUAL": "vim '"}, "VISUAL"), ({"PATH": "/none"}, "Set")],
)
def test_an_editor_that_cannot_run_is_explained(opened, given, why):
    with pytest.raises(UserError, match=why):
        opened(**given)
