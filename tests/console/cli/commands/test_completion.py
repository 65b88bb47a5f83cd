"""Completion, typed into each real shell."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from gpudeck.console.main import main
from tests.support.decks import GPUDECK, write_settings
from tests.support.terminal import Tmux

SHELLS = {
    "bash": (["--norc"], 'eval "$(gpudeck completion bash)"'),
    "zsh": (["-f"], 'eval "$(gpudeck completion zsh)"'),
    "fish": (["--no-config"], "gpudeck completion fish | source"),
}
ODD = """odd $HOME's "x" `y` (z);*!a"""
# What is typed before Tab, and the words that the command then gets.
CASES = {
    "can": ["cancel"],
    "logs od": ["logs", ODD],
    "logs 'od": ["logs", ODD],
    'logs "odd \\$': ["logs", ODD],
    "logs my\\ j": ["logs", "my job"],
    "logs lr=1:": ["logs", "lr=1:a"],
    "ls --state=failed,pa": ["ls", "--state=failed,paused"],
    "submit a\\ st": ["submit", "a study.yaml"],
    "run --each=a\\ st": ["run", "--each=a study.yaml"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_gives_the_command_the_right_words(deck, tmp_path, shell):
    if not (shutil.which(shell) and shutil.which("tmux")):
        pytest.skip(f"{shell} or tmux is absent")
    for name in (ODD, "my job", "lr=1:a"):
        deck.run(["true"], name=name, hold=True)
    Path("a study.yaml").touch()
    received = tmp_path / "received"
    record = f"import sys, json; print(json.dumps(sys.argv[1:]), file=open({str(received)!r}, 'a'))"
    (program := tmp_path / "bin" / "gpudeck").parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nif [ "$1" = completion ]; then exec {shlex.join(GPUDECK)} "$@"; fi\n'
        f'{shlex.join([sys.executable, "-S", "-c", record])} "$@"\n'
        f'echo "ran $(wc -l < {shlex.quote(str(received))})."\n'
    )
    program.chmod(0o755)
    options, setup = SHELLS[shell]
    path = f"{program.parent}:{os.environ['PATH']}"
    with Tmux([shell, *options], (160, 50), PATH=path, HOME=tmp_path) as tmux:
        tmux.type(f"{setup}; echo ready-'now'\n")
        tmux.wait_for("ready-now")
        for count, (typed, words) in enumerate(CASES.items(), 1):
            tmux.type(f"gpudeck {typed}\t\r")
            tmux.wait_for(f"ran {count}.")
            assert json.loads(received.read_text().splitlines()[-1]) == words, tmux.screen()


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("help re", "release resume retry report"),
        ("daemon st", "start stop status"),
        ("run --gpu-m", "--gpu-memory"),
        ("run --after ", "sft"),
        ("run --after 1", "1"),
        ("run --venv mi", "mine"),
        ("ls --group ", "tldr"),
        ("ls --state failed,pa", "failed,paused"),
        ("run --target ", "local slurm"),
        ("report --format ", "table md latex csv json"),
        ("cancel ", "sft"),
        ("export --format ", "safetensors gguf"),
        ("eval --task ", "lm asr"),
        ("run python train.py --gpu", ""),
        ("run -- python --gpu", ""),
    ],
)
def test_the_candidates_fit_their_place(deck, capsys, line, found):
    deck.run(["true"], name="sft", group="tldr", hold=True)
    write_settings(venvs={"mine": "/opt/mine"})
    assert main(["completion", "--next", "--", *line.split(" ")]) == 0
    assert capsys.readouterr().out.split() == found.split()
