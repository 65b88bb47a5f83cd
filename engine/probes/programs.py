"""Says what kind of program a command's words start."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

SHELLS = frozenset(("sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"))
# Programs that only pass their input on, and end when it does.
FILTERS = frozenset(
    ("tee", "cat", "grep", "egrep", "sed", "awk", "gawk", "mawk", "ts", "tr", "cut", "head", "tail")
)
# Commands that prepare for the real one, and write no script.
SET_UP = frozenset(
    ("cd", "set", "source", ".", "conda", "module", "ulimit", "umask", "mkdir", "trap", "unset")
)
# These fail to say "none" or "not the same", with these statuses.
QUESTIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "pgrep", "find", "which"), (1,)),
    **dict.fromkeys(("diff", "cmp", "read", "test", "[", "type"), (1,)),
    "ls": (1, 2),
}
# Commands that only report or wait.
REPORTERS = frozenset(
    ("echo", "printf", "date", "pwd", "hostname", "nvidia-smi", "sleep", "true", ":", "wc", "df")
)
_FLOW = ("exit", "return", "break", "continue", "shift", "wait", "kill")
_UTILITIES = frozenset((*FILTERS, *SET_UP, *QUESTIONS, *REPORTERS, *_FLOW))
# Programs that run the rest of their words, with those of their options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("exec", "nohup", "command", "setsid", "taskset"), ()),
    "env": ("-u",),
    "time": ("-f", "-o"),
    "timeout": ("-k", "-s", "--kill-after", "--signal"),
    "nice": ("-n",),
    "ionice": ("-c", "-n"),
    "stdbuf": ("-i", "-o", "-e"),
}
# These start a command on this machine too, but in their own way.
_RUNNERS = {
    "xargs": ("-a", "-d", "-E", "-I", "-L", "-n", "-P", "-s"),
    "flock": ("-w", "-E"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), ("-n", "-p", "--name", "--prefix")),
    **dict.fromkeys(("uv", "poetry", "pixi"), ("-e", "-p", "--python", "--with", "--extra")),
}
# After these, the next word is not a program that runs in this folder and with this PATH.
_OPAQUE_OPTION = re.compile(r"env -(-?$|[iCS]|-ch|-ig|-sp)|command -[vV]|exec -")
_MONITOR = re.compile(
    r"nvitop|gpustat|tensorboard(\.main)?|watch|h?top|[dv]m?stat|iostat|Xvfb|(ssh|gpg)-agent"
    r"|nvidia-cuda-mps-\w+|torch_shm_manager|raylet|gcs_server|wandb-core"
)
_LIBRARY_WORKER = re.compile(
    r"(from )?(multiprocessing\.(resource_tracker|forkserver|spawn)|joblib\.externals)"
    r"|ray::|wandb-service|\S*(-packages/ray/|/_inductor/compile_worker/|/tensorboard_data_server/)"
)
# The options with which these go on for ever.
_ENDLESS = {"nvidia-smi": r"-l.*|--loop.*|[dp]mon", "tail": r"-\w*[fF]\w*|--follow.*"}
_ASSIGNMENT = re.compile(r"\w+=")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_LAUNCHERS = ("torchrun", "deepspeed", "accelerate", "swift", "srun", "mpirun", "uv")


class ShellCall(NamedTuple):
    """A shell call says which word holds what a shell is told to run."""

    position: int  # of the word that holds the text, or names the script
    inline: bool  # it is text, after `-c`


def program_index(words: Sequence[str]) -> int:
    """Return the index of the real program, past `env A=1`, `nohup` and the like."""
    wrapper, is_value = "", False
    for index, word in enumerate(words):
        if is_value:
            is_value = False
        elif os.path.basename(word) in _WRAPPERS:
            wrapper = os.path.basename(word)
        elif wrapper and word.startswith("-") and not _OPAQUE_OPTION.match(f"{wrapper} {word}"):
            is_value = word in _WRAPPERS[wrapper]
        elif wrapper in ("timeout", "taskset"):
            wrapper = ""  # this word is its duration, or its CPUs
        elif not _ASSIGNMENT.match(word):
            return index
    return 0


def command_index(words: Sequence[str]) -> int:
    """Return the index of the real program, also past `xargs`, `find -exec` and `conda run`."""
    index, name = program_index(words), program(words)
    if name == "find" and "-exec" in words:
        after = list(words).index("-exec") + 1
    elif name in ("xargs", "flock") or (name in _RUNNERS and "run" in words[index + 1 : index + 2]):
        after = index + (1 if name in ("xargs", "flock") else 2)
        while after < len(words) and words[after].startswith("-"):
            after += 2 if words[after] in _RUNNERS[name] else 1
        after += name == "flock"  # its file
    else:
        return index
    return after + command_index(words[after:]) if after < len(words) else index


def program(words: Sequence[str]) -> str:
    """Return the name of the real program, without its folder."""
    return os.path.basename(words[program_index(words)]) if words else ""


def is_python(name: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(name)))


def is_utility(words: Sequence[str]) -> bool:
    """Say whether it is a builtin or a small program that is known to start no work."""
    if list(words[:2]) == ["conda", "run"]:
        return False
    return not words or program(words) in _UTILITIES or list(words[:2]) == ["command", "-v"]


def is_helper(words: Sequence[str]) -> bool:
    """Say whether it only serves the work and never ends by itself, as a monitor does."""
    name, *arguments = words[program_index(words) :] or [""]
    if is_python(name) or os.path.basename(name) in SHELLS:
        while arguments and arguments[0].startswith("-"):
            del arguments[: 2 if arguments[0] in ("-W", "-X") else 1]
        name, *arguments = arguments or [""]  # its script, module or text
    if endless := _ENDLESS.get(os.path.basename(name)):
        return any(re.fullmatch(endless, argument) for argument in arguments)
    return bool(_MONITOR.fullmatch(os.path.basename(name)) or _LIBRARY_WORKER.match(name))


def does_the_work(words: Sequence[str]) -> bool:
    """Return whether the words start an interpreter, a launcher or a script, not a utility."""
    for word in words[: program_index(words) + 1]:
        if is_python(word) or os.path.basename(word) in (*_LAUNCHERS, *SHELLS):
            return True
        if word.startswith("./") or word.endswith((".py", ".sh")):
            return True
    # It may also follow a wrapper with options of its own, as in `timeout 2h python train.py`.
    return any(is_python(word) or word in _LAUNCHERS for word in words)


def runs_a_project(words: Sequence[str]) -> bool:
    """Say whether the words start a launcher, a script or a module, and not a tool's own probe."""
    if is_utility(words):
        return False
    name, *arguments = words[program_index(words) :]
    if is_python(name) and arguments[:1] == ["-m"]:
        return arguments[1:2] != ["pip"]
    names = [name, *arguments] if is_python(name) or name in SHELLS or "$" in name else [name]
    is_script = any(word.rstrip('"').endswith((".py", ".sh")) for word in names)
    return is_script or os.path.basename(name) in _LAUNCHERS


def shell_call(words: Sequence[str]) -> ShellCall | None:
    """Return what the words tell a shell to run, if they start one."""
    if program(words) not in SHELLS:
        return None
    index, inline = program_index(words) + 1, False
    while index < len(words) and words[index].startswith(("-", "+")):
        letters = "" if words[index].startswith("--") else words[index]
        if "s" in letters or words[index] in ("--rcfile", "--init-file"):
            return None
        inline = inline or "c" in letters
        index += 2 if letters.endswith(("o", "O")) else 1
    return ShellCall(index, inline) if index < len(words) else None
