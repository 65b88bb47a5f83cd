"""`gpudeck submit`: queue experiment files."""

from __future__ import annotations

from collections import Counter
from typing import Any

from gpudeck.common.documents import parse
from gpudeck.common.errors import UserError
from gpudeck.common.scalars import scalar
from gpudeck.common.secrets import Secrets, masked_variables
from gpudeck.console.cli.arguments import Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json, print_table, say
from gpudeck.console.cli.queuing import QUEUE_FLAGS, print_queued
from gpudeck.engine.deck import Deck
from gpudeck.engine.experiments.submitting import Submitted, submit
from gpudeck.engine.jobs.commands import argv, command_line
from gpudeck.engine.jobs.masking import secrets_in
from gpudeck.engine.model.job import Job, Preview
from gpudeck.engine.submission.intake import Intake

# What the summary calls a reason, by the reason's first word.
_SHORT_REASONS = {"follows": "downstream", "output": "missing their output"}


def run(arguments: Arguments) -> int:
    deck, dry_run = open_deck(), bool(arguments.flags.get("dry_run"))
    intake = deck.intake()
    submitted = _submit(intake, arguments, dry_run)
    if dry_run:
        _print_plan(_plan(intake, submitted), bool(arguments.flags.get("json")))
        return 0
    if any(step.reason != "new" for step in submitted.steps):
        say(_summary(submitted))
    if not submitted.queued:
        if arguments.flags.get("json"):
            print_json([])
        return 0
    return print_queued(deck, submitted.queued, arguments, many=True)


def submit_typed(deck: Deck, arguments: Arguments, *, dry_run: bool) -> list[Job] | Preview:
    """Queue or preview a `gpudeck submit` that was typed in the console's form."""
    warnings: list[str] = []
    intake = deck.intake(warn=warnings.append if dry_run else None)
    submitted = _submit(intake, arguments, dry_run)
    if not submitted.specs:
        raise UserError(_summary(submitted))
    if not dry_run:
        return deck.jobs(submitted.queued)
    options = max((spec.options for spec in submitted.specs.values()), key=lambda o: o.gpus or 0)
    environment = masked_variables(intake.environment(options))
    notes = _summary(submitted), *warnings
    return Preview(options.cwd or "", options.gpus or 0, environment, notes)


def _submit(intake: Intake, arguments: Arguments, dry_run: bool) -> Submitted:
    flags = arguments.flags
    return submit(
        intake,
        arguments.words,
        force=flags.get("force", False),
        only=flags.get("only"),
        values=dict(flags.get("set", ())),
        save_dir=flags.get("save_dir"),
        dry_run=dry_run,
    )


def _assignment(written: str) -> tuple[str, Any]:
    key, equals, value = written.partition("=")
    if not (key and equals):
        raise ValueError(f"write '{written}' as NAME=VALUE")
    if value.startswith(("[", "{", '"', "'")):
        return key, parse(value, f"--set {key}", as_written=True)
    return key, scalar(value) if value else ""


def _summary(submitted: Submitted) -> str:
    """Count the jobs that will and will not run, by reason."""

    def counted(kept: bool) -> str:
        steps = [step for step in submitted.steps if step.renews != kept]
        reasons = Counter(_SHORT_REASONS.get(step.reason.split()[0], step.reason) for step in steps)
        return ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())

    if not counted(kept=False):
        return f"Nothing to queue: {counted(kept=True)}. --force runs ended jobs again."
    left = f" Not queued again: {counted(kept=True)}." if counted(kept=True) else ""
    return f"To run: {counted(kept=False)}.{left}"


def _plan(intake: Intake, submitted: Submitted) -> list[dict[str, Any]]:
    """Describe what would be done with each job, with secrets masked."""
    names = {step.job.key: step.job.name for step in submitted.steps}
    plan = []
    for job, action, reason, earlier, _ in submitted.steps:
        spec = submitted.specs.get(job.key) or (earlier and earlier.spec)
        entry = {
            "name": job.name,
            "group": job.draft.options["group"],
            "kind": job.draft.kind,
            "action": action,
            "reason": reason,
            "id": earlier.id if earlier and action != "queue" else None,
            "after": [names[key] for key in dict.fromkeys(job.parents)],
            "gpus": spec and spec.options.gpus,
            "output": job.output,
            "command": spec and argv(spec),
            "command_line": spec and command_line(spec),
            "params": spec and spec.params,
        }
        environment = intake.submitter.environment
        plan.append((secrets_in(spec, environment) if spec else Secrets(environment)).mask(entry))
    return plan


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
    "Queue experiment files and print the ids",
    "PATH…",
    "gpudeck submit study.yaml\ngpudeck submit study.yaml --set lr=3e-5 --only 'sft*' --dry-run",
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
        *(flag for flag in QUEUE_FLAGS if flag.name != "sweep"),
    ),
    notes="A path is an experiment file, an ms-swift experiment file, a mergekit config, or a "
    "folder of them. Submitting again queues only what is new, changed, failed or missing its "
    "output, and what depends on those.",
    completer="path",
)
