"""Adapts a job's command so that its pipelines are checked and its snapshot's code runs.

The command's own shell text, and the shell script that is the job's command, are adapted before
the job starts. The scripts that those start in turn are adapted by our helper, as each one starts.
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
from gpudeck.engine.probes.git import SHELL_SCRIPTS
from gpudeck.engine.shell import (
    accelerate,
    background,
    hooking,
    killing,
    nesting,
    pipelines,
    syntax,
)
from gpudeck.engine.shell.scope import Scope, lines_of, new_key
from gpudeck.engine.shell.script import Script
from gpudeck.engine.shell.syntax import Edit
from gpudeck.engine.snapshots.frozen_code import FrozenCode

_LONGEST_SCRIPT = 1 << 20
_WARNINGS = "warnings"
# Bash lets us set its call stack only if it finds these variables in its environment.
_STACK = ("BASH_SOURCE", "BASH_LINENO", "FUNCNAME")
_SET_STACK = f'export -n {" ".join(_STACK)}; BASH_SOURCE=("$0") BASH_LINENO=(0) FUNCNAME=(main); '
_OWN_PATH = re.compile(r"\s*\$\{?(BASH_SOURCE(?:\[(0|-1)\])?)($|[}%#:/-])")
_ZSH_OWN_PATH = re.compile(r"\$\{?0|%[xN]")
_RUNS_OTHERWISE = re.compile(r"-[a-zA-Z]*[nvi][a-zA-Z]*")  # it only checks, echoes or interacts
_LOGIN = re.compile(r"-[a-z]*l[a-z]*|--login")
_WRITES_NO_SCRIPT = frozenset(
    ("", "tee", "cat", "ls", "exit", *programs.SET_UP, *programs.REPORTERS)
)


class Adapter:
    """Adapts the command of one attempt, with `folder` for the files that this takes.

    `hook` is a folder to keep on the `PYTHONPATH`, where there is no snapshot to bring one.
    """

    def __init__(
        self,
        folder: str,
        environment: Mapping[str, str],
        frozen: FrozenCode | None,
        hook: str | None = None,
    ) -> None:
        self._folder, self._environment, self._frozen = folder, environment, frozen
        self._hook = frozen.hook if frozen else hook
        self.warnings: list[str] = []  # for the log, about what could not be checked
        self._adapted_calls: dict[str, str] = {}  # the key of each, by the text that it now has

    def command(self, command: Sequence[str], cwd: str, shell: bool) -> list[str]:
        """Return the words to run in the command's place. `shell` says it is a shell string."""
        words, scope = list(command), Scope(self._folder, self._folder, cwd)
        if shell and programs.program(words) not in programs.SHELLS:
            is_fish = programs.program(words) == "fish"  # csh itself counts a failed stage
            return [*words[:-1], pipelines.checked_in_fish(words[-1])] if is_fish else words
        words = accelerate.in_words(words, cwd, self._environment)
        start = programs.program_index(words)
        if self._frozen:
            self._frozen.notice(words)
        if self._hook:
            hooked = f"PYTHONPATH={self._hook}:"
            words[:start] = [re.sub("^PYTHONPATH=", lambda _: hooked, w) for w in words[:start]]
        return self._adapted_words(words, scope, cwd)

    def inner_command(self, words: list[str], scope: Scope) -> list[str]:
        """Return the words to run in place of those with which a running script starts another."""
        call = programs.shell_call(words)
        if call and any(map(_RUNS_OTHERWISE.fullmatch, words[1 : call.position])):
            return words
        if not call:
            path = which(words[0], "", self._environment)
            if not path or (source := _read_script(path)) is None:
                return words
            runner = _interpreter(source, path) if source.startswith("#!") else [scope.shell]
            if programs.program(runner) not in programs.SHELLS:
                return words
            as_typed = words if source.startswith("#!") else [*runner, path, *words[1:]]
            words = [*runner, path, *words[1:]]
            adapted = self.inner_command(words, scope) if programs.shell_call(words) else words
            return as_typed if adapted == words else adapted
        if not call.inline:
            name = words[call.position]
            is_own = scope.is_own and nesting.is_own(name, scope.project)
            scope = scope._replace(is_own=is_own, name=name)
        return self._adapted_words(list(words), scope.entered(os.getpid()), None)

    def sourced(self, name: str, scope: Scope) -> str:
        """Return the path of the file to source in place of this one."""
        folders = [] if "/" in name else self._environment.get("PATH", "").split(":")
        dialect = self._dialect(scope.shell)
        folders += [""] if "/" in name or dialect in ("bash", "zsh") else []
        path = next(filter(os.path.isfile, (os.path.join(each, name) for each in folders)), None)
        if not path or (source := _read_script(path)) is None:
            return name
        if dialect == "zsh" and _ZSH_OWN_PATH.search(source):
            return name  # a copy could not find its neighbours
        is_own = scope.is_own and nesting.is_own(path, scope.project)
        scope = scope._replace(is_own=is_own).entered(os.getpid())
        if (text := self._adapted_text(source, scope.shell, scope, None)) == source:
            return name
        variable = f"_gpudeck_{new_key()}"
        if dialect == "bash" and (own := _with_own_path(text, variable, ("0",))) != text:
            text = f"{variable}={shlex.quote(path)}; {own}"
        with open(copy := f"{scope.folder}/{os.path.basename(path)}", "wb") as file:
            file.write(os.fsencode(text))
        return copy

    def evaluated(self, text: str, scope: Scope) -> str:
        """Return the text to give to `eval` in place of this."""
        return self._adapted_text(text, scope.shell, scope.entered(os.getpid()), None)

    def keep_warnings(self) -> None:
        """Leave the warnings for the supervisor, since a script's output may be its data."""
        with open(f"{self._folder}/{_WARNINGS}", "a") as file:
            file.writelines(f"{warning}\n" for warning in self.warnings)

    def _adapted_words(self, words: list[str], scope: Scope, cwd: str | None) -> list[str]:
        start, call = programs.program_index(words), programs.shell_call(words)
        if call and call.inline:
            text = self._adapted_text(words[call.position], words[start], scope, cwd)
            if len(os.fsencode(text)) > LONGEST_ARGUMENT:
                text = self._from_file(text)
            words[call.position] = text
        elif replacement := self._script_replacement(words, scope, cwd or ""):
            count, new = replacement
            words[start : start + count] = new
        return words

    def _adapted_text(self, text: str, shell: str, scope: Scope, cwd: str | None) -> str:
        """Adapt shell text. With `cwd` it is the job's command, and may start the job's script."""
        hook = self._hook if self._frozen or "PYTHONPATH" in text else None
        if not (hook or nesting.MAY_MATTER.search(text)):
            return text
        original, dialect = text, self._dialect(shell)
        scope = scope._replace(shell=which(shell, "", self._environment) or shell)
        if self._frozen:
            hooking.notice(Script(text, dialect), self._frozen)
        if cwd is not None:
            text = self._with_adapted_script(Script(text, dialect), scope, cwd)
        if hook:
            text = hooking.hooked(Script(text, dialect), hook, self._environment)
        if "accelerate" in text:
            text = accelerate.in_text(Script(text, dialect), scope.project, self._environment)
        script = Script(text, dialect, scope.tested)
        text, what = self._checked(script, scope), scope.name or "the job's shell text"
        if text != original and not self._is_valid(text, shell):
            self._warn(f"No check could be added to {what}")
            return original
        if scope.is_own and (lines := script.unchecked_lines()):
            self._warn(f"Line {lines[0]} of {what} cannot be checked")
        return text

    def _checked(self, script: Script, scope: Scope) -> str:
        """Return the script's text with our checks in it."""
        calls = nesting.Calls(script, scope, self._adapted_calls)
        edits = [
            *calls.opening,
            *pipelines.checks(script, scope),
            *calls.closing,
            *background.checks(script, scope, shares_its_shell=calls.shares_its_shell),
            *calls.inner,
        ]
        if not (edits or scope.is_own or scope.name.endswith(SHELL_SCRIPTS)):
            return script.text
        text = syntax.edited(script.text, [*edits, *killing.edits(script, scope)])
        return killing.functions(script, scope, self._environment) + text

    def _warn(self, what: str) -> None:
        self.warnings.append(f"{what}, so a failure in a pipeline or after `&` may go unnoticed.")

    def _dialect(self, shell: str) -> str:
        """Return the name of the shell's real program, since `sh` may be bash."""
        return os.path.basename(os.path.realpath(which(shell, "", self._environment) or shell))

    def _with_adapted_script(self, script: Script, scope: Scope, cwd: str) -> str:
        """Adapt the script of the first real command. A later one may not be written yet."""
        for pipeline in script.pipelines:
            stage = pipeline.stages[0]
            words = stage.texts
            if words[:1] == ["cd"] and len(words) > 1:
                cwd = os.path.join(cwd, os.path.expanduser(words[-1]))
            if pipeline.context.substituted or all(
                programs.program(each.texts) in _WRITES_NO_SCRIPT for each in pipeline.stages
            ):
                continue
            start, call = programs.program_index(words), programs.shell_call(words)
            name = os.path.basename(words[call.position if call else start]) if words else ""
            if name in script.between(0, stage.start):  # it may be written first
                break
            inner = scope._replace(key=new_key()).entered(0)
            if (replacement := self._script_replacement(words, inner, cwd)) is None:
                break
            count, new = replacement
            self._adapted_calls[shlex.join(new)] = inner.key
            place = stage.words[start].start, stage.words[start + count - 1].end
            return syntax.edited(script.text, [Edit(*place, shlex.join(new))])
        return script.text

    def _script_replacement(
        self, words: Sequence[str], scope: Scope, cwd: str
    ) -> tuple[int, list[str]] | None:
        """Return how many words from the program on to replace, and with which, to run a script."""
        start, call = programs.program_index(words), programs.shell_call(words)
        if call and call.inline:
            inner = self._adapted_text(words[call.position], words[start], scope, cwd)
            literal = not any(re.search(r"[$`]", word) for word in words[start : call.position + 1])
            changed = literal and inner != words[call.position]
            replacement = [*words[start : call.position], inner]
            return (len(replacement), replacement) if changed else None
        name = words[call.position if call else start]
        direct = call or "/" in name
        path = os.path.join(cwd, name) if direct else which(name, cwd, self._environment)
        copy = self._frozen.copy_of(path) if self._frozen and path else None
        if not path or not (copy or direct) or (source := _read_script(copy or path)) is None:
            return None
        runner = list(words[start : call.position]) if call else _interpreter(source, name)
        name = name if direct else path
        count = call.position - start + 1 if call else 1
        if not runner or any("$" in word for word in runner):
            return None
        if self._frozen:
            self._frozen.notice(runner)
        if programs.program(runner) not in programs.SHELLS:
            # The hook gives Python the frozen text, but the kernel starts the live file.
            is_python = copy and programs.is_python(programs.program(runner))
            moved = is_python and _interpreter(_read_script(path) or "", name) != runner
            return (count, [*runner, name]) if moved else None
        text = self._adapted_text(source, runner[programs.program_index(runner)], scope, None)
        if text == source and not copy:
            return None
        if self._frozen and copy:
            self._frozen.scripts.add(os.path.realpath(path))
        return count, [*self._words_to_run(text, runner), name]

    def _words_to_run(self, text: str, runner: Sequence[str]) -> list[str]:
        """Return the words that run this text under the name that follows them.

        Scripts find their neighbours by `$0` and `BASH_SOURCE`, so a copy cannot simply be run.
        """
        words, first = list(runner), programs.program_index(runner) + 1
        for index in range(first, len(words)):
            if re.fullmatch(r"-[a-z]*x[a-z]*", words[index]):  # it would print the whole text
                words[index], text = words[index].replace("x", ""), f"set -x; {text}"
        words[first:] = [word for word in words[first:] if word not in ("-", "--")]
        # Start-up files would run before the call stack is set, and could not find themselves.
        starts_up = self._environment.get("BASH_ENV") or any(map(_LOGIN.fullmatch, words[first:]))
        if starts_up or self._dialect(words[first - 1]) != "bash":
            return [*words, "-c", self._from_file(_with_own_path(text, "0", ("0", "-1")))]
        words[first - 1 : first - 1] = ["/usr/bin/env", *(f"{name}=" for name in _STACK)]
        return [*words, "-c", _SET_STACK + self._from_file(text)]

    def _from_file(self, text: str) -> str:
        """Return shell text that runs this text, which other users could read in `ps`."""
        path = f"{self._folder}/script-{os.urandom(4).hex()}"
        with open(path, "wb") as file:
            file.write(os.fsencode(text))
        return f'eval "$(command -p cat {shlex.quote(path)} || echo exit 127)"'

    def _is_valid(self, text: str, shell: str) -> bool:
        """Ask the shell itself, in case it reads the text otherwise than our parser does."""
        options = ["-O", "extglob"] if self._dialect(shell) == "bash" else []  # it may turn that on
        with suppress(OSError):
            done = subprocess.run(
                [shell, *options, "-n"],
                input=os.fsencode(text),
                capture_output=True,
                env=self._environment,
            )
            return done.returncode == 0
        return False


def kept_warnings(folder: str) -> list[str]:
    """Return what could not be checked in the scripts that the job started as it ran."""
    return list(dict.fromkeys(lines_of(f"{folder}/{_WARNINGS}")))


def _with_own_path(text: str, variable: str, indices: Sequence[str]) -> str:
    """Return the text with this variable where it asks `BASH_SOURCE` for one of these entries."""
    uses = ((word.start, _OWN_PATH.match(word.text)) for word in syntax.expansions(text))
    edits = [
        Edit(at + found.start(1), at + found.end(1), variable)
        for at, found in uses
        if found and (found[2] or "0") in indices
    ]
    return syntax.edited(text, edits)


def _read_script(path: str) -> str | None:
    """Return the file's text, unless it is unreadable, binary or too long."""
    if not os.path.isfile(path):  # to open a pipe would disturb its writer
        return None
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
