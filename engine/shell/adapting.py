"""Adapts a job's command so that its pipelines are checked and its snapshot's code runs.

It covers the command's own shell text, and the shell script that is the job's command. Scripts
that those start in turn run as they are.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpudeck.common.files import open_regular
from gpudeck.engine.jobs.commands import LONGEST_ARGUMENT, which
from gpudeck.engine.probes import programs
from gpudeck.engine.shell import pipelines, syntax
from gpudeck.engine.shell.syntax import Edit
from gpudeck.engine.snapshots.frozen_code import FrozenCode

_LONGEST_SCRIPT = 1 << 20
_MAY_MATTER = re.compile(r"[|/]|sh\b")  # spares a plain command the loading of the parser
_OWN_PATH = re.compile(r"\$BASH_SOURCE\b|(?<=\$\{)BASH_SOURCE(?:\[0\])?(?=[}%#:/-])")


class Adapter:
    """Adapts the command of one attempt, with `folder` for the files that this takes."""

    def __init__(
        self, folder: str, environment: Mapping[str, str], frozen: FrozenCode | None
    ) -> None:
        self._folder, self._environment, self._frozen = folder, environment, frozen

    def command(self, command: Sequence[str], cwd: str, shell: bool) -> list[str]:
        words = list(command)
        if shell and programs.program(words) not in programs.SHELLS:
            is_fish = programs.program(words) == "fish"  # csh itself counts a failed stage
            return [*words[:-1], self._checked(words[-1], words[0])] if is_fish else words
        start = programs.program_index(words)
        if self._frozen:
            self._frozen.notice(words)
            hooked = f"PYTHONPATH={self._frozen.hook}:"
            words[:start] = [re.sub("^PYTHONPATH=", lambda _: hooked, w) for w in words[:start]]
        call = programs.shell_call(words)
        if call and call.inline:
            text = self._text(words[call.position], words[start], cwd)
            if len(os.fsencode(text)) > LONGEST_ARGUMENT:
                text = self._from_file(text)
            words[call.position] = text
        elif replacement := self._script(words, cwd):
            count, new = replacement
            words[start : start + count] = new
        return words

    def _text(self, text: str, shell: str, cwd: str | None) -> str:
        """Adapt shell text. With `cwd` it is the job's command, and may start the job's script."""
        if not (self._frozen or _MAY_MATTER.search(text)):
            return text
        original = text
        if self._frozen:
            for pipeline in syntax.pipelines(text):
                for stage in pipeline.stages:
                    self._frozen.notice(stage.texts)
            # `PYTHONPATH=src python train.py` would lose the hook.
            first = f"{shlex.quote(self._frozen.hook)}:"
            places = syntax.assignments(text, "PYTHONPATH")
            text = syntax.edited(text, [Edit(place, place, first) for place in places])
        if cwd is not None:
            text = self._with_script(text, cwd)
        text = self._checked(text, shell)
        return text if text == original or self._is_valid(text, shell) else original

    def _checked(self, text: str, shell: str) -> str:
        return pipelines.checked(text, shell, self._folder)

    def _with_script(self, text: str, cwd: str) -> str:
        """Adapt the script of the first real command. A later one may not be written yet."""
        for pipeline in syntax.pipelines(text):
            stage = pipeline.stages[0]
            words = stage.texts
            if words[:1] == ["cd"] and len(words) > 1:
                cwd = os.path.join(cwd, os.path.expanduser(words[-1]))
            if pipeline.context.substituted or programs.program(words) in ("", *programs.SET_UP):
                continue
            if (replacement := self._script(words, cwd)) is None:
                break
            start, (count, new) = programs.program_index(words), replacement
            place = stage.words[start].start, stage.words[start + count - 1].end
            return syntax.edited(text, [Edit(*place, shlex.join(new))])
        return text

    def _script(self, words: Sequence[str], cwd: str) -> tuple[int, list[str]] | None:
        """Return how many words from the program on to replace, and with which, to run a script."""
        start, call = programs.program_index(words), programs.shell_call(words)
        if call and call.inline:
            inner = self._text(words[call.position], words[start], cwd)
            literal = not any(re.search(r"[$`]", word) for word in words[start : call.position + 1])
            changed = literal and inner != words[call.position]
            return (
                (call.position - start + 1, [*words[start : call.position], inner])
                if changed
                else None
            )
        name = words[call.position if call else start]
        direct = call or "/" in name
        path = os.path.join(cwd, name) if direct else which(name, cwd, self._environment)
        copy = self._frozen.copy_of(path) if self._frozen and path else None
        if not path or not (copy or direct) or (source := _read_script(copy or path)) is None:
            return None
        runner = list(words[start : call.position]) if call else _interpreter(source, name)
        name, count = name if direct else path, call.position - start + 1 if call else 1
        if not runner or any("$" in word for word in runner):
            return None
        if self._frozen:
            self._frozen.notice(runner)
        if programs.program(runner) not in programs.SHELLS:
            # The hook gives Python the frozen text, but the kernel starts the live file.
            is_python = copy and programs.is_python(programs.program(runner))
            moved = is_python and _interpreter(_read_script(path) or "", name) != runner
            return (count, [*runner, name]) if moved else None
        text = self._text(source, runner[programs.program_index(runner)], None)
        if text == source and not copy:
            return None
        if self._frozen and copy:
            self._frozen.scripts.add(os.path.realpath(path))
        return count, [*self._as_script(text, runner), name]

    def _as_script(self, text: str, runner: Sequence[str]) -> list[str]:
        """Return the words that run this text under the name that follows them.

        Scripts find their neighbours by `$0` and `BASH_SOURCE`, so a copy cannot simply be run.
        """
        text = _OWN_PATH.sub(lambda found: "$0" if found[0][0] == "$" else "0", text)
        words, first = list(runner), programs.program_index(runner) + 1
        for index in range(first, len(words)):
            if re.fullmatch(r"-[a-z]*x[a-z]*", words[index]):  # it would print the whole text
                words[index], text = words[index].replace("x", ""), f"set -x; {text}"
        return [*(word for word in words if word not in ("-", "--")), "-c", self._from_file(text)]

    def _from_file(self, text: str) -> str:
        """Return shell text that runs this text, which other users could read in `ps`."""
        path = f"{self._folder}/script-{os.urandom(4).hex()}"
        with open(path, "wb") as file:
            file.write(os.fsencode(text))
        return f'eval "$(command -p cat {shlex.quote(path)} || echo exit 127)"'

    def _is_valid(self, text: str, shell: str) -> bool:
        """Ask the shell itself, in case it reads the text otherwise than our parser does."""
        with suppress(OSError):
            done = subprocess.run(
                [shell, "-n"], input=os.fsencode(text), capture_output=True, env=self._environment
            )
            return done.returncode == 0
        return False


def _read_script(path: str) -> str | None:
    with suppress(OSError), open_regular(path) as file:
        if b"\0" not in (data := file.read(256)):
            data += file.read(_LONGEST_SCRIPT)
            return os.fsdecode(data) if len(data) <= _LONGEST_SCRIPT and b"\0" not in data else None
    return None


def _interpreter(source: str, name: str) -> list[str]:
    """Return the words of a script's `#!` line."""
    if not source.startswith("#!"):
        return ["/bin/sh"] if source and name.endswith(".sh") else []
    words = source[2:].partition("\n")[0].split()
    return [words[0], *words[2:]] if words[1:2] == ["-S"] and words[0].endswith("env") else words
