"""`gpudeck trim`: delete all but the best and newest checkpoints of runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, redirect_stdout, suppress

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_selection import chosen_jobs
from gpudeck.console.cli.output import Cell, open_deck, print_json_list, print_table, say
from gpudeck.engine.model.disk import Trim, amount, going


def trim(arguments: Arguments) -> int:
    deck, flags = open_deck(), arguments.flags
    deck.catch_up()
    plan = deck.plan_trim(chosen_jobs(deck, arguments))
    with redirect_stdout(sys.stderr) if flags.get("json") else nullcontext():
        if rows := list(_rows(plan)):
            print_table(("JOB", "DISK", "CHECKPOINT", "WHAT"), rows)
        sys.stdout.flush()
    for each in plan:
        if each.reason:
            say(f"#{each.ref} {each.name} is left alone: {each.reason}.")
    done, code = plan, 0
    if not going(plan)[0]:
        say("There is nothing to delete." if plan else "No job matches.")
    elif flags.get("dry_run"):
        say(f"Would delete {amount(plan)}.")
    elif flags.get("yes") or _agrees(f"Delete {amount(plan)}?"):
        done = deck.trim(plan)
        say(f"Deleted {amount(done)}.")
        code = int(going(done) != going(plan))
    else:
        say("Nothing was deleted.")
        return 1
    if flags.get("json"):
        print_json_list(each.to_json() for each in done)
    return code


def _rows(plan: Sequence[Trim]) -> Iterator[list[Cell]]:
    for run in plan:
        for each in run.checkpoints:
            verdict = (f"keep: {each.kept}", "green") if each.kept else ("delete", "red")
            yield [run.ref, format_size(each.bytes), _short(each.path), verdict]


def _short(path: str) -> str:
    with suppress(OSError):
        return path.removeprefix(f"{os.getcwd()}/")
    return path


def _agrees(question: str) -> bool:
    if not sys.stdin.isatty():
        raise UserError("Nothing was deleted, as there is no terminal to ask on. Give --yes.")
    print(f"{question} This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


COMMAND = Command(
    trim,
    "Delete all but the best and newest checkpoints of runs",
    "JOB…",
    "gpudeck trim --group tldr",
    (Flag("dry_run", "Only list"), Flag("yes", "Do not ask", short="y"), *FILTERS, JSON),
    notes="It lists first, and asks. A checkpoint stays unless the run surely saved it itself, and "
    "no unfinished job may use it.",
    completer="job",
)
