"""`gpudeck completion`: shell scripts that ask gpudeck itself what may come next."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.common.errors import UserError, suggest
from gpudeck.console.cli.arguments import Arguments, Command, Flag, parse
from gpudeck.console.cli.main import MODULES, load
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.venvs import conda_environments
from gpudeck.engine.model.state import STATES

# Where there are no candidates, each falls back on file names.
_SCRIPTS = {
    "bash": """\
_gpudeck() {
    local line=${COMP_LINE:0:COMP_POINT}
    mapfile -t COMPREPLY < <(gpudeck completion --next --line="$line" -- "$2" 2>/dev/null)
}
complete -o default -F _gpudeck gpudeck""",
    "zsh": """\
_gpudeck() {
    local -a found
    found=(${(f)"$(gpudeck completion --next -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" \\
        2>/dev/null)"})
    if (( $#found )); then
        compadd -a found
    else
        compset -P 1 '--*='
        _files
    fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _gpudeck gpudeck""",
    "fish": """\
function __gpudeck_next
    set -l word (commandline -ct | string unescape)
    set -g __gpudeck_found (gpudeck completion --next -- (commandline -opc)[2..] "$word" \\
        2>/dev/null)
    set -q __gpudeck_found[1]
end
complete -c gpudeck -n __gpudeck_next -f -a '$__gpudeck_found'""",
}


def completion(arguments: Arguments) -> int:
    if arguments.flags.get("next"):
        words = arguments.words or [""]
        line = arguments.flags.get("line")
        for word in _matches(words) if line is None else _for_bash(line, words[-1]):
            print(word)
        return 0
    shell = arguments.only_word("of bash, zsh, fish")
    if shell not in _SCRIPTS:
        raise UserError(f"There is no completion for '{shell}'.{suggest(shell, _SCRIPTS)}")
    print(_SCRIPTS[shell])
    return 0


def _for_bash(line: str, replaced: str) -> list[str]:
    """Bash neither unquotes nor quotes, and replaces only what follows a quote, `=` or `:`."""
    words, _ = _split(line)
    kept, quote = _split(line.removesuffix(replaced))
    endings = [word[len(kept[-1]) :] for word in _matches(words[1:] or [""])]
    if quote == "'":
        return [ending.replace("'", "'\\''") for ending in endings]
    if quote:  # no escape keeps history expansion from a `!` between double quotes
        return [re.sub(r'([\\"$`])', r"\\\1", e).replace("!", '"\\!"') for e in endings]
    return [re.sub(r"([^\w@%+=:,./-])", r"\\\1", ending) for ending in endings]


def _split(line: str) -> tuple[list[str], str]:
    """The words, with the one being typed last even if it is empty, and the quote left open.

    shlex takes neither an open quote nor an escaped `$` between double quotes.
    """
    words, quote, characters = [""], "", iter(line.lstrip())
    for char in characters:
        if char == "\\" and quote != "'":
            escaped = next(characters, "")
            words[-1] += char + escaped if quote and escaped not in '\\"$`' else escaped
        elif char in "'\"" and quote in ("", char):
            quote = "" if quote else char
        elif quote or not char.isspace():
            words[-1] += char
        elif words[-1]:
            words.append("")
    return words, quote


def _matches(words: Sequence[str]) -> list[str]:
    *before, current = words
    kept = ""
    if current.startswith("--") and "=" in current:
        flag = current.partition("=")[0]
        before, kept = [*before, flag], f"{flag}="
    if before[-1:] == ["--state"]:  # it takes a list
        kept = current[: current.rfind(",") + 1] or kept
    found = (kept + word for word in _candidates(before, current[len(kept) :]))
    return [word for word in dict.fromkeys(found) if word.startswith(current)]


def _candidates(before: Sequence[str], current: str) -> list[str]:
    if not before or before == ["help"]:
        return ["--help", "--version"] if current.startswith("-") else list(MODULES)
    if before[0] not in MODULES or "--" in before:
        return []
    command = load(before[0])
    with suppress(UserError):
        if parse(before[0], command, before[1:]).command:  # the rest is the job's own
            return []
    flags = {flag.spelling: flag for flag in command.all_flags()}
    if (flag := flags.get(before[-1].replace("_", "-"))) and flag.metavar:
        return _values(flag, current)
    if current.startswith("-"):
        return list(flags)
    return _jobs(current) if "JOB" in command.usage else _choices(command.usage)


def _values(flag: Flag, current: str) -> list[str]:
    if flag.name == "state":
        return list(STATES)
    if flag.name == "group":
        return [row.group for row in Deck().rows(recent=True) if row.group]
    if flag.name == "venv":
        return [*Deck().settings.venvs, *conda_environments(os.environ)]
    if flag.name == "target":
        return ["local", "slurm", *Deck().settings.targets]
    return _jobs(current) if flag.metavar == "JOB" else _choices(flag.metavar)


def _jobs(current: str) -> list[str]:
    """Ids would crowd the names, so they wait for their first digit."""
    rows = Deck().rows(recent=True)
    return [row.name for row in rows] + [row.ref for row in rows if current]


def _choices(metavar: str) -> list[str]:
    return metavar.split("|") if "|" in metavar and metavar.islower() else []


COMMANDS = {
    "completion": Command(
        completion,
        "Print the script that completes commands, flags and job names",
        "|".join(_SCRIPTS),
        'eval "$(gpudeck completion bash)"     # in ~/.bashrc; the same for zsh\n'
        "gpudeck completion fish | source      # in config.fish",
        (
            Flag("next", "Print what may follow the words after --; the scripts call this"),
            Flag("line", "With --next, for bash: the line up to the cursor", "TEXT"),
        ),
    ),
}
