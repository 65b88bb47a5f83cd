"""From an empty deck to a GGUF file, with keys only, in a small terminal over SSH."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.decks import GPUDECK
from tests.support.terminal import SSHD, SshServer, Tmux

pytestmark = pytest.mark.slow


class Keyboard:
    """Counts every key press that is not part of a typed name or value."""

    def __init__(self, terminal):
        self.terminal, self.presses = terminal, 0

    def press(self, *keys, until=()):
        self.presses += len(keys)
        self.terminal.press(*keys)
        return self.terminal.wait_for(*until, timeout=240)

    def type(self, value):
        self.terminal.type(value)
        self.terminal.wait_for(value)


def test_a_sweep_a_merge_and_a_gguf_export_take_under_sixty_keys(deck, tmp_path):
    if not (SSHD and shutil.which("tmux")):
        pytest.skip("no sshd or no tmux")
    from gguf import GGUFReader

    from tests.support.tiny import QUIET, TRAIN_ROWS, tiny_model, write_rows

    tiny_model("tiny")
    write_rows("facts.jsonl", TRAIN_ROWS[:8])
    ours = {name: value for name, value in os.environ.items() if name.startswith("GPUDECK_")}
    variables = [f"{name}={value}" for name, value in (ours | QUIET).items()]
    remote = f"cd {tmp_path} && exec {shlex.join(['env', 'LANG=C.UTF-8', *variables, *GPUDECK])}"
    with SshServer(tmp_path / "ssh") as server, Tmux(server.command(remote)) as terminal:
        keys = Keyboard(terminal)
        terminal.wait_for("No jobs yet")
        keys.press("N", "t", until=["New train job"])
        keys.type("tiny")
        keys.press("Tab")
        keys.type("facts.jsonl")
        keys.press("Tab", "Tab")
        keys.type("1e-3,3e-3")
        keys.press("Tab")
        keys.type("1")
        terminal.wait_for("2 jobs", "✓ ready")
        keys.press("Enter", until=["Queued 2 jobs"])
        terminal.wait_for("learning_rate", without=["No jobs yet"])
        # Both are still going, so the merge and then the export queue behind them.
        keys.press("a", "u", "m", until=["New merge job from #1, #2", "after #1, #2"])
        keys.press("Enter", until=["Queued #3 train-merged"])
        terminal.wait_for("Log  #3")
        keys.press("u", "e", until=["New export job from #3"])
        keys.type("gguf")
        terminal.wait_for("✓ ready")
        keys.press("Enter", until=["4 done"])
    assert keys.presses < 60
    first, second, merge, export = deck.jobs()
    assert (first.params["learning_rate"], second.params["learning_rate"]) == (1e-3, 3e-3)
    assert (merge.after, export.after) == ((1, 2), (3,))
    assert all(run.output in " ".join(merge.command) for run in (first, second))
    (file,) = Path(export.output).glob("*.gguf")
    assert GGUFReader(file).fields["general.architecture"].contents() == "llama"
