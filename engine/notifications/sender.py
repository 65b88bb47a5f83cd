"""The process that sends what the ledger holds, and exits. No job and no daemon waits for it."""

from __future__ import annotations

import os
import socket
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder, DeckIdentity
from gpudeck.engine.notifications import ledger
from gpudeck.engine.notifications.services import Service
from gpudeck.engine.notifications.wording import Message, bundled, message_for
from gpudeck.engine.settings.config_file import last_settings
from gpudeck.engine.settings.notifications import missing_apprise
from gpudeck.engine.store.store import Store

PAUSES = (5.0, 30.0, 120.0, 300.0)  # before each further try
TIMEOUT = 30.0  # for the services to which Apprise gives none
POLL = 1.0


def main() -> None:
    deck = DeckFolder(sys.argv[1], sys.argv[2])
    socket.setdefaulttimeout(TIMEOUT)
    os.nice(5)
    try:
        _Sender(deck).run()
    except (UserError, OSError) as error:
        _log(str(error))
        sys.exit(1)


class _Sender:
    """Gives each service a thread, so that a dead one holds up no other."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck, self._identity, self._store = deck, DeckIdentity(deck), Store(deck)
        self._lanes: dict[str, tuple[Service, ThreadPoolExecutor]] = {}
        self._pending: set[Future[None]] = set()
        self._leaving = threading.Event()

    def run(self) -> None:
        try:
            self._take()
            while self._pending:
                done, self._pending = wait(self._pending, POLL)
                for future in done:
                    future.result()
                if not self._identity.exists() or wake.stopped_by_user(self._deck):
                    return
                if (found := ledger.read(self._deck)) and found.outbox:
                    self._take()
        finally:
            self._leaving.set()  # what is left gets one try

    def _take(self) -> None:
        urls = last_settings(self._deck).notifications.urls
        if not (problem := missing_apprise()):  # the slow part comes before anything is taken
            for number, url in enumerate(urls, 1):
                if url not in self._lanes:
                    self._lanes[url] = Service(url, number), ThreadPoolExecutor(1)
        notices = self._store.write(lambda _: ledger.take_outbox(self._deck))
        worded = [message for notice in notices if (message := self._word(notice))]
        for message in bundled(worded, self._deck.host):
            if problem:
                _log(f"'{message.title}' was not sent. {problem}")
                continue
            for url in urls:
                lane = self._lanes[url][1]
                self._pending.add(lane.submit(self._deliver, url, message, time.monotonic()))

    def _word(self, notice: ledger.Notice) -> Message | None:
        """Word a notice. If its jobs cannot be read, say so, and lose no other for it."""
        try:
            return message_for(self._store, notice)
        except (UserError, OSError) as error:
            job = notice.jobs[-1]
            _log(f"#{job} could not be described: {error}")
            title = f"{self._deck.host}: #{job} {notice.about.replace('_', ' ')}"
            return Message(title, [f"See: gpudeck show {job}"], "warning")

    def _deliver(self, url: str, message: Message, taken_at: float) -> None:
        service = self._lanes[url][0]
        for pause in (*PAUSES, None):
            if (problem := service.send(message)) is None:
                return
            is_late = time.monotonic() - taken_at > sum(PAUSES)
            if service.fault or is_late or self._leaving.is_set():
                pause = None
            then = "It is given up." if pause is None else f"It is tried again in {pause:g} s."
            _log(f"'{message.title}' did not reach {service.name}: {problem} {then}")
            if pause is None or self._leaving.wait(pause):
                return
            if url not in last_settings(self._deck).notifications.urls:
                return


def _log(text: str) -> None:
    with suppress(OSError):
        print(f"{time.strftime('%F %T')} notifications: {text}", flush=True)
