"""Makes a script say whom it is about to kill, so that their end is no failure.

Functions take the place of `kill` and its like, since those also stand in traps and in `eval`.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from gpudeck.engine.jobs.commands import which
from gpudeck.engine.probes import programs
from gpudeck.engine.shell.killed import KILLED, KILLERS
from gpudeck.engine.shell.scope import Scope
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit


def functions(script: Script, scope: Scope, environment: Mapping[str, str]) -> str:
    """Return the text that goes before the script's own, on its first line."""
    used = {name for name in (*KILLERS, "xargs") if re.search(rf"\b{name}\b", script.text)}
    bodies = {
        name: f'{shlex.join(scope.helper("run"))} {name} "$@"'
        for name in sorted(used & set(KILLERS))
        if which(name, "", environment)
    }
    if "kill" in used:
        note = f'{shlex.join(scope.helper("kill"))} "$(jobs -l)" "$@" >/dev/null || :'
        if script.dialect == "zsh":  # its subshells know of no jobs
            jobs = f'{scope.shared_note("jobs")}-"$$"'
            note = f"jobs -l >|{jobs} || :; {note.replace('jobs -l', f'<{jobs}')}"
        real = "builtin" if script.dialect in ("bash", "zsh") else "command"
        bodies["kill"] = (
            f'{{ case ${{1-}} in -0) ;; *) {note};; esac; }} 2>/dev/null; {real} kill "$@"'
        )
    if {"kill", "xargs"} <= used:
        bodies["xargs"] = (
            f'case "$* " in *"kill "*) {shlex.join(scope.helper("run"))} xargs "$@";; '
            '*) command xargs "$@";; esac'
        )
    return "".join(f"{name}() {{ {body} && :; }}; " for name, body in bodies.items())


def edits(script: Script, scope: Scope) -> Iterator[Edit]:
    """Yield the edits for the commands that would go round those functions, as `/bin/kill` does."""
    for stage in (stage for pipeline in script.pipelines for stage in pipeline.stages):
        words = stage.texts
        if words[:2] in (["command", "kill"], ["builtin", "kill"]):
            if not script.defines("kill"):
                yield Edit(stage.words[0].start, stage.words[1].start, "")
        elif programs.program(words) in KILLERS and words[0] not in KILLERS:
            place = stage.words[programs.program_index(words)].start
            yield Edit(place, place, f"{shlex.join(scope.helper('run'))} ")


def was_killed(scope: Scope, question: str) -> str:
    """Return a test that puts this question to `killed.is_killed`, if anything was killed."""
    ask = f"{shlex.join(scope.helper('ask'))} {question} >/dev/null"
    return f"{{ [ -e {scope.shared_note(KILLED)} ] && {ask}; }}"
