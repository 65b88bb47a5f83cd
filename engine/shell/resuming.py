"""Puts a job's resume arguments where its trainer gets them."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.substitution import fill
from gpudeck.engine.probes import programs
from gpudeck.engine.shell import syntax
from gpudeck.engine.shell.syntax import Edit, Stage

_TRAINS = re.compile(r"train|fit|tune|sft|dpo", re.IGNORECASE)
_UTILITIES = (*programs.FILTERS, *programs.SET_UP, "echo", "printf", "date", "true", ":", "exit")
_READS_ARGUMENTS = re.compile(rb"\$\{?[@*1-9]|getopts|\bfor \w+\s*(;|\bdo\b|$)", re.MULTILINE)


def resumed(command: Sequence[str], shell: bool, arguments: str, checkpoint: str) -> list[str]:
    """Return the command with the arguments added. `shell` says that it is a shell string."""
    lookup, words = {"checkpoint": checkpoint}.get, list(command)
    if (index := _text_index(words, shell)) is None:
        return [*words, *(fill(word, lookup) for word in shlex.split(arguments))]
    end = _trainer(words[index]).words[-1].end
    added = Edit(end, end, f" {fill(arguments, lookup, shell=True)}")
    words[index] = syntax.edited(words[index], [added])
    return words


def check(command: Sequence[str], shell: bool, cwd: str) -> None:
    """Raise if resume arguments would not reach a trainer."""
    index = _text_index(command, shell)
    words = command if index is None else _trainer(command[index]).texts
    call = programs.shell_call(words)
    script = words[call.position if call else programs.program_index(words)]
    if (call or script.endswith(".sh")) and os.path.isfile(path := os.path.join(cwd, script)):
        with open(path, "rb") as file:
            if not _READS_ARGUMENTS.search(file.read(1 << 20)):
                raise UserError(
                    f'{script} never reads its arguments, so it could not resume. Add "$@" to '
                    "the line that starts the training.",
                    key="resume_args",
                )


def _text_index(command: Sequence[str], shell: bool) -> int | None:
    """Return the index of the shell text to add to, unless arguments are simply appended."""
    if shell:
        return len(command) - 1
    call = programs.shell_call(command)
    # With a word for `$0` after it, as in `sh -c '... "$@"' sh`, the text takes arguments itself.
    return call.position if call and call.inline and call.position == len(command) - 1 else None


def _trainer(text: str) -> Stage:
    stages = [
        stage
        for pipeline in syntax.pipelines(text)
        for stage in pipeline.stages
        if stage.words and not pipeline.context.substituted
    ]
    found = [stage for stage in stages if programs.program(stage.texts) not in _UTILITIES]
    found = [stage for stage in found if programs.does_the_work(stage.texts)] or found or stages
    if len(found) > 1:
        found = [stage for stage in found if _TRAINS.search(_script_of(stage.texts))]
    if len(found) != 1:
        raise UserError(
            "It is not clear which of these commands trains, and so takes the resume arguments. "
            'Make each a job of its own, or put them in a script that gives "$@" to the trainer.',
            key="resume_args",
        )
    return found[0]


def _script_of(words: Sequence[str]) -> str:
    """Return the name of the script or module, or else of the program."""
    named = (w for n, w in enumerate(words) if w.endswith((".py", ".sh")) or words[n - 1] == "-m")
    return os.path.basename(next(named, programs.program(words)))
