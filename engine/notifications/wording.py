"""Puts notices in words, with the cause or the result, and with the jobs' secrets masked."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.jobs.masking import secrets_of
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.model.digest import counts_text
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.model.warning import warning_words
from gpudeck.engine.notifications.leader import best_text, leader_lines, params_text, seed_parameter
from gpudeck.engine.notifications.ledger import Notice
from gpudeck.engine.notifications.rules import with_silence
from gpudeck.engine.store.queries import NOT_REPLACED, in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

MOST_NAMED = 5  # jobs, figures or causes in one list
MOST_APART = 3  # more messages than this at once are sent as one
LONGEST_LINE = 400
LEVELS = ("info", "success", "warning", "failure")  # Apprise's, the gravest last
_WRONG = ("failed", "lost", "diverged")


class Message(NamedTuple):
    """What one notification says, as plain text."""

    title: str
    lines: Sequence[str]
    level: str = "info"

    @property
    def body(self) -> str:
        return "\n".join(self.lines)


def message_for(store: Store, notice: Notice) -> Message | None:
    """Word a notice, or return None if the user has dealt with its jobs in the meantime."""
    records = store.read(lambda reader: reader.records(in_ids(notice.jobs)))
    # A job of `gpudeck shell` has the user in front of it.
    if not (records := [record for record in records if not record.spec.terminal]):
        return None
    if (message := _WORDINGS[notice.about](store, records)) is None:
        return None
    mask = secrets_of(store.deck, records[0].spec).mask
    title, *lines = (
        _fit(mask(line)) for line in (f"{store.deck.host}: {message.title}", *message.lines) if line
    )
    return Message(title, lines or [title], message.level)


def bundled(messages: Sequence[Message], host: str) -> Sequence[Message]:
    """Return the messages, or one in their place if there are many."""
    if len(messages) <= MOST_APART:
        return messages
    first = sorted(messages, key=lambda message: -LEVELS.index(message.level))[: 2 * MOST_NAMED]
    lines = [
        _fit(f"{each.title.removeprefix(f'{host}: ')}. {each.lines[0]}", 170) for each in first
    ]
    if more := len(messages) - len(first):
        lines.append(f"And {more:,} more. See: gpudeck digest")
    return [Message(f"{host}: {len(messages):,} notifications", lines, first[0].level)]


def _started(store: Store, records: Sequence[Record]) -> Message:
    job = _view(store, records[0])
    others = len(_queued_with(store, records)) - 1
    rest = f"The first of {others + 1:,} in {_batch_name(records)}." if others > 0 else ""
    return Message(f"{_name(job)} started", [rest, params_text(job.params) or job.command_line])


def _ended(store: Store, records: Sequence[Record]) -> Message | None:
    job = _view(store, records[0])
    if not job.ended:
        return None
    outcome, lines = outcome_of(job.state, job.reason), []
    title = f"{_name(job)} {'was lost' if outcome == 'lost' else outcome}"
    if outcome in _WRONG:
        found = job.diagnosis
        if outcome == "failed":
            title += f": {_cause(job)}"
        lines += [(found and found.evidence) or job.reason or "", found.advice if found else ""]
    else:
        lines += [
            f"Best {best_text(job.best)}" if job.best else "",
            _figures(job),
            job.reason or "",
        ]
    if job.started_at and job.ended_at:
        step = job.progress and job.progress.step
        took = format_duration(max(0, job.ended_at - job.started_at))
        lines.append(f"It ran for {took}" + (f", to step {step:,}." if step else "."))
    if others := sum(record.ended_at is None for record in _queued_with(store, records)):
        lines.append(
            f"{_batch_name(records)} has {plural(others, 'job')} unfinished. "
            "More failures of this kind are not told one by one."
        )
    lines.append(f"See: gpudeck show {job.ref}")
    return Message(title, lines, "failure" if outcome in _WRONG else "success")


def _batch_ended(store: Store, records: Sequence[Record]) -> Message | None:
    members = _queued_with(store, records)
    if not members:
        return None
    counts = Counter[str](outcome_of(record.state, record.reason) for record in members)
    wrong = [r for r in members if outcome_of(r.state, r.reason) in _WRONG]
    group = records[0].spec.options.group
    if group is None:
        ids, rivals = [record.id for record in members], members
        is_a_range = ids[-1] - ids[0] + 1 == len(ids)
        chosen = f"{ids[0]}-{ids[-1]}" if is_a_range else " ".join(map(str, ids))
    else:  # its earlier runs count too
        rivals = store.read(lambda reader: reader.records(f"grp = ? AND {NOT_REPLACED}", group))
        chosen = f"--group {shlex.quote(group)}"
    if over := seed_parameter(rivals):
        chosen += f" --over {shlex.quote(over)}"
    lines = [
        *leader_lines(store.deck, rivals),
        *_failures(store, wrong),
        f"See: gpudeck report {chosen}",
    ]
    level = "success" if not wrong else "warning" if counts["done"] else "failure"
    return Message(f"{_batch_name(records)} ended: {counts_text(counts)}", lines, level)


def _held(store: Store, records: Sequence[Record]) -> Message | None:
    members = _queued_with(store, records)
    if not (held := sum(record.state == "held" for record in members)):
        return None
    failed = [record for record in members if record.state == "failed"]
    lines = [_view(store, records[0]).reason or "", *_failures(store, failed)]
    return Message(
        f"{_batch_name(records)} is held: {plural(held, 'job')} waiting", lines, "failure"
    )


def _warned(store: Store, records: Sequence[Record]) -> Message | None:
    jobs = [_view(store, record) for record in records]
    jobs = [job._replace(warnings=tuple(with_silence(job.warnings, job.reason))) for job in jobs]
    if not (jobs := [job for job in jobs if job.warnings]):
        return None
    who = _name(jobs[0]) if len(jobs) == 1 else f"{len(jobs):,} jobs of {_batch_name(records)}"
    lines = [f"#{job.ref}: {warning.text}" for job in jobs for warning in job.warnings]
    words = warning_words(warning for job in jobs for warning in job.warnings)
    lines = [*lines[:MOST_NAMED], f"See: gpudeck show {jobs[0].ref}"]
    return Message(f"{who}: {words}", lines, "warning")


_WORDINGS = {
    "started": _started,
    "ended": _ended,
    "batch_ended": _batch_ended,
    "held": _held,
    "hung": _warned,
    "warning": _warned,
}


def _failures(store: Store, records: Sequence[Record]) -> Iterator[str]:
    """Yield a line for each cause, the commonest first."""
    by_cause: dict[str, list[Job]] = {}
    for job in (_view(store, record) for record in records):
        by_cause.setdefault(_cause(job), []).append(job)
    for cause, jobs in sorted(by_cause.items(), key=lambda pair: -len(pair[1]))[:MOST_NAMED]:
        refs = " ".join(f"#{job.ref}" for job in jobs[:MOST_NAMED])
        more = f" and {len(jobs) - MOST_NAMED:,} more" if jobs[MOST_NAMED:] else ""
        evidence = jobs[0].diagnosis and jobs[0].diagnosis.evidence
        yield f"{refs}{more}: {cause}" + (f". {evidence}" if evidence else "")


def _queued_with(store: Store, records: Sequence[Record]) -> list[Record]:
    """List the jobs of the same batch that were queued together with any of these."""
    where = (
        f"grp IS ? AND submitted_at IN (SELECT submitted_at FROM jobs WHERE "
        f"{in_ids(record.id for record in records)}) AND {NOT_REPLACED}"
    )
    return store.read(lambda reader: reader.records(where, records[0].spec.options.group))


def _view(store: Store, record: Record) -> Job:
    return job_view(FoundJob(store.deck, record))


def _name(job: Job) -> str:
    return f"#{job.ref} {job.name}"


def _batch_name(records: Sequence[Record]) -> str:
    spec = records[0].spec
    return spec.options.group or spec.sweep or f"the batch of #{records[0].id}"


def _cause(job: Job) -> str:
    if job.diagnosis:
        return job.diagnosis.words
    return job.reason or job.state


def _figures(job: Job) -> str:
    figures = [f"{name} {value:.5g}" for name, value in list(job.metrics.items())[:MOST_NAMED]]
    return f"Last: {', '.join(figures)}" if figures else ""


def _fit(line: str, longest: int = LONGEST_LINE) -> str:
    """Return one line of valid text, short enough for a phone."""
    line = " ".join(line.encode(errors="replace").decode().split())
    return line if len(line) <= longest else f"{line[: longest - 3]}..."
