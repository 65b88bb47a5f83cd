"""Carries out the cancels that other hosts have asked for through files."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.jobs import transitions


class CancelRequests(DaemonStep):
    """Cancels each job that has a file in the deck's `requests` folder."""

    def advance(self, this: Pass) -> None:
        folder = this.store.deck.requests
        for name in os.listdir(folder):
            job = name.removeprefix("cancel-")
            if job.isdecimal() and (record := this.store.record(int(job))):
                with suppress(transitions.Refused):
                    this.store.save(transitions.stop(record, "cancel", this.store.now))
            this.afterwards.append(partial(os.unlink, f"{folder}/{name}"))
