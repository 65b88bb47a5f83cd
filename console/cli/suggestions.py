"""Suggests what somebody who typed an unknown command or flag may have meant."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Collection, Sequence
from difflib import get_close_matches

# What other queues and tools call our commands.
_OTHER_NAMES = {
    "run": ("add", "start", "sbatch", "exec"),
    "shell": ("srun", "salloc"),
    "ls": ("list", "queue", "jobs", "ps", "squeue"),
    "show": ("info", "describe"),
    "logs": ("tail", "cat", "follow"),
    "gpus": ("smi", "nvidia-smi", "sinfo"),
    "cancel": ("kill", "stop", "abort", "scancel"),
    "retry": ("restart", "rerun", "requeue"),
    "rm": ("remove", "delete"),
    "gc": ("clean", "prune"),
    "report": ("compare", "results"),
    "--version": ("version",),
}
_CONSOLE = ("console", "top", "tui", "ui", "watch")


def unknown_command_message(argv: Sequence[str], commands: Collection[str]) -> str:
    """Return the error message for an unknown command, with a suggestion if there is one."""
    word, meant = argv[0], {o: name for name, others in _OTHER_NAMES.items() for o in others}
    if word.startswith("-") and (command := next((w for w in argv if w in commands), None)):
        return f"The command comes first: gpudeck {command} {word} …"
    unknown = f"There is no {'option' if word.startswith('-') else 'command'} '{word}'."
    meant |= {name: name for name in (*commands, "--help", "--version")}
    if word in _CONSOLE:
        return f"{unknown} `gpudeck` alone opens the console."
    if word not in meant:
        if word.endswith((".yaml", ".yml", ".json")):
            return f"{unknown} To queue that file: gpudeck submit {shlex.join(argv)}"
        script = word.endswith(".py") and os.path.exists(word)
        if script or (shutil.which(word) and not get_close_matches(word, commands, cutoff=0.75)):
            words = shlex.join(["python", *argv] if script else argv)
            return f"{unknown} To queue that program: gpudeck run -- {words}"
    # Another tool's name for a command has to be nearly right to count.
    close = get_close_matches(word.lower(), meant, 1, 0.8) or get_close_matches(
        word.lower(), ["--help", "--version"] if word.startswith("-") else commands, 1
    )
    hint = f"Did you mean '{meant[close[0]]}'?" if close else "`gpudeck --help` lists them."
    return f"{unknown} {hint}"


def suggest_flag(word: str, spellings: Collection[str]) -> str:
    """Return a sentence, with a leading space, that suggests a similar flag, or else nothing.

    Names are compared without their dashes, which would make all flags look alike.
    """
    bare, known = word.lstrip("-").replace("_", "-").lower(), [s[2:] for s in spellings]
    close = get_close_matches(bare, known, 1) or [name for name in known if name.startswith(bare)]
    return f" Did you mean '--{close[0]}'?" if len(close) == 1 else ""
