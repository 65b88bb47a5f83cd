"""Keeps a snapshot's hook on the `PYTHONPATH` of the programs that shell text starts.

The text may set that variable in any way, even in a file that it sources, and may read it again.
So the variable is left alone, and each program gets the hook as it starts.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from gpudeck.engine.jobs.commands import which
from gpudeck.engine.probes import programs
from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Stage
from gpudeck.engine.snapshots.frozen_code import FrozenCode

_RUNS_TEXT = ("source", ".", "eval")
# With these, the likes of `mamba` and `spack` are functions that set variables.
_ACTIVATING = frozenset(("activate", "deactivate", "load", "unload", "purge"))
_OWN_VALUE = re.compile(rb"(?:^|\s)[\"']?PYTHONPATH=")
_READ_ONLY = re.compile(r"\b(readonly|(declare|typeset) +-\w*r\w*) +PYTHONPATH\b")
_SOURCE_AS_INPUT = re.compile(r"(?<!<)< *[\"']?([^\s<]+\.py)\b")


def hooked(script: Script, hook: str, environment: Mapping[str, str]) -> str:
    """Return the text with the hook given to each program, if the text could take it away."""
    stages = [stage for pipeline in script.pipelines for stage in pipeline.stages if stage.words]
    if "PYTHONPATH" not in script.text and not any(map(_sets_variables, stages)):
        return script.text
    if _READ_ONLY.search(script.text):
        return script.text  # `notice` has said so
    to_hook = [stage for stage in stages if _may_start_python(script, stage, environment)]
    return syntax.edited(script.text, [_give_hook(script, stage, hook) for stage in to_hook])


def notice(script: Script, frozen: FrozenCode) -> None:
    """Note the commands of the text that run live code, whatever we add to it."""
    for pipeline in script.pipelines:
        piped: list[str] = []
        for stage in pipeline.stages:
            words = stage.texts
            frozen.notice(words)
            if programs.is_python(name := programs.program(words)):
                arguments = words[programs.program_index(words) + 1 :]
                reads_input = "-" in arguments or all(word.startswith("-") for word in arguments)
                files = _SOURCE_AS_INPUT.findall(script.source(stage)) or piped
                line = f"{name} < {files[0]}" if reads_input and files else ""
                if _READ_ONLY.search(script.text):
                    line = " ".join([name, *arguments[:3]])
                if line and line not in frozen.unhooked:
                    frozen.unhooked.append(line)
            piped = [word for word in words if word.endswith(".py") and programs.is_utility(words)]


def _sets_variables(stage: Stage) -> bool:
    return stage.texts[0] in _RUNS_TEXT or not _ACTIVATING.isdisjoint(stage.texts[1:2])


def _may_start_python(script: Script, stage: Stage, environment: Mapping[str, str]) -> bool:
    """Say whether it is a program. A function would lose what it does to the variable."""
    words = stage.texts
    if words[0] == "eval":
        return programs.does_the_work(" ".join(words[1:]).replace('"', " ").split())
    if not script.is_work(stage) or script.function_of(stage):
        return False
    name = words[programs.program_index(words)]
    is_program = "$" in name or "/" in name or which(name, "", environment) is not None
    return programs.does_the_work(words) or (is_program and not _sets_variables(stage))


def _give_hook(script: Script, stage: Stage, hook: str) -> Edit:
    """Return the edit that puts the hook first on the `PYTHONPATH` of this one command."""
    program = stage.words[programs.program_index(stage.texts)]
    before = script.between(stage.start, program.start).encode(errors="surrogateescape")
    if own := list(_OWN_VALUE.finditer(before)):  # only the program sees this value
        quote = own[-1][0].strip().removesuffix(b"PYTHONPATH=").decode()
        place = stage.start + own[-1].end()
        return Edit(place, place, f"{quote}{shlex.quote(hook)}:{quote}")
    is_keyword = stage.texts[0] == "time" and script.dialect in ("bash", "zsh")
    words = [word for word in stage.words[is_keyword:] if word.text != "-p"] or [program]
    value = f'{shlex.quote(hook)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
    return Edit(words[0].start, words[0].start, f"PYTHONPATH={value} ")
