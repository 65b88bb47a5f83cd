"""`gpudeck submit`: queue experiment files or batch scripts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, overload

from gpudeck.backends.protocol.documents import parse
from gpudeck.common.errors import UserError
from gpudeck.common.scalars import parse_scalar
from gpudeck.console.cli.arguments import Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json, print_table, say
from gpudeck.console.cli.queuing import JOB_FLAGS, QUEUE_FLAGS, expand_sweep, print_queued
from gpudeck.console.cli.search_flags import SEARCH_FLAGS
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Job, Preview


def run(arguments: Arguments) -> int:
    deck, dry_run = open_deck(), bool(arguments.flags.get("dry_run"))
    if drafts := _script_drafts(deck, arguments):
        if dry_run:
            _print_plan(deck.plan(drafts), bool(arguments.flags.get("json")))
            return 0
        return print_queued(deck, deck.queue(drafts), arguments, many=True)
    submitted = deck.submit_files(_paths(arguments), **_options(arguments), dry_run=dry_run)
    if dry_run:
        _print_plan(submitted.plan(), bool(arguments.flags.get("json")))
        return 0
    if any(step.reason != "new" for step in submitted.steps):
        say(submitted.summary())
    if not submitted.queued:
        if arguments.flags.get("json"):
            print_json([])
        return 0
    return print_queued(deck, submitted.refs, arguments, many=True)


@overload
def submit_typed(
    deck: Deck, arguments: Arguments, fields: Mapping[str, Any], *, dry_run: Literal[False]
) -> list[Job]: ...
@overload
def submit_typed(
    deck: Deck, arguments: Arguments, fields: Mapping[str, Any], *, dry_run: Literal[True]
) -> Preview: ...
def submit_typed(
    deck: Deck, arguments: Arguments, fields: Mapping[str, Any], *, dry_run: bool
) -> list[Job] | Preview:
    """Queue or preview a `gpudeck submit` that was typed in the console's form.

    The form's other `fields` are job options for a batch script.
    """
    if _script_drafts(deck, arguments):
        drafts = _script_drafts(deck, arguments._replace(flags={**arguments.flags, **fields}))
        return deck.preview_draft(*drafts) if dry_run else deck.jobs(deck.queue(drafts))
    warnings: list[str] = []
    warn = warnings.append if dry_run else None
    submitted = deck.submit_files(
        _paths(arguments), **_options(arguments), dry_run=dry_run, warn=warn
    )
    if not submitted.specs:
        raise UserError(submitted.summary())
    return submitted.preview(warnings) if dry_run else deck.jobs(submitted.refs)


def _script_drafts(deck: Deck, arguments: Arguments) -> list[Draft]:
    """Return the jobs of batch scripts, or none for other files. Refuse the other kind's flags."""
    drafts = deck.script_drafts(arguments.words, arguments.command, arguments.pick(JOB_FLAGS))
    unfit = ["only", "set", "save_dir"] if drafts else ["sweep", *(f.name for f in JOB_FLAGS)]
    if not drafts:
        unfit += [flag.name for flag in SEARCH_FLAGS if flag.name != "trials"]
    if name := next((name for name in unfit if name in arguments.flags), None):
        kind = "experiment files" if drafts else "batch scripts. In a file, use a key or --set"
        raise UserError(f"--{name.replace('_', '-')} is for {kind}.")
    return expand_sweep(deck, drafts, arguments) if drafts else []


def _paths(arguments: Arguments) -> list[str]:
    return [*arguments.words, *arguments.command]


def _options(arguments: Arguments) -> dict[str, Any]:
    flags = arguments.flags
    return {
        "force": flags.get("force", False),
        "only": flags.get("only"),
        "set": dict(flags.get("set", ())),
        "save_dir": flags.get("save_dir"),
        "trials": flags.get("trials"),
    }


def _assignment(written: str) -> tuple[str, Any]:
    key, equals, value = written.partition("=")
    if not (key and equals):
        raise ValueError(f"write '{written}' as NAME=VALUE")
    if value.startswith(("[", "{", '"', "'")):
        return key, parse(value, f"--set {key}", as_written=True)
    return key, parse_scalar(value) if value else ""


def _print_plan(plan: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    rows = []
    for entry in plan:
        style = "green" if entry["action"] in ("queue", "update") else "dim"
        after = entry["after"]
        rows.append(
            [
                entry["name"],
                (f"{entry['action']}: {entry['reason']}", style),
                "" if entry["gpus"] is None else str(entry["gpus"]),
                ", ".join(after[:2]) + (f" +{len(after) - 2}" if len(after) > 2 else ""),
                entry["command_line"] or "",
            ]
        )
    print_table(["NAME", "PLAN", "GPUS", "AFTER", "COMMAND"], rows)


COMMAND = Command(
    run,
    "Queue experiment files or batch scripts, and print the ids",
    "PATH… [-- ARGS…]",
    "gpudeck submit study.yaml\ngpudeck submit study.yaml --set lr=3e-5 --only 'sft*' --dry-run\n"
    "gpudeck submit job.sbatch --retries 2 -- --epochs 3",
    (
        Flag("dry_run", "Check the files, show what would run and why, and queue nothing"),
        Flag("force", "Queue ended jobs again, changed or not"),
        Flag("only", "Only these jobs, and what they still need", "GLOB", repeat=True),
        Flag(
            "set",
            "Replace a var, a sweep's values, or a key like sft.train.max_steps",
            "K=V",
            repeat=True,
            parse=_assignment,
        ),
        Flag(
            "save_dir",
            "Where ms-swift experiments keep their <name>.json records",
            "DIR",
            completer="folder",
        ),
        *QUEUE_FLAGS,
    ),
    {"Job options, for a batch script": JOB_FLAGS},
    notes="A path is an experiment file, an ms-swift experiment file, a mergekit config, a "
    "folder of them, or a wandb sweep. "
    "Submitting again queues only what is new, changed, failed or missing its "
    "output, and what depends on those. A batch script is queued each time, as sbatch would queue "
    "it, with an id for each array task.",
    takes_arguments=True,
    completer="path",
)
