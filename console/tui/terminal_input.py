"""Turns whatever bytes a terminal sends into keys, clicks and pastes, and drops the rest.

Textual's own reader ends the app on a byte that is not UTF-8 or a sequence with an odd number in
it. And it types out a sequence that it does not know, whose letters here are commands.
"""

from __future__ import annotations

import codecs
import os
import re
import select
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from textual import constants, events, messages
from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_LONGEST = 32  # bytes; Textual types out a longer sequence
_REST_OF_SEQUENCE, _REST_OF_PASTE = 0.5, 2.0  # seconds to wait for each
_UNFINISHED = re.compile(
    rb"\x1b(?:\[M[^\x1b]{0,2}|\[\[|\[(?!\d+\$)[0-?]*[ -/]*|O\d*|[]P_^X][^\x07\x1b]*\x1b?)?\Z"
)
_PIECE = re.compile(
    rb"(?P<text>[^\x1b]+)"
    rb"|\x1b\[M(?P<mouse>[^\x1b]{0,3})"  # the oldest form: a raw byte each for button, x and y
    rb"|(?P<sequence>\x1b(?:\[\[[A-E]|\[\d+\$|\[[0-?]*[ -/]*[@-~]?|O\d*[@-~]))"
    rb"|\x1b[]P_^X][^\x07\x1b]*(?:\x07|\x1b\\)?"  # an answer, such as a colour or a version
    rb"|(?P<escape>\x1b(?:[^\x1b\x80-\xff]|[\xc2-\xdf][\x80-\xbf])?)"  # Esc, or Alt with a key
)
# Sizes are left out: the kernel's signal gives them, and cannot give an absurd one.
_WANTED = (
    events.Key,
    events.MouseEvent,
    events.AppFocus,
    events.AppBlur,
    messages.TerminalSupportsSynchronizedOutput,
)


class InputDecoder:
    """Cuts a terminal's bytes into pieces, each of which Textual then names or is dropped."""

    def __init__(self) -> None:
        self._text = codecs.getincrementaldecoder("utf-8")("ignore")
        self._waiting = b""  # the start of a sequence
        self._paste: bytearray | None = None
        self._deadline = 0.0

    @property
    def is_waiting(self) -> bool:
        """Whether it holds the start of something, whose rest may never come."""
        return bool(self._waiting) or self._paste is not None

    def feed(self, data: bytes, now: float) -> Iterator[Message]:
        """Yield what these bytes complete. Call it without any too, so that a lone Esc is seen."""
        if not data and now >= self._deadline:
            yield from self._give_up_waiting()
        while data:
            data = yield from (self._keys if self._paste is None else self._pasted)(data, now)

    def _keys(self, data: bytes, now: float) -> Generator[Message, None, bytes]:
        """Yield the events up to the start of a paste, and return what follows that."""
        waited = len(self._waiting)
        data, self._waiting, at = self._waiting + data, b"", 0
        while piece := _PIECE.match(data, at):
            if _UNFINISHED.match(data, at):
                self._waiting = data[at:]
                if at or waited <= 2:  # or else typing would keep an endless sequence open
                    could_be_a_key = len(self._waiting) <= 2
                    delay = constants.ESCAPE_DELAY if could_be_a_key else _REST_OF_SEQUENCE
                    self._deadline = now + delay
                break
            at = piece.end()
            if piece[0] == _PASTE_START:
                self._paste, self._deadline = bytearray(), now + _REST_OF_PASTE
                return data[at:]
            yield from self._events(piece)
        return b""

    def _pasted(self, data: bytes, now: float) -> Generator[Message, None, bytes]:
        """Add to the paste. If that ends it, yield it and return what follows."""
        assert self._paste is not None
        searched = max(0, len(self._paste) - len(_PASTE_END))
        self._paste += data
        self._deadline = now + _REST_OF_PASTE
        if (end := self._paste.find(_PASTE_END, searched)) < 0:
            return b""
        rest = bytes(self._paste[end + len(_PASTE_END) :])
        del self._paste[end:]
        yield from self._give_up_waiting()
        return rest

    def _give_up_waiting(self) -> Iterator[Message]:
        paste, waiting = self._paste, self._waiting
        self._paste, self._waiting = None, b""
        if paste:
            yield events.Paste(paste.decode(errors="ignore").replace("\0", ""))
        elif waiting == b"\x1b":
            yield events.Key("escape", "\x1b")

    def _events(self, piece: re.Match[bytes]) -> list[Message]:
        if piece["text"]:
            return _named(self._text.decode(piece["text"]))
        if piece["escape"]:
            return _named(piece["escape"].decode(), complete=True)
        if piece["mouse"] and len(piece["mouse"]) == 3:
            button, x, y = (byte - 32 for byte in piece["mouse"])
            released = button & 0x63 == 3  # which button is not said, so it is taken for the left
            return _named(f"\x1b[<{button & ~3 if released else button};{x};{y}{'Mm'[released]}")
        if piece["sequence"] and len(piece["sequence"]) <= _LONGEST:
            return _named(piece["sequence"].decode())
        return []


def _named(text: str, *, complete: bool = False) -> list[Message]:
    """Ask Textual what a piece means. Unless `complete`, one that it does not know is nothing."""
    parser = XTermParser()
    try:
        found = [*parser.feed(text), *(parser.feed("") if complete else ())]
    except (ValueError, OverflowError):  # a field that is no number, or no character
        return []
    return [message for message in found if isinstance(message, _WANTED)]


class _SelectableEvent(threading.Event):
    """An event that also wakes a `select` on its `pipe`, so that nothing need poll for it."""

    def __init__(self) -> None:
        super().__init__()
        self.pipe, self._other_end = os.pipe()

    def set(self) -> None:
        super().set()
        os.write(self._other_end, b".")


class TolerantDriver(LinuxDriver):
    """Textual's driver, reading through an `InputDecoder`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.exit_event: _SelectableEvent = _SelectableEvent()

    def run_input_thread(self) -> None:
        decoder, stop = InputDecoder(), self.exit_event.pipe
        # Textual does not always stop this thread if the terminal goes, and Python waits for it.
        while threading.main_thread().is_alive() and not self.exit_event.is_set():
            data = b""
            ready = select.select([self.fileno, stop], [], [], 0.1 if decoder.is_waiting else 2)[0]
            if stop in ready:
                os.read(stop, 64)
            elif ready:
                with suppress(OSError):
                    data = os.read(self.fileno, 4096)
                if not data:  # the terminal has gone, and the app is about to hear of it
                    self.exit_event.wait(0.1)
            for message in decoder.feed(data, time.monotonic()):
                self.process_message(message)
