"""Reads a command's arguments from its table of flags, which also gives help and completion.

argparse cannot pass unknown `--key value` pairs on, or take `--sbatch --exclusive`, and it
would add a fifth to the time of `gpudeck run`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudeck.common import options
from gpudeck.common.errors import UserError
from gpudeck.engine.model.state import STATES

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck
    from gpudeck.engine.model.draft import Draft

_VALUE_MAY_BE_A_FLAG = ("sbatch", "resume_args")
_BOOLEANS = ("true", "false")


class Flag(NamedTuple):
    """Describes one `--flag` of a command."""

    name: str  # with `_`, as in files
    help: str
    metavar: str = ""  # empty for a switch
    repeat: bool = False
    short: str = ""
    aliases: tuple[str, ...] = ()
    parse: options.Parser | None = None
    completer: options.Completer = ()

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")


class Arguments(NamedTuple):
    """Holds what was typed after a command's name."""

    name: str
    flags: dict[str, Any]  # those that were given
    words: list[str]
    command: list[str]  # what follows `--`
    unknown: dict[str, list[str]]  # for a command that passes flags on: the words after each

    def pick(self, flags: Iterable[Flag]) -> dict[str, Any]:
        """Return the values of those of these flags that were given."""
        return {flag.name: self.flags[flag.name] for flag in flags if flag.name in self.flags}

    def only_word(self, what: str) -> str:
        """Return the one word that the command takes. `what` names it in the error."""
        if len(self.words) != 1:
            raise UserError(f"Give one {what}. See `gpudeck {self.name} --help`.")
        return self.words[0]


class Command(NamedTuple):
    """Describes one command: what runs it, what it takes, and its help."""

    run: Callable[[Arguments], int]
    summary: str
    usage: str  # what follows the command's name; "" if it takes no words
    example: str
    flags: Sequence[Flag] = ()
    more_flags: Mapping[str, Sequence[Flag]] = {}  # by heading
    notes: str = ""
    completer: options.Completer = ()  # for the words that follow no flag
    takes_command: bool = False  # its first plain word begins a command, as `--` would
    takes_arguments: bool = False  # after its words, `--` begins arguments to hand on
    for_backend: bool = False  # a switch may be followed by true or false
    passes_on: bool = False  # it takes flags that it does not declare
    drafts: Callable[["Deck", Arguments], list["Draft"]] | None = (
        None  # the jobs that it would queue
    )

    def all_flags(self) -> list[Flag]:
        return [*self.flags, *(flag for more in self.more_flags.values() for flag in more), HELP]


HELP = Flag("help", "Show this help", short="h")
JSON = Flag("json", "Print JSON")
FILTERS = (
    Flag("group", "Only jobs of this group; a glob works too", "NAME", completer="group"),
    Flag("state", "Only jobs in these states", "STATE,…", repeat=True, completer=STATES),
    Flag("tag", "Only jobs with this tag", "TAG", repeat=True, completer="tag"),
    Flag("where", "Only jobs whose parameter or metric passes: 'lr<1e-4'", "TEST", repeat=True),
)


def flags_of(cls: Any) -> list[Flag]:
    """Make a flag for each option of a class. Values stay text, for the options' own parsers."""
    return [
        Flag(
            name,
            option.help,
            _metavar(option),
            option.repeat,
            aliases=option.aliases,
            completer=option.completer,
        )
        for name, option in options.declared(cls).items()
        if not option.rest
    ]


def _metavar(option: options.Option) -> str:
    if option.parse is options.flag:
        return ""
    choices = option.completer if isinstance(option.completer, tuple) else ()
    return option.metavar or "|".join(choices) or "VALUE"


def parse(name: str, command: Command, argv: Sequence[str]) -> Arguments:
    """Sort what follows a command's name into flags, words and a job's command."""
    known = {key: flag for flag in command.all_flags() for key in (flag.name, *flag.aliases)}
    short = {flag.short: flag for flag in known.values() if flag.short}
    found = Arguments(name, {}, [], [], {})
    rest = list(reversed(argv))
    while rest:
        word = rest.pop()
        if word == "--" or (command.takes_command and not _is_flag(word)):
            apart = command.takes_command or (command.takes_arguments and found.words)
            target = found.command if apart else found.words
            target += reversed(rest) if word == "--" else [word, *reversed(rest)]
            break
        if not _is_flag(word):
            found.words.append(word)
            continue
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            key, attached = key.replace("-", "_"), value if equals else None
            flag = known.get(key)
        else:
            key, attached, flag = word[1:], word[2:] or None, short.get(word[1])
            if flag and attached and not flag.metavar:  # as in -help
                flag = None
        negated = known.get(key[3:]) if flag is None and key.startswith("no_") else None
        if negated and not negated.metavar:
            found.flags[negated.name] = False
        elif flag is not None:
            following = rest[-1].partition("=")[0] if rest and attached is None else ""
            ours = following.startswith("--") and following[2:].replace("-", "_") in known
            if flag.metavar and ours and flag.name not in _VALUE_MAY_BE_A_FLAG:
                raise UserError(f"{flag.spelling} needs a value: {flag.spelling} {flag.metavar}.")
            _store_value(flag, attached, rest, found.flags, truth_may_follow=command.for_backend)
            # As in commands written for the Trainer: --lora_target_modules q_proj v_proj
            while flag.repeat and not command.usage and rest and not _is_flag(rest[-1]):
                _store_value(flag, None, rest, found.flags, truth_may_follow=False)
        elif command.passes_on and word.startswith("--"):
            values = found.unknown[key] = [] if attached is None else [attached]
            while attached is None and rest and not _is_flag(rest[-1]):
                values.append(rest.pop())
        else:
            raise _unknown(name, command, word.partition("=")[0])
    if found.words and not command.usage and "help" not in found.flags:
        example = command.example.partition("\n")[0]
        raise UserError(f"`gpudeck {name}` does not take '{found.words[0]}'. Example: {example}")
    return found


def _store_value(
    flag: Flag,
    attached: str | None,
    rest: list[str],
    flags: dict[str, Any],
    *,
    truth_may_follow: bool,
) -> None:
    """Store a flag's value in `flags`. If none is attached, take it from `rest`."""
    value: Any = attached
    if not flag.metavar:
        if value is None and truth_may_follow and rest and rest[-1].lower() in _BOOLEANS:
            value = rest.pop()  # as in commands written for the Trainer: --push_to_hub True
        value = "true" if value is None else value
    elif value is None:
        if not rest or rest[-1] == "--":
            raise UserError(f"{flag.spelling} needs a value: {flag.spelling} {flag.metavar}.")
        value = rest.pop()
    try:
        convert = flag.parse if flag.metavar else options.flag
        is_swept = not flag.metavar and "${" in value
        value = convert(value) if convert and not is_swept else value
    except ValueError as error:
        raise UserError(f"{flag.spelling}: {error}.") from None
    flags[flag.name] = [*flags.get(flag.name, ()), value] if flag.repeat else value


def _is_flag(word: str) -> bool:
    return len(word) > 1 and word[0] == "-" and word[1] not in "0123456789."


def _unknown(name: str, command: Command, word: str) -> UserError:
    from gpudeck.console.cli.suggestions import suggest_flag

    hint = suggest_flag(word, [flag.spelling for flag in command.all_flags()])
    hint = hint or f" See `gpudeck {name} --help`."
    return UserError(f"`gpudeck {name}` has no option {word}.{hint}")
