"""Builds the command of a backend, such as `gpudeck train`, from the backend's options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpudeck.backends.protocol.backend import options_class
from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.options import declared
from gpudeck.common.scalars import parse_scalar, resolve_scalars
from gpudeck.console.cli.arguments import HELP, Arguments, Command, Flag, flags_of
from gpudeck.console.cli.output import open_deck, print_json, print_table
from gpudeck.console.cli.queuing import JOB_FLAGS, QUEUE_FLAGS, expand_sweep, is_many, print_queued
from gpudeck.engine.model.draft import Draft

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_ALLOWED_WITH_NOW = ("output", "cwd", "env", "venv", "gpus", "gpu_ids", "name")
_FLAGS = (
    Flag("now", "Run in the foreground, with no queue"),
    Flag("dry_run", "Check the job and explain it"),
    *QUEUE_FLAGS,
)


def run(arguments: Arguments) -> int:
    try:
        return _run(open_deck(), arguments)
    except UserError as error:
        if error.key not in arguments.unknown or not str(error).startswith("Unknown"):
            raise
        from gpudeck.console.cli.suggestions import suggest_flag

        # The backend knows its own arguments, but not the flags of the command line.
        ours = [flag.spelling for flag in (*_FLAGS, *_own_flags(arguments.name), *JOB_FLAGS, HELP)]
        hint = "" if str(error).endswith("?") else suggest_flag(str(error.key), ours)
        raise UserError(f"{error}{hint}", key=error.key) from None


def _run(deck: Deck, arguments: Arguments) -> int:
    found = drafts(deck, arguments)
    if arguments.flags.get("dry_run"):
        return _explain(deck, found, arguments)
    if arguments.flags.get("now"):
        return _run_now(deck, found[0], arguments)
    return print_queued(deck, deck.queue(found), arguments, many=is_many(arguments))


def drafts(deck: Deck, arguments: Arguments) -> list[Draft]:
    """Return the job that the arguments ask for, or one for each point of a sweep."""
    kind = arguments.name
    own = declared(options_class(kind))
    given = arguments.pick(_own_flags(kind))
    positional = [name for name, option in own.items() if option.positional and name not in given]
    if len(arguments.words) > len(positional):
        extra = arguments.words[len(positional)]
        raise UserError(f"`gpudeck {kind}` does not take '{extra}'. See its --help.")
    given.update(zip(positional, arguments.words, strict=False))
    given.update(
        {
            key: resolve_scalars(passed_on_value(words), key)
            for key, words in arguments.unknown.items()
        }
    )
    options = arguments.pick(JOB_FLAGS)
    in_recipe = kind == "train" and "config" in given and not is_many(arguments)
    if not ("output" in options or kind == "eval" or in_recipe or arguments.flags.get("dry_run")):
        raise UserError(f"Say where the result goes: gpudeck {kind} --output DIR", key="output")
    return expand_sweep(deck, [Draft(None, options, kind, given)], arguments)


def passed_on_value(words: list[str]) -> Any:
    """Parse the words after an undeclared flag as a value or a list. No words mean true."""
    from gpudeck.backends.protocol.documents import parse

    def one(word: str) -> Any:
        bracketed = word.startswith(("{", "["))
        return parse(word, "the command line", as_written=True) if bracketed else parse_scalar(word)

    return [one(word) for word in words] if len(words) > 1 else one(words[0]) if words else True


def _explain(deck: Deck, found: list[Draft], arguments: Arguments) -> int:
    """Print each job's plan, for `--dry-run`."""
    if "search" in arguments.flags:
        raise UserError(
            "A trial has no plan until its values are chosen. Try one without --search."
        )
    facts = deck.explain(found)
    if arguments.flags.get("json"):
        print_json(facts if is_many(arguments) else facts[0])
    else:
        for plan in facts:
            rows = {key: value for key, value in plan.items() if key not in ("data", "eval_data")}
            print_table(("", ""), [((key, "bold"), _plan_text(key, v)) for key, v in rows.items()])
            if plan.get("data"):
                from gpudeck.backends.train.data_summary import summary_lines

                print("", *summary_lines(plan), sep="\n")
    return 0


def _plan_text(key: str, value: object) -> str:
    from gpudeck.common.units import format_size

    if isinstance(value, int) and key.endswith(("bytes", "size", "memory")) and value >= 1 << 16:
        return format_size(value)
    return value if isinstance(value, str) else strict_json.dumps(value)


def _run_now(deck: Deck, draft: Draft, arguments: Arguments) -> int:
    """Run the backend in the foreground, for `--now`."""
    for name in [*draft.options, *{"sweep", "search", "follow"} & set(arguments.flags)]:
        if name not in _ALLOWED_WITH_NOW:
            raise UserError(f"--{name.replace('_', '-')} is for a queued job. Leave out --now.")
    return deck.run_now(draft, print_json=bool(arguments.flags.get("json")))


def _own_flags(kind: str) -> list[Flag]:
    return [flag for flag in flags_of(options_class(kind)) if flag.name != "output"]


def backend_command(kind: str, summary: str, example: str) -> Command:
    """Make the command that queues this kind of backend job."""
    own = declared(options_class(kind)).values()
    words = " ".join(f"[{o.metavar or 'MODEL'}]" for o in own if o.positional)
    others = next((option.help for option in own if option.rest), None)
    return Command(
        run,
        summary,
        words,
        example,
        _FLAGS,
        {f"Options of {kind}": _own_flags(kind), "Job options": JOB_FLAGS},
        notes=f"It is queued as `run` would queue it.{f' Also: {others}.' if others else ''}",
        for_backend=True,
        passes_on=others is not None,
        drafts=drafts,
    )
