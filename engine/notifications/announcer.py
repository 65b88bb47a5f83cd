"""The daemon's step that notes what is news, and starts the process that sends it."""

from __future__ import annotations

import subprocess
import time
from collections import defaultdict
from contextlib import suppress

from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.model.state import STARTED, outcome_of
from gpudeck.engine.notifications import ledger as ledgers
from gpudeck.engine.notifications.ledger import Ledger, Mark
from gpudeck.engine.notifications.open_groups import is_open
from gpudeck.engine.notifications.rules import Batch, Member, news, with_silence
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.store.endings import held_for_failing
from gpudeck.engine.store.queries import UNFINISHED, Reader
from gpudeck.engine.store.writes import Transaction

PACE = 1.0  # the least time between two looks at the queue
WATCH = 5.0  # and the most, as a warning changes no job's record
SETTLE = 3.0  # a group has ended once it is idle for this long, as a loop may be adding to it
MEMORY = 7 * 86400.0
_GROUP = "group "  # how the name of a batch that is a group begins
_COLUMNS = "id, CAST(grp AS TEXT), submitted_at, state, reason, attempt, ended_at"
# Imported runs have no submitter.
_RECENT = (
    "id IN (SELECT id FROM jobs WHERE ended_at > ?"
    f" UNION ALL SELECT id FROM jobs WHERE {UNFINISHED}) AND submitter IS NOT NULL"
)


class Announcer(DaemonStep):
    """Compares the queue with the ledger. It comes first in a pass, to see only what is committed.

    It goes by the jobs' states and not by their changes, so it misses nothing that happened while
    there was no daemon, or under another host's.
    """

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._revision, self._looked_at = -1, -WATCH
        self._is_off = self._has_outbox = False
        self._idle_since: dict[str, float] = {}
        self._settling = self._awaits_more = False
        self._details: dict[tuple[object, ...], str | None] = {}
        self._sender: subprocess.Popen[bytes] | None = None
        self._next_sender = 0.0

    def advance(self, this: Pass) -> None:
        wanted, waited = this.settings.notifications, time.monotonic() - self._looked_at
        with suppress(OSError):  # as on a full disk; a later look finds the same news
            if not wanted.urls:
                if not (self._is_off or this.notice):
                    ledgers.discard(self._deck)
                    self._is_off = True
                return
            self._is_off = False
            if waited >= (PACE if self._is_behind(this.store) else WATCH):
                self._revision, self._looked_at = this.store.revision, time.monotonic()
                self._look(this.store, list(wanted.events))
        if self._sender and (code := self._sender.poll()) is not None:
            self._sender, self._next_sender = None, time.monotonic() + (60 if code else 0)
        if self._has_outbox and not self._sender and time.monotonic() >= self._next_sender:
            self._has_outbox, self._revision = False, -1
            this.afterwards.append(self._start_sender)

    def follow_up(self, this: Pass) -> None:
        """Ask for another pass soon, if this one has left something to look at."""
        if not this.settings.notifications.urls:
            return
        this.keep_alive = this.keep_alive or self._awaits_more
        if self._is_behind(this.store):
            this.keep_alive = True
            this.again_within(PACE)

    def _is_behind(self, store: Reader) -> bool:
        return self._settling or store.revision != self._revision

    def _look(self, store: Transaction, events: list[str]) -> None:
        before = ledger = ledgers.read(self._deck)
        if ledger is None or ledger.events != events:
            ends = store.select("max(ended_at)", "ended_at IS NOT NULL")
            kept = ledger or Ledger(events, 0, {}, [])
            ledger = kept._replace(events=events, since=ends[0][0] or 0)
        since = max(ledger.since, store.now - MEMORY)
        marks, outbox, idle_since = {}, list(ledger.outbox), {}
        self._settling = self._awaits_more = False
        for name, batch in self._batches(store, since).items():
            mark = ledger.marks.get(name, Mark())
            if name.startswith(_GROUP) and batch.is_idle and _last_end(batch) > mark.ended_at:
                if is_open(self._deck, name.removeprefix(_GROUP)):
                    batch, self._awaits_more = batch._replace(is_open=True), True
                else:
                    idle_since[name] = self._idle_since.get(name, self._looked_at)
            if self._looked_at - idle_since.get(name, -SETTLE) < SETTLE:
                self._settling = True
            else:
                notices, mark = news(batch, mark, events, store.now)
                outbox += notices
            if mark != Mark():
                marks[name] = mark
        self._idle_since = idle_since
        if (ledger := ledger._replace(marks=marks, outbox=outbox)) != before:
            ledgers.write(self._deck, ledger)
        self._has_outbox = bool(outbox)

    def _batches(self, store: Reader, since: float) -> dict[str, Batch]:
        members = defaultdict(list)
        details: dict[tuple[object, ...], str | None] = {}  # kept, to read each record once
        for job, group, submitted_at, state, reason, attempt, ended_at in store.select(
            _COLUMNS, _RECENT, since
        ):
            name = f"queued at {submitted_at}" if group is None else _GROUP + group
            member = Member(job, state, attempt, ended_at)
            outcome = outcome_of(state, reason)
            if outcome in ("failed", "lost", "diverged", "held"):
                key = (name, reason) if state == "held" else (job, ended_at)
                if key not in details:
                    known = key in self._details
                    details[key] = self._details[key] if known else _detail(store, job, outcome)
                if state == "held":
                    member = member._replace(held_for=details[key])
                else:
                    member = member._replace(cause=details[key])
            elif state in STARTED and (
                status := JobFolder(self._deck, job).attempt(attempt).status()
            ):
                warnings = with_silence(status.warnings, status.warning)
                member = member._replace(warnings=tuple(each.kind for each in warnings))
            members[name].append(member)
        self._details = details
        return {
            name: Batch(jobs, len(jobs) > 1 or name.startswith(_GROUP))
            for name, jobs in members.items()
        }

    def _start_sender(self) -> None:
        module = "gpudeck.engine.notifications.sender"
        self._sender = subprocess.Popen(
            module_command(module, self._deck.path, self._deck.visitor),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )


class FollowUp(DaemonStep):
    """Comes last in a pass, so that the announcer soon sees what the pass has changed."""

    def __init__(self, announcer: Announcer) -> None:
        self._announcer = announcer

    def advance(self, this: Pass) -> None:
        self._announcer.follow_up(this)


def _last_end(batch: Batch) -> float:
    return max(job.ended_at or 0 for job in batch.members)


def _detail(store: Reader, job: int, outcome: str) -> str | None:
    """Read from a job's record the cause of its failure, or why its sweep held it."""
    record = store.record(job)
    assert record
    if outcome == "held":
        return record.reason if held_for_failing(record) else None
    return (record.attempt.cause if record.attempts else None) or outcome
