"""Finds the places in code that a log blames for a failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpudeck.engine.model.run import Diagnosis
from gpudeck.engine.readers.failures.log_errors import CHAIN, RANK

_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_FRAME = re.compile(r'[ |]+File "(.+)", line (\d+)(?:,|$)|│ (\S.*?):(\d+) in \S+ *│')
_CRASH_FRAME = re.compile(r' +File "(.+)", line (\d+) in ')  # faulthandler's
_RAISED = re.compile(r"(?:[\w<>]+\.)*_?[A-Z]\w*(?::|$)")
_SHELL_ERROR = re.compile(r"([^:]+)(?:: (?:eval: )?line |: |:)(\d+): ")  # bash, dash and zsh
_ENDING = 6  # lines; an error before these is not what ended the run, unless it is the evidence


class Place(NamedTuple):
    """A line of a file, as a log names it."""

    file: str
    line: int
    text: str = ""  # of that line, if the log quotes it


class _Line(NamedTuple):
    """A line of the log, apart from the label of the process that wrote it."""

    end: int  # its offset
    rank: str
    text: str


class _Traceback(NamedTuple):
    """The frames of an exception, the innermost first, and the index of its message."""

    places: list[Place]
    at: int


def blamed_places(data: bytes, start: int, diagnosis: Diagnosis | None) -> list[Place]:
    """Return the places of a failure, the innermost first, from the log's bytes after `start`."""
    lines = list(_lines(data, start))
    tracebacks = list(_tracebacks(lines))
    ending = range(len(lines) - 1, max(0, len(lines) - _ENDING) - 1, -1)
    suspects = [*_evidence(lines, diagnosis), *ending]
    if diagnosis and diagnosis.cause == "signal" and (crash := _crash(lines)):
        return crash
    for at in suspects:
        for number, (places, raised_at) in enumerate(tracebacks):
            if raised_at == at:
                # A data loader raises its worker's exception again, and quotes the original.
                quotes = any("Original Traceback" in each.text for each in lines[at + 1 : at + 2])
                later = (t for t in tracebacks[number + 1 :] if lines[t.at].rank == lines[at].rank)
                original = next(later, None) if quotes else None
                return [*(original.places if original else ()), *places]
        if found := _SHELL_ERROR.match(lines[at].text):
            return [Place(found[1], int(found[2]))]
    return []


def _evidence(lines: Sequence[_Line], diagnosis: Diagnosis | None) -> list[int]:
    """Return the index of the line that the diagnosis rests on, if it is among these."""
    if diagnosis and (offset := diagnosis.offset) is not None:
        return [at for at, line in enumerate(lines) if line.end > offset][:1]
    words = ((diagnosis and diagnosis.evidence) or "")[:60]
    return [at for at, line in enumerate(lines) if words and words in line.text][-1:]


def _lines(data: bytes, offset: int) -> Iterator[_Line]:
    for raw in data.splitlines(keepends=True):
        offset += len(raw)
        text = _COLOUR.sub("", raw[:4000].decode(errors="replace")).rstrip()
        rank = found[0] if (found := RANK.match(f"{text} ")) else ""
        if text := text[len(rank) :]:
            yield _Line(offset, rank, text)


def _tracebacks(lines: Sequence[_Line]) -> Iterator[_Traceback]:
    """Yield each traceback. Those of several ranks may be interleaved."""
    frames: dict[str, list[Place]] = {}
    last: dict[str, list[Place]] = {}
    causes: dict[str, list[Place]] = {}
    for at, (_, rank, text) in enumerate(lines):
        own = frames.setdefault(rank, [])
        if "Traceback (most recent call last)" in text:
            own.clear()
        elif text.lower().startswith(CHAIN):
            causes[rank] = last.get(rank, [])
        elif found := _FRAME.match(text):
            own.append(Place(found[1] or found[3], int(found[2] or found[4])))
        elif own and text.startswith("    ") and not own[-1].text:
            own[-1] = own[-1]._replace(text=text.strip())
        elif own and _RAISED.match(text):
            last[rank] = [*reversed(frames.pop(rank)), *causes.pop(rank, ())]
            yield _Traceback(last[rank], at)


def _crash(lines: Sequence[_Line]) -> list[Place]:
    """Return the frames that Python printed for the thread in which native code crashed."""
    places: list[Place] = []
    is_current = False
    for line in lines:
        if line.text.startswith("Current thread "):
            places, is_current = [], True
        elif is_current and (found := _CRASH_FRAME.match(line.text)):
            places.append(Place(found[1], int(found[2])))
        elif places:
            is_current = False
    return places
