"""`gpudeck completion`: print a shell's completion script, and answer that script's questions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.common.errors import UserError, suggest
from gpudeck.console.cli.arguments import Arguments, Command, Flag, parse
from gpudeck.console.cli.candidates import candidates
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.engine.deck import Deck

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
    """Return the matches for a line, quoted and cut as bash needs them.

    Bash neither unquotes nor quotes, and replaces only what follows a quote, `=` or `:`.
    """
    words, _ = _split(line)
    kept, quote = _split(line.removesuffix(replaced))
    endings = [word[len(kept[-1]) :] for word in _matches(words[1:] or [""])]
    if quote == "'":
        return [ending.replace("'", "'\\''") for ending in endings]
    if quote:  # no escape keeps history expansion from a `!` between double quotes
        return [re.sub(r'([\\"$`])', r"\\\1", e).replace("!", '"\\!"') for e in endings]
    return [re.sub(r"([^\w@%+=:,./-])", r"\\\1", ending) for ending in endings]


def _split(line: str) -> tuple[list[str], str]:
    """Split a line into words, and also return the quote that is left open.

    The word being typed comes last, even if it is empty. shlex takes neither an open quote nor an
    escaped `$` between double quotes.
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
    """Return what the last word, which is being typed, may become."""
    *before, current = words
    kept = ""
    if current.startswith("--") and "=" in current:
        spelling = current.partition("=")[0]
        before, kept = [*before, spelling], f"{spelling}="
    flag = _flag_awaiting_value(before)
    if flag and flag.metavar.endswith(",…"):  # it takes a list
        kept = current[: current.rfind(",") + 1] or kept
    found = (kept + word for word in _next_words(before, current[len(kept) :], flag))
    return [word for word in dict.fromkeys(found) if word.startswith(current)]


def _flag_awaiting_value(before: Sequence[str]) -> Flag | None:
    if not before or before[0] not in COMMAND_NAMES:
        return None
    flags = {flag.spelling: flag for flag in load(before[0]).all_flags() if flag.metavar}
    return flags.get(before[-1].replace("_", "-"))


def _next_words(before: Sequence[str], current: str, flag: Flag | None) -> list[str]:
    if not before or before == ["help"]:
        return ["--help", "--version"] if current.startswith("-") else list(COMMAND_NAMES)
    if before[0] not in COMMAND_NAMES or "--" in before:
        return []
    command = load(before[0])
    with suppress(UserError):
        if parse(before[0], command, before[1:]).command:  # the rest is the job's own
            return []
    if flag:
        return candidates(flag.completer, current, Deck)
    if current.startswith("-"):
        return [flag.spelling for flag in command.all_flags()]
    return candidates(command.completer, current, Deck)


COMMAND = Command(
    completion,
    "Print the script that completes commands, flags and job names",
    "|".join(_SCRIPTS),
    'eval "$(gpudeck completion bash)"     # in ~/.bashrc; the same for zsh\n'
    "gpudeck completion fish | source      # in config.fish",
    (
        Flag("next", "Print what may follow the words after --; the scripts call this"),
        Flag("line", "With --next, for bash: the line up to the cursor", "TEXT"),
    ),
    completer=tuple(_SCRIPTS),
)
