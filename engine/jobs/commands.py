"""Builds a job's command, both as it is run and as a person would type it."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence

from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.engine.jobs.record import Spec

LONGEST_ARGUMENT = (128 << 10) - 1  # in bytes, as Linux has it
INTERPRETER = re.compile(r"python[\d.]*|(ba|z|da)?sh|torchrun|deepspeed")
_WORD = re.compile(r"""(?:'[^']*\.(?:py|sh)'|"[^"]*\.(?:py|sh)"|\S)+""")


def argv(spec: Spec) -> list[str]:
    """Return the words that start the job."""
    if spec.backend is None:
        return list(spec.command)
    assert spec.python
    output = {"output": spec.options.output} if spec.options.output else {}
    return [spec.python, LAUNCHER, spec.kind, json.dumps({**spec.backend, **output})]


def command_line(spec: Spec) -> str:
    """Return the job's command as a person would type it."""
    if spec.backend is None:
        return spec.command[-1] if spec.shell else shlex.join(spec.command)
    words = ["gpudeck", spec.kind]
    for key, value in {**spec.backend, "output": spec.options.output}.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--{flag}=false")
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            words += [word for item in value for word in (f"--{flag}", item)]
        elif value is not None:
            words += [f"--{flag}", value if isinstance(value, str) else json.dumps(value)]
    return shlex.join(words)


def default_name(command: Sequence[str], shell: bool) -> str:
    """Name a job after its script, module or program, like `train` for `python -u train.py`."""
    words = _first_words(command[-1]) if shell else list(command[:12])
    words = [word for word in words if "=" not in word] or ["job"]
    script = next((word for word in words if word.endswith((".py", ".sh"))), None)
    if "-m" in words[1:-1] and INTERPRETER.fullmatch(os.path.basename(words[0])):
        script = script or words[words.index("-m") + 1]
    name = os.path.basename(script or words[0]).removesuffix(".py").removesuffix(".sh")
    name = "".join(char for char in name if char.isalnum() or char in "._+-")[:40]
    return f"job{name}" if not name or name.isdecimal() else name


def _first_words(text: str) -> list[str]:
    """Split the start of a shell's text, keeping a quoted path whole."""
    return [re.sub(r"""["']""", "", word) for word in _WORD.findall(text[:4096])[:12]]


def which(program: str, cwd: str, environment: Mapping[str, str]) -> str | None:
    """Find a program as a shell in this folder and environment would."""
    folders = [""] if "/" in program else environment.get("PATH", os.defpath).split(":")
    paths = (os.path.join(cwd, folder, program) for folder in folders)
    return next((p for p in paths if os.access(p, os.X_OK) and not os.path.isdir(p)), None)
