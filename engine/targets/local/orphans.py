"""Does a dead supervisor's duties for the processes that it left: cancel, pause, time limit."""

from __future__ import annotations

import signal
from contextlib import suppress

from gpudeck.engine.daemon_step import Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status, stop_diagnosis
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.supervisor.process_tree import survivors
from gpudeck.engine.supervisor.termination import Termination
from gpudeck.engine.targets.attempts import result_from_last_status

REASON = "its supervisor died; it keeps its GPUs until its processes end"


class Orphans:
    """Follows the attempts whose supervisors have died."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._stopping: dict[str, tuple[str, float]] = {}  # by token: why, and when to kill
        self._terminations: dict[str, Termination] = {}  # by token

    def poll(self, record: Record, this: Pass) -> Status | None:
        """Signal an attempt's processes as needed, and return its result once none is left."""
        attempt, now, limit = record.attempt, this.store.now, record.spec.options.time
        folder = AttemptFolder.latest(self._deck, record)
        status = folder.status() or Status(now)
        alive = survivors(attempt.token, status.process) if attempt.boot == boot_id() else []
        if not alive:
            why, _ = self._stopping.pop(attempt.token, (None, 0))
            if termination := self._terminations.pop(attempt.token, None):
                termination.close()
            result = result_from_last_status(self._deck, record, why)
            if why:
                result = result.with_diagnosis(stop_diagnosis(why, record.spec.options))
            with suppress(OSError):
                folder.write("result", result.to_json())
            return result

        paused = record.state == "paused"
        late = limit and not paused and now - attempt.started_at - status.paused_for >= limit
        number = None
        if attempt.token in self._stopping:
            if record.stop == "cancel":  # it does not wait for a save that was planned
                kill_at = min(self._stopping[attempt.token][1], now + this.settings.grace)
                self._stopping[attempt.token] = "cancel", kill_at
            self._terminations[attempt.token].advance(alive)
            number = signal.SIGKILL if now >= self._stopping[attempt.token][1] else None
        elif why := record.stop or (late and "time_limit") or None:
            grace = this.settings.grace_for(why)
            self._stopping[attempt.token] = why, now + grace
            self._terminations[attempt.token] = Termination(alive, signal.SIGTERM)
        elif any(paused != (process.state == "T") for process in alive):
            number = signal.SIGSTOP if paused else signal.SIGCONT
        if number:
            for process in alive:
                process.send(number)
        this.again_within(0.1 if attempt.token in self._stopping else 1.0)
        if record.reason is None:
            this.store.save(record._replace(reason=REASON))
        return None
