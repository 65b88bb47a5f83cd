"""Keeps `accelerate launch` to its job's GPUs and port.

It ignores `MASTER_PORT`, and its saved `gpu_ids` replace `CUDA_VISIBLE_DEVICES`. Only flags
override those. Ours go first, so that the user's own still win.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpudeck.common.files import open_regular
from gpudeck.engine.probes import programs
from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit

_PORT_IF_SET = '${MASTER_PORT:+--main_process_port="$MASTER_PORT"}'
_MACHINES_FLAG = re.compile(r"--(num.machines(?![ =]1\b)|main.process.ip)")
_MACHINES_SAVED = re.compile(rb"""num_machines["']?: *["']?(?!1\b)\d""")
_CONFIG_FLAG = re.compile(r"--config.file[ =](\S+)")


def in_words(words: Sequence[str], cwd: str, environment: Mapping[str, str]) -> list[str]:
    """Return a command with our flags, if it is an `accelerate launch`."""
    if (place := _flags_place(words)) is None:
        return list(words)
    port = environment.get("MASTER_PORT")
    flags = _flags(words, cwd, environment, port and f"--main_process_port={port}")
    return [*words[:place], *flags, *words[place:]]


def in_text(script: Script, cwd: str, environment: Mapping[str, str]) -> str:
    """Return shell text with our flags in each `accelerate launch`."""
    edits = []
    for stage in (stage for pipeline in script.pipelines for stage in pipeline.stages):
        if (place := _flags_place(stage.texts)) is not None:
            end, flags = (
                stage.words[place - 1].end,
                _flags(stage.texts, cwd, environment, _PORT_IF_SET),
            )
            edits.append(Edit(end, end, "".join(f" {flag}" for flag in flags)))
    return syntax.edited(script.text, edits)


def _flags_place(words: Sequence[str]) -> int | None:
    """Return where the launcher's flags begin, in any of the ways to start it."""
    if programs.is_utility(words):
        return None
    for index, word in enumerate(words):
        name = os.path.basename(word)
        if name == "accelerate" and list(words[index + 1 : index + 2]) == ["launch"]:
            return index + 2
        if name in ("accelerate-launch", "accelerate.commands.launch"):
            return index + 1
        if name.endswith(".py"):  # the rest are a script's arguments
            break
    return None


def _flags(
    words: Sequence[str], cwd: str, environment: Mapping[str, str], port: str | None
) -> list[str]:
    if environment.get("GPUDECK_GPUS", "0") == "0":
        return []
    line = " ".join(words)
    # Several machines have agreed on their port already.
    if not port or _MACHINES_FLAG.search(line) or _saved_for_several(line, cwd, environment):
        return ["--gpu_ids=all"]
    return ["--gpu_ids=all", port]


def _saved_for_several(line: str, cwd: str, environment: Mapping[str, str]) -> bool:
    cache = environment.get("XDG_CACHE_HOME") or f"{environment.get('HOME', '~')}/.cache"
    default = (
        f"{environment.get('HF_HOME') or f'{cache}/huggingface'}/accelerate/default_config.yaml"
    )
    path = given[1] if (given := _CONFIG_FLAG.search(line)) else default
    with suppress(OSError), open_regular(os.path.join(cwd, os.path.expanduser(path))) as file:
        return bool(_MACHINES_SAVED.search(file.read(1 << 16)))
    return given is not None  # a file that we cannot find may say anything
