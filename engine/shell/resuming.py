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
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit, Stage

_TRAINER = re.compile(r"(run_)?(pre|fine_?)?(train(er|ing)?|fit|tune|sft|dpo)(?![a-z])", re.I)
_SIDE_TASK = re.compile(r"prep|download|make|eval|score|test|plot|export|convert|merge|upload")
_PARSES_OPTIONS = re.compile(r"^[^#\n]*(\bgetopts?\b|\b(while|until)\b.*\$(#|\{?1))", re.MULTILINE)
_LOOP = re.compile(r"\bfor (\w+)\s*(?:;|\bdo\b|$|in \"?\$\{?[@*])", re.MULTILINE)
_EXPANSION = re.compile(r"\$\{?([@*]|\d+|[A-Za-z_]\w*)")


def resumed(command: Sequence[str], shell: bool, arguments: str, checkpoint: str) -> list[str]:
    """Return the command with the arguments added. `shell` says that it is a shell string."""
    lookup, words = {"checkpoint": checkpoint}.get, list(command)
    if (index := _text_index(words, shell)) is None:
        return [*words, *(fill(word, lookup) for word in shlex.split(arguments))]
    end = _trainer(words[index]).words[-1].end
    added = Edit(end, end, f" {fill(arguments, lookup, shell=True)}")
    words[index] = syntax.edited(words[index], [added])
    return words


def check(command: Sequence[str], shell: bool, cwd: str, arguments: str) -> None:
    """Raise if resume arguments would not reach a trainer."""
    index = _text_index(command, shell)
    words = command if index is None else _trainer(command[index]).texts
    call = programs.shell_call(words)
    position = call.position if call else programs.program_index(words)
    name = words[position]
    if (call or name.endswith(".sh")) and os.path.isfile(path := os.path.join(cwd, name)):
        with open(path, "rb") as file:
            script = Script(os.fsdecode(file.read(1 << 20)))
        first = len(words) - position
        numbers = range(first, first + len(shlex.split(arguments)))
        if not all(_passes_on(script, number) for number in numbers):
            raise UserError(
                f"{name} does not pass the resume arguments on, so it could not resume. "
                'Add "$@" to the line that starts the training.',
                key="resume_args",
            )


def _passes_on(script: Script, number: int) -> bool:
    """Say whether the script's argument of this number can reach its trainer."""
    if _PARSES_OPTIONS.search(script.text):
        return True  # it has options of its own, which we cannot follow
    variables = set(_LOOP.findall(script.text))
    positional = {"": {"@", "*", str(number)}}  # the parameters that may hold it, by function
    stages = [(s, p.context.function) for p in script.pipelines for s in p.stages if not s.is_block]
    commands = [s for s, _ in stages if script.is_work(s) and not script.function_of(s)]
    trainer = _surely_trains(commands)
    # A script that starts no program does the work itself.
    receivers = [trainer] if trainer else commands or [s for s, _ in stages]
    while True:  # follow it through variables and functions, until it reaches no more of them
        known = len(variables) + sum(map(len, positional.values()))
        for stage, function in stages:
            source = script.source(stage)
            if stage.texts[:1] == ["shift"] and not function:
                positional[""] |= set(map(str, range(1, number)))
            holders = variables | positional.get(function, set())
            if holders.isdisjoint(_EXPANSION.findall(source)):
                continue
            if called := script.function_of(stage):
                positional[called] = set("@*123456789")
            elif source.startswith("export ") or stage in receivers:
                return True
            elif not stage.words:
                variables.update(re.findall(r"(?:^|\s)(\w+)\+?=", source))
        if known == len(variables) + sum(map(len, positional.values())):
            return False


def _text_index(command: Sequence[str], shell: bool) -> int | None:
    """Return the index of the shell text to add to, unless arguments are simply appended."""
    if shell:
        return len(command) - 1
    call = programs.shell_call(command)
    # With a word for `$0` after it, as in `sh -c '... "$@"' sh`, the text takes arguments itself.
    return call.position if call and call.inline and call.position == len(command) - 1 else None


def _trainer(text: str) -> Stage:
    """Return the command of the text that trains, or raise if that is in doubt."""
    stages = [
        stage
        for pipeline in syntax.pipelines(text)
        for stage in pipeline.stages
        if stage.words and not pipeline.context.substituted
    ]
    found = [stage for stage in stages if not programs.is_utility(stage.texts)]
    found = [stage for stage in found if programs.does_the_work(stage.texts)] or found or stages
    if (trainer := _surely_trains(found)) is None:
        raise UserError(
            "It is not clear which of these commands trains, and so takes the resume arguments. "
            'Make each a job of its own, or put them in a script that gives "$@" to the trainer.',
            key="resume_args",
        )
    return trainer


def _surely_trains(commands: Sequence[Stage]) -> Stage | None:
    """Return the only command, or the one whose name leaves no doubt that it is the trainer."""
    if len(commands) == 1:
        return commands[0]
    names = {stage: _script_of(stage.texts) for stage in commands}
    found = [stage for stage in commands if _TRAINER.match(names[stage])]
    if len(found) != 1:
        return None
    # A longer name, such as `train_tokenizer`, may be that of a step before the training.
    name = names.pop(found[0])
    others_are_side_tasks = all(map(_SIDE_TASK.match, names.values()))
    return found[0] if _TRAINER.fullmatch(name) or others_are_side_tasks else None


def _script_of(words: Sequence[str]) -> str:
    """Return the name of the script or module, or else of the program."""
    named = (w for n, w in enumerate(words) if w.endswith((".py", ".sh")) or words[n - 1] == "-m")
    name = os.path.basename(next(named, programs.program(words)))
    return name.removesuffix(".py").removesuffix(".sh").rpartition(".")[2]
