"""Keeps what has been told and what is still to send, in one file of the deck's folder.

It is changed only under the store's write lock, which covers every login node. So whichever daemon
has the deck, and however the last one ended, each piece of news is noted once and taken once.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json


class Notice(NamedTuple):
    """One message that is due, before it is put in words."""

    about: str  # "started", "ended", "batch_ended", "held", "hung" or "warning"
    jobs: list[int]


class Mark(NamedTuple):
    """What has been told of one batch of jobs."""

    ended_at: float = 0.0  # of its last job, when its end was last dealt with
    told: Mapping[str, float] = {}  # what has been said since then, and when


class Ledger(NamedTuple):
    """The file's contents."""

    events: list[str]  # those that the user wanted when it was written
    since: float  # what ended by this time is no news
    marks: dict[str, Mark]
    outbox: list[Notice]


def read(deck: DeckFolder) -> Ledger | None:
    """Return the ledger, or None if there is none or it is damaged."""
    with suppress(KeyError, TypeError, AttributeError):
        os.listdir(deck.path)  # which makes an NFS client forget the older file
        data = read_json(_path(deck))
        marks = {batch: Mark(*mark) for batch, mark in data["marks"].items()}
        return Ledger(data["events"], data["since"], marks, [Notice(*n) for n in data["outbox"]])
    return None


def write(deck: DeckFolder, ledger: Ledger) -> None:
    write_atomic(_path(deck), json.dumps(ledger._asdict()), mode=0o600)


def discard(deck: DeckFolder) -> None:
    """Forget everything, so that what ends from now on is not told when notifications return."""
    with suppress(FileNotFoundError):
        os.unlink(_path(deck))


def take_outbox(deck: DeckFolder) -> list[Notice]:
    """Return the notices that are due, which no one else will then send."""
    if not ((ledger := read(deck)) and ledger.outbox):
        return []
    write(deck, ledger._replace(outbox=[]))
    return ledger.outbox


def _path(deck: DeckFolder) -> str:
    return f"{deck.path}/notifications.json"
