"""Reads one data set and yields the rows that are made of it, in one process or several."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from gpudeck.backends.data.examples import LocatedExample, read_examples
from gpudeck.backends.data.folders import describe_files
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.train.preparation.data_report import DataReport
from gpudeck.backends.train.preparation.row_maker import Outcome, Row, RowMaker
from gpudeck.backends.train.preparation.text_setup import Encoding
from gpudeck.common.errors import UserError

_T = TypeVar("_T")
_CHUNK = 256  # the examples that a process is given at a time
_Made = tuple[str, Outcome | str]  # an example's place, and its outcome or its fault
_forked: list[RowMaker] = []  # how forked processes get the maker, which cannot be pickled
_NEVER_STOPS = (
    "The chat template does not end a turn with a special token of this tokenizer's, so the model "
    "will not learn to stop. Give --chat-template-path a model, whose tokens are then added."
)


class _HasWeights(Exception):
    """Raised at a chat that weighs its turns, whose file is meant for an assistant-only loss."""


def with_fitting_loss(read: Callable[[Encoding], _T], encoding: Encoding) -> _T:
    """Call a reader of `text_rows`, and again with an assistant-only loss if the data needs it."""
    try:
        return read(encoding)
    except _HasWeights:
        return read(replace(encoding, assistant_only=True))


def text_rows(
    source: DataSource,
    limit: int | None,
    maker: RowMaker,
    report: DataReport,
    *,
    processes: int = 1,
    enough: Callable[[LocatedExample], bool] = lambda found: False,
) -> Iterator[Row]:
    """Yield at least one row, and count in `report` what becomes of each example.

    It stops early at the first example for which `enough` is true.
    """

    def examples() -> Iterator[LocatedExample]:
        for found in read_examples(source, limit, tally=report):
            report.is_chat = "messages" in found.example or isinstance(
                found.example.get("prompt"), list
            )
            if not maker.encoding.assistant_only and _has_weights(found):
                raise _HasWeights
            yield found
            if enough(found):
                return

    processes = min(processes, len(os.sched_getaffinity(0)))
    if processes > 1:
        made = _in_processes(examples(), maker, processes)
    else:
        made = (_make(maker, found) for found in examples())
    any_row = False
    for place, outcome in made:
        if isinstance(outcome, str):
            report.reject(source, place, outcome, is_first=not any_row)
            continue
        report.count(outcome)
        if outcome.row is not None:
            any_row = True
            yield outcome.row
    if (
        report.is_chat
        and maker.encoding.method != "reward"
        and not maker.encoder.template.ends_turns
    ):
        report.notes[_NEVER_STOPS] = None
    report.notes |= dict.fromkeys(filter(None, [describe_files(source)])) | maker.encoder.notes
    if not any_row:
        raise _nothing_left(source, report, maker.encoding.max_length)


def speech_rows(clips: Iterator[LocatedExample]) -> Iterator[Row]:
    """Yield the rows of clips that have been checked."""
    for _, example, _ in clips:
        clip = example["audio"]
        identity = clip["bytes"] or os.fsencode(f"{clip['path']} {clip.get('offset')}")
        key = int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest(), "big", signed=True)
        yield {"audio": clip, "text": example["text"], "key": key}


def _has_weights(found: LocatedExample) -> bool:
    return any("trained" in turn for turn in found.example.get("messages", ()))


def _nothing_left(source: DataSource, report: DataReport, limit: int | None) -> UserError:
    if any("max_length" in reason for reason in report.dropped):
        return UserError(
            f"No example of {source.name} has its answer within {limit} tokens. "
            "Raise --max-length.",
            key="max_length",
        )
    reasons = ", ".join(report.dropped)
    return UserError(report.first_fault or f"{source.name} has no row to train on ({reasons}).")


def _make(maker: RowMaker, found: LocatedExample) -> _Made:
    try:
        return found.place, maker(found.example)
    except ValueError as error:
        return found.place, str(error)


def _make_chunk(chunk: list[LocatedExample]) -> tuple[list[_Made], dict[str, None]]:
    return [_make(_forked[0], found) for found in chunk], _forked[0].encoder.notes


def _in_processes(
    examples: Iterator[LocatedExample], maker: RowMaker, count: int
) -> Iterator[_Made]:
    """Yield the outcomes in order, with only a few chunks in memory at a time."""
    _forked[:] = [maker]
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    waiting: deque[Future[tuple[list[_Made], dict[str, None]]]] = deque()
    quiet = (signal.SIGINT, signal.SIG_IGN)
    with ProcessPoolExecutor(
        count, multiprocessing.get_context("fork"), signal.signal, quiet
    ) as pool:
        while (chunk := list(islice(examples, _CHUNK))) or waiting:
            if chunk:
                waiting.append(pool.submit(_make_chunk, chunk))
            if not chunk or len(waiting) > 2 * count:
                made, notes = waiting.popleft().result()
                maker.encoder.notes |= notes
                yield from made
