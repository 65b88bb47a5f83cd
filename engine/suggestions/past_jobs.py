"""Finds what the deck's jobs have to offer: their models, commands, names and groups."""

from __future__ import annotations

import os
from collections.abc import Iterator

from gpudeck.backends.sources.checkpoints import is_weights_file
from gpudeck.engine.jobs.commands import command_line
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.masking import secrets_of
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.suggestion import MOST, Suggestion
from gpudeck.engine.readers.files.checkpoints import is_saved_over
from gpudeck.engine.store.queries import UNFINISHED
from gpudeck.engine.store.store import Store

_MOST_COMMANDS = 1000
_COMMAND = "json_extract(record, '$.spec.command', '$.spec.backend')"


def newest(where: str, most: int = MOST, distinct: str = "id") -> str:
    """Return SQL for the newest jobs that match, with one for each value of `distinct`."""
    chosen = f"SELECT max(id) FROM jobs WHERE {where} GROUP BY {distinct}"
    order = "id" if distinct == "id" else "1"  # the first needs no sorting
    return f"id IN ({chosen} ORDER BY {order} DESC LIMIT {most})"


def model_makers(store: Store, name: str) -> list[Record]:
    """List the newest jobs that may have saved a model, and older ones whose name holds a text."""
    ran = "attempt > 0 AND kind != 'eval'"
    parts = (ran, f"{ran} AND kind != 'run'", f"{ran} AND instr(lower(name), lower(?))")
    where = " OR ".join(map(newest, parts))
    return store.read(lambda reader: reader.records(where, _storable(name)))[::-1]


def models_of(store: Store, record: Record) -> Iterator[Suggestion]:
    """Yield a job's output and its best checkpoint, where they hold weights."""
    label = _label(record)
    if (output := record.spec.options.output) and _holds_weights(output):
        yield Suggestion(output, label)
    if not (status := AttemptFolder.latest(store.deck, record).status()):
        return
    summary, best = status.summary, status.summary.best
    if best and best.checkpoint and not is_saved_over(summary):
        path, about = best.checkpoint, f"best {best.metric or 'score'} {best.value:.4g}"
    else:
        path, about = summary.checkpoint or "", "latest checkpoint"
    if path and _holds_weights(path):
        yield Suggestion(path, f"{label}, {about}")


def models_to_come(store: Store) -> list[Suggestion]:
    """List the best checkpoints of unfinished training jobs. A job that names one waits for it."""
    rows = store.read(lambda reader: reader.rows(newest(f"{UNFINISHED} AND kind = 'train'", 10)))
    return [
        Suggestion(f"${{{row.id}.best}}", f"#{row.id} {row.name}, once it is done")
        for row in reversed(rows)
    ]


def commands(store: Store) -> list[Suggestion]:
    """List the commands that were queued, the newest first, with one point of each sweep.

    One that holds a secret is left out, since it could be neither shown whole nor run masked.
    """
    distinct = f"coalesce(sweep || submitted_at, {_COMMAND})"
    where = newest("submitter IS NOT NULL", _MOST_COMMANDS, distinct)
    found = []
    for record in reversed(store.read(lambda reader: reader.records(where))):
        spec = record.spec
        if spec.script or spec.terminal or spec.undrawn:  # a form could not queue it again
            continue
        typed = spec.command, spec.backend, command_line(spec)
        if secrets_of(store.deck, spec).mask(typed) == typed:
            found.append(Suggestion(typed[-1], _label(record)))
    return found


def jobs(store: Store, typed: str) -> list[Suggestion]:
    """List the jobs whose id or name fits, the unfinished first, by id since names may repeat."""
    fits = "(instr(id, ?1) = 1 OR instr(lower(name), lower(?1)) OR instr(lower(sweep), lower(?1)))"
    where = f"{newest(f'{UNFINISHED} AND {fits}')} OR {newest(fits)}"
    rows = store.read(lambda reader: reader.rows(where, _storable(typed)))
    rows.sort(key=lambda row: (row.ref != typed, row.ended_at is not None, -row.id))
    found = []
    for row in rows:
        if row.sweep and not typed.isdecimal():
            found.append(Suggestion(row.sweep, "every point of the sweep"))
        found.append(Suggestion(row.ref, f"{row.name}, {row.state}"))
    return found


def groups(store: Store) -> list[Suggestion]:
    """List the groups, the last used first."""
    where = newest("grp IS NOT NULL", -1, "grp")
    rows = store.read(lambda reader: reader.select("CAST(grp AS TEXT)", where))
    return [Suggestion(group) for (group,) in reversed(rows)]


def tags(store: Store) -> list[Suggestion]:
    """List the tags that any job has."""
    by_job = store.read(lambda reader: reader.tags())
    return [Suggestion(tag) for tag in sorted({tag for tags in by_job.values() for tag in tags})]


def _label(record: Record) -> str:
    return f"#{record.id} {record.spec.options.name}"


def _holds_weights(folder: str) -> bool:
    try:
        with os.scandir(folder) as listing:
            return any(is_weights_file(entry.name) for entry in listing)
    except OSError:
        return False


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
