"""`gpudeck ls`: list jobs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from gpudeck.common.units import format_duration, plural
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import (
    STATE_STYLES,
    Cell,
    number,
    open_deck,
    print_json_list,
    print_table,
    progress_text,
    say,
)
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.arrays import folded
from gpudeck.engine.model.job import JobRow, stale_words
from gpudeck.engine.model.warning import warning_words


def ls(arguments: Arguments) -> int:
    deck, as_json = open_deck(), arguments.flags.get("json")
    deck.catch_up()
    # Scripts get every job, as a list that is cut short would mislead them.
    since = arguments.flags.get("since")
    recent = not (arguments.flags.get("all") or as_json or since)
    wanted = {**arguments.pick(FILTERS), "recent": recent, "other_hosts": True, "since": since}
    if as_json:
        print_json_list(job.to_json() for job in deck.iter_jobs(*arguments.words, **wanted))
    elif rows := deck.rows(*arguments.words, **wanted):
        header = (
            "ID",
            "NAME",
            "GROUP",
            "TAGS",
            "STATE",
            "GPU",
            "UTIL",
            "TIME",
            "PROGRESS",
            "LOSS",
            "NOTE",
        )
        print_table(header, [_cells(row) for row in (rows if arguments.words else folded(rows))])
        if recent and not (arguments.words or arguments.pick(FILTERS)):
            _mention_earlier_failures(deck, rows)
    elif arguments.words or since or arguments.pick(FILTERS):
        say("No job matches.")
    else:
        say("No jobs yet. Queue one with `gpudeck run -- COMMAND`, or try `gpudeck demo`.")
    for problem in filter(None, (deck.problem(), *deck.stale_sources())):
        say(problem)
    return 0


def _mention_earlier_failures(deck: Deck, rows: Sequence[JobRow]) -> None:
    if earlier := set(deck.failures()) - {row.id for row in rows if not row.host}:
        say(f"Not shown: {plural(len(earlier), 'earlier failure')}. `gpudeck ls --all` has them.")


def _note(row: JobRow) -> Cell:
    mark = warning_words(row.warnings) or stale_words(row.stale)
    own = row.note and f'"{" ".join(row.note.split())}"'
    text = "; ".join(filter(None, (mark, row.reason, own)))
    return text, "yellow" if mark else None


def _cells(row: JobRow) -> list[Cell]:
    elapsed = row.started_at and format_duration((row.ended_at or time.time()) - row.started_at)
    return [
        row.ref,
        row.name,
        row.group or "",
        ",".join(row.tags),
        (row.state, STATE_STYLES.get(row.state)),
        ",".join(map(str, row.gpus)),
        "" if row.utilization is None else f"{row.utilization}%",
        elapsed or "",
        progress_text(row.progress, running=row.state == "running"),
        number(row.loss),
        _note(row),
    ]


COMMAND = Command(
    ls,
    "List unfinished jobs, failures, and the last 50 to end",
    "[JOB…]",
    "gpudeck ls --state failed 'sft-*'",
    (
        Flag("all", "List every job", short="a"),
        Flag("since", "List all that ended in this time, by Slurm's accounts too", "DURATION"),
        *FILTERS,
        JSON,
    ),
    notes="JOB is an id, a range like 3-7, a name, a glob, or HOST:ID. JSON holds every match.",
    completer="job",
)
