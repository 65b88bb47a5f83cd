"""Foreground work draws a bar on a terminal, and nowhere else."""

import json
import shutil
import sys

import pytest

from tests.support.decks import GPUDECK, gpudeck
from tests.support.terminal import Tmux
from tests.support.tiny import tiny_model

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is absent")
WORK = """
import sys
from gpudeck.backends.protocol.progress_bar import progress_bar
from gpudeck.backends.protocol.events import emit
with progress_bar(sys.argv[1]):
    emit(stage="learning")
    emit(step=1, total=4)
    print("a message", file=sys.stderr)
    input()
    emit(step=4, total=4)
    emit(stage="merging")
    emit(step=2, total=2)
input("the end")
"""


@needs_tmux
def test_each_stage_has_a_bar_and_messages_go_above_it():
    with Tmux([sys.executable, "-c", WORK, "merge"]) as tmux:
        lines = tmux.wait_for("a message", "learning  25%").splitlines()
        assert (lines[0], lines[1][:14]) == ("a message", "learning  25%|")
        tmux.press("Enter")
        tmux.wait_for("learning 100%", "merging 100%", "\nthe end")


@needs_tmux
def test_the_trainers_own_bar_gets_no_rival():
    with Tmux([sys.executable, "-c", WORK, "train"]) as tmux:
        tmux.wait_for("a message")
        tmux.press("Enter")
        assert "%" not in tmux.wait_for("the end")


@needs_tmux
def test_an_export_has_a_bar_on_a_terminal_and_none_in_a_pipe(deck):
    pytest.importorskip("transformers")
    export = ["export", str(tiny_model("model")), "--now", "--json", "--output"]
    piped = gpudeck(*export, "piped", text=False)
    assert b"\r" not in piped.stderr + piped.stdout
    assert json.loads(piped.stdout)["kind"] == "export"
    with Tmux(["sh", "-c", '"$@"; read _', "sh", *GPUDECK, *export, "shown"], (200, 24)) as tmux:
        bar = tmux.wait_for('\n{"kind": "export"').partition("\n{")[0].splitlines()[-1]
    assert bar.startswith("writing 100%|")
