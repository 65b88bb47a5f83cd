"""Checks that a command can start, and says what to type instead if it cannot."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import text
from gpudeck.common.words import split
from gpudeck.engine.jobs.commands import INTERPRETER, LONGEST_ARGUMENT, which

_PLAIN_WORD = re.compile(r"[\w./+:@,-]+")


def users_shell(environment: Mapping[str, str]) -> str:
    """Return the user's `SHELL`, or /bin/sh if that cannot run commands."""
    shell = environment.get("SHELL", "")
    usable = os.path.isabs(shell) and os.access(shell, os.X_OK)
    return shell if usable and not shell.endswith(("nologin", "false")) else "/bin/sh"


def words_of(command: Sequence[object]) -> tuple[str, ...]:
    """Return a command's words as text, or raise if it has none."""
    try:
        words = tuple(text(os.fsdecode(w) if isinstance(w, bytes) else w) for w in command)
    except ValueError as error:
        raise UserError(f"In the command, {error}.", key="command") from None
    if not words:
        raise UserError("Give a command to run.", key="command")
    return words


def check_lengths(command: Sequence[str], variables: Sequence[str]) -> None:
    """Raise for a command that Linux would refuse to start."""
    total = 0
    for key, words in (("command", command), ("env", variables)):
        for word in words:
            total += (size := len(os.fsencode(word))) + 9  # with its end and its pointer
            if size > LONGEST_ARGUMENT:
                what = "A variable" if key == "env" else "An argument or a shell string"
                raise UserError(
                    f"{what} is {size:,} bytes long, and Linux allows {LONGEST_ARGUMENT:,}. "
                    "Put its text in a file.",
                    key=key,
                )
    if total > (most := os.sysconf("SC_ARG_MAX")):
        raise UserError(
            f"The command and its variables are {total:,} bytes long, and Linux allows {most:,}. "
            "Put some of it in a file.",
            key="command",
        )


def leading_words(command: Sequence[str], shell: bool) -> tuple[str, ...]:
    """Return the program and perhaps its script, as far as they are known without a shell."""
    if not shell:
        return tuple(command[:2])
    words = command[-1].split(None, 2)[:2]
    if not words or not _PLAIN_WORD.fullmatch(words[0]) or "()" in "".join(words):
        return ()
    script = (
        len(words) == 2 and _PLAIN_WORD.fullmatch(words[1]) and words[1].endswith((".py", ".sh"))
    )
    return tuple(words if script else words[:1])


def check_runnable(
    words: Sequence[str],
    shell: str | None,
    cwd: str,
    environment: Mapping[str, str],
    pending: Callable[[str], bool],
) -> None:
    """Raise if the program or its script is missing.

    `words` come from `leading_words`, and `pending` says what an earlier job may yet create.
    """
    if not words or pending(program := words[0]):
        return
    if which(program, cwd, environment) is None:
        if not (shell and "/" not in program and _shell_knows(shell, program, environment)):
            raise UserError(_not_found(program, cwd, environment), key="command")
    elif INTERPRETER.fullmatch(os.path.basename(program)) and len(words) > 1:
        script = words[1]
        if script.endswith((".py", ".sh")) and not (script.startswith("-") or pending(script)):
            path = os.path.join(cwd, script)
            on_path = program.endswith("sh") and which(script, cwd, environment)
            if not (os.path.exists(path) or on_path):
                raise UserError(f"There is no {script} in {cwd}.{_nearest(path)}", key="command")


def _shell_knows(shell: str, word: str, environment: Mapping[str, str]) -> bool:
    """Say whether a word is one of the shell's builtins, keywords or functions."""
    import subprocess

    quiet = subprocess.DEVNULL
    try:
        asked = [shell, "-c", f"type {word}"]
        return not subprocess.call(
            asked, stdin=quiet, stdout=quiet, stderr=quiet, env=environment, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return True


def _not_found(program: str, cwd: str, environment: Mapping[str, str]) -> str:
    path = os.path.join(cwd, program)
    if os.path.isfile(path):
        if os.access(path, os.X_OK):
            return f"'{program}' is not on the PATH. Write ./{program} for the one in this folder."
        runner = "python" if program.endswith(".py") else "bash"
        return f"'{program}' is not executable. Run it with {runner}, or `chmod +x` it."
    if re.match(r"\w+=", program):
        return f"There is no command '{program}'. Set a variable with --env, or add --shell."
    if " " in program:
        return f"There is no command '{program}'. To run that string in a shell, add --shell."
    if "/" in program:
        return f"There is no command '{program}' in {cwd}.{_nearest(path)}"
    folders = [f for f in environment.get("PATH", "").split(":") if os.access(f, os.R_OK | os.X_OK)]
    known = {name for folder in folders if os.path.isdir(folder) for name in os.listdir(folder)}
    hint = suggest(program, sorted(known)) or " Check its spelling, or name its --venv."
    return f"There is no command '{program}' on the PATH.{hint}"


def _nearest(path: str) -> str:
    folder, name = os.path.split(path)
    hint = suggest(name, os.listdir(folder)) if os.path.isdir(folder) else ""
    return hint if hint.endswith("?") else ""


def check_resume_args(arguments: str) -> None:
    """Raise if `resume_args` has an open quote, or a placeholder other than `${checkpoint}`."""
    split(arguments, key="resume_args")
    for name in re.findall(r"(?<!\$)\$\{([a-z_]+)\}", arguments):
        if name != "checkpoint":
            message = f"resume_args: only ${{checkpoint}} is filled in, not ${{{name}}}."
            raise UserError(message, key="resume_args")
