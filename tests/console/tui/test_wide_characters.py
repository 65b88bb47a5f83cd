import ctypes
import shutil
import sys

import pytest

from tests.support.terminal import Tmux

SEQUENCES = {
    "selector": "⚠\ufe0f",
    "keycap": "1\ufe0f\u20e3",
    "joined": "👩\u200d🔬",
    "tone": "👍🏽",
    "flag": "🇮🇳",
    "unknown": "\U0001faff",
    "trigram": "☰",
}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_emoji_in_logs_names_and_notes_leave_every_border_in_place(deck):
    lines = [f"{name} {sequence} end" for name, sequence in SEQUENCES.items()]
    job = deck.run(["printf", "%s\\n", *lines], name="a⚠\ufe0f👍🏽")
    deck.note(job, " ".join(SEQUENCES.values()))
    deck.wait()
    cells = ctypes.CDLL(None).wcwidth  # as tmux measures
    with Tmux([sys.executable, "-m", "gpudeck"], size=(100, 40)) as tmux:
        for key, texts in (("3", ("trigram", "f follow")), ("Enter", ("Details", "note"))):
            tmux.wait_for("Queue")
            tmux.press(key)
            framed = tmux.wait_for(*texts, "╯").splitlines()[1:-1]
            assert [row for row in framed if sum(map(cells, map(ord, row))) != 100] == []
            assert [row for row in framed if row.endswith("││")] == []
