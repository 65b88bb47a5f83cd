"""Decides which jobs the queue lists, in what order, and under which headings."""

from __future__ import annotations

import math
import re
import time
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, overload

from gpudeck.common.units import parse_duration
from gpudeck.engine.model.arrays import array_of
from gpudeck.engine.model.figures import Figure, Order
from gpudeck.engine.model.having import NAME, SIGN
from gpudeck.engine.model.job import JobRow, stale_words
from gpudeck.engine.model.state import ENDED, WAITING, State

Fold = tuple[str | None, str | None]  # a group, and a sweep in it
Answer = Container[str] | str  # the refs that pass a test, or why it cannot be made

_FIELDS = ("state:", "group:", "tag:", "since:")
_RANK = {"running": 0, "paused": 0, "queued": 1, "held": 2, "blocked": 3}


def _by_state(row: JobRow) -> tuple[float, ...]:
    """Order running jobs first, then waiting ones as they will start, then the latest to end."""
    if row.state in ENDED:
        return (4, -(row.ended_at or 0), -row.id)
    rank = _RANK[row.state]
    return (rank, -row.priority if rank else 0, row.id)


def _by_loss(row: JobRow) -> float | None:
    return None if row.loss is None or math.isnan(row.loss) else row.loss


def by_place(places: Mapping[str, int]) -> Callable[[JobRow], int | None]:
    return lambda row: places.get(row.ref)


ORDERS: dict[str, Callable[[JobRow], Any]] = {  # a row whose key is None comes last
    "state": _by_state,
    "id": lambda row: -row.id,
    "name": lambda row: row.name.casefold(),
    "loss": _by_loss,
}
OWN_COLUMNS = "sweeps"  # those that a sweep brings with it
STANDARD_COLUMNS = (OWN_COLUMNS, "gpu", "util", "eta", "loss", "time")  # which can be hidden


class View(NamedTuple):
    """Holds how the user has filtered, sorted, folded and laid out the queue."""

    filter: str = ""
    order: str | Figure = "state"
    reverse: bool = False
    grouped: bool = True
    folded: frozenset[Fold] = frozenset()
    answers: Mapping[str, Answer] = {}  # to those of its `tests` that have been made
    ranked: Order | None = None  # once the figure that is the `order` has been read
    columns: tuple[Figure, ...] = ()
    hidden: frozenset[str] = frozenset()  # of the standard columns
    large: bool = False  # the queue takes the room of all panels but the log

    @property
    def key(self) -> Callable[[JobRow], Any]:
        """What sorts a row."""
        if isinstance(self.order, str):
            return ORDERS[self.order]
        return by_place(self.ranked.places if self.ranked else {})

    @property
    def terms(self) -> list[str]:
        """The words of the filter, where `lr < 1` is one, and `and` after a test is none."""
        text = re.sub(rf"(?<=\w)\s*({SIGN})\s*", r"\1", self.filter)
        words = re.findall(rf"{NAME}(?:{SIGN})(?:'[^']*'|\"[^\"]*\")(?!\S)|\S+", text)
        pairs = zip(["", *words], words, strict=False)
        return [word for before, word in pairs if not (word == "and" and _is_test(before))]

    @property
    def tests(self) -> list[str]:
        """The terms that test a parameter or a metric, which rows do not hold."""
        return list(filter(_is_test, self.terms))


class Heading(NamedTuple):
    """Stands for a group or a sweep in the list."""

    fold: Fold
    members: Sequence[int]  # indices of rows, the folded ones too
    counts: Counter[State]
    array: JobRow | None = None  # a task that speaks for an array that gpudeck did not submit


Entry = int | Heading  # a job is the index of its row


class Entries(Sequence[Entry]):
    """Lists jobs and headings, in four bytes for each job."""

    def __init__(self) -> None:
        self.headings: dict[int, Heading] = {}  # by place
        self._jobs = array("i")  # with a filler in each heading's place

    def add_heading(self, heading: Heading) -> None:
        self.headings[len(self)] = heading
        self._jobs.append(0)

    def add_jobs(self, jobs: Sequence[int]) -> None:
        self._jobs.extend(jobs)

    def replace_jobs(self, start: int, jobs: Sequence[int]) -> None:
        self._jobs[start : start + len(jobs)] = array("i", jobs)

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.headings.get, range(len(self)), self._jobs)

    @overload
    def __getitem__(self, place: int) -> Entry: ...
    @overload
    def __getitem__(self, place: slice) -> list[Entry]: ...
    def __getitem__(self, place: int | slice) -> Entry | list[Entry]:
        at = range(len(self))[place]
        if isinstance(at, range):
            return [self[each] for each in at]
        return self.headings.get(at, self._jobs[at])


def arrange(rows: Sequence[JobRow], view: View) -> Entries:
    """Filter, sort and group the rows. A group or sweep stands where its first job would."""
    shown: Sequence[int] = range(len(rows))
    for term in view.terms:
        test = _where_test(term, view) if _is_test(term) else _filter_test(term.casefold())
        shown = array("i", (index for index in shown if test(rows[index])))
    shown, entries = in_order(rows, shown, view.key, view.reverse), Entries()
    if view.grouped:
        _nest(entries, rows, shown, view, sweeps=False)
    else:
        entries.add_jobs(shown)
    return entries


def in_order(
    rows: Sequence[JobRow], indices: Sequence[int], key: Callable[[JobRow], Any], reverse: bool
) -> Sequence[int]:
    """Sort rows. Those with no key come last in either direction, in the order of their states."""
    if key is _by_state:  # every row has one
        return array("i", _in_order_of_states(rows, indices))[:: -1 if reverse else 1]
    keys = [key(rows[index]) for index in indices]
    order = [at for at, found in enumerate(keys) if found is not None]
    order.sort(key=keys.__getitem__, reverse=reverse)
    unknown = [index for index, found in zip(indices, keys, strict=True) if found is None]
    keys.clear()
    return array("i", chain(map(indices.__getitem__, order), _in_order_of_states(rows, unknown)))


def _in_order_of_states(rows: Sequence[JobRow], indices: Sequence[int]) -> list[int]:
    """Sort as `_by_state` does, without making its key for each job of a long history."""
    ended: list[int] = []
    others: list[int] = []
    for index in indices:
        (ended if rows[index].state in ENDED else others).append(index)
    ended.sort(key=lambda index: rows[index].id, reverse=True)
    ended.sort(key=lambda index: rows[index].ended_at or 0, reverse=True)
    ended[:0] = sorted(others, key=lambda index: _by_state(rows[index]))
    return ended


def same_place(old: JobRow, new: JobRow, view: View) -> bool:
    """Tell whether a row's change leaves the arrangement as it is, as mere progress does."""
    key = view.key
    return old._replace(progress=new.progress, loss=new.loss) == new and key(old) == key(new)


def folds_of(row: JobRow) -> list[Fold]:
    """Return the headings above a job, outermost first."""
    group: list[Fold] = [(row.group, None)] if row.group else []
    return [*group, (row.group, row.sweep)] if row.sweep else group


def array_folds(rows: Sequence[JobRow]) -> frozenset[Fold]:
    """Return the headings of the arrays that gpudeck did not submit, which start folded."""
    return frozenset((None, row.sweep) for row in rows if not row.managed and row.sweep)


def _nest(
    entries: Entries, rows: Sequence[JobRow], shown: Sequence[int], view: View, *, sweeps: bool
) -> None:
    """Put jobs under headings for their groups, or with `sweeps`, for the sweeps of one group."""
    loose = array("i")  # the jobs under no heading
    members: dict[Fold, array[int]] = {}
    loose_before: list[int] = []  # each heading
    for index in shown:
        group = (row := rows[index]).group
        fold = (group, row.sweep if sweeps or not group else None)
        if not (fold[1] if sweeps else fold[0] or fold[1]):
            loose.append(index)
        elif fold in members:
            members[fold].append(index)
        else:
            members[fold] = array("i", [index])
            loose_before.append(len(loose))
    listed = 0
    for (fold, inside), before in zip(members.items(), loose_before, strict=True):
        entries.add_jobs(loose[listed:before])
        listed = before
        counts, leader = Counter([rows[index].state for index in inside]), None
        if array_of(rows[inside[0]]):
            tasks = [rows[index] for index in inside]
            leader = next((task for task in tasks if task.state in WAITING), tasks[0])
        entries.add_heading(Heading(fold, inside, counts, leader))
        if fold in view.folded:
            continue
        if fold[1]:
            entries.add_jobs(inside)
        else:
            _nest(entries, rows, inside, view, sweeps=True)
    entries.add_jobs(loose[listed:])


def _is_test(term: str) -> bool:
    return bool(re.match(rf"{NAME}(?:{SIGN})", term)) and not term.startswith(_FIELDS)


def _where_test(term: str, view: View) -> Callable[[JobRow], bool]:
    """Return the test for a term like `lr<1e-4`. No job passes until the answer has come."""
    answer = view.answers.get(term, frozenset())
    if isinstance(answer, str):  # it may still be a part of a name
        return _filter_test(term.casefold())
    return lambda row: row.ref in answer


def _filter_test(term: str) -> Callable[[JobRow], bool]:
    """Return the test for one word of a filter.

    `state:`, `group:` and `tag:` take beginnings of names, with commas between alternatives.
    `since:` keeps the unfinished jobs, and those that ended within a duration.
    """
    field, colon, wanted = term.partition(":")
    starts = tuple(filter(None, wanted.split(","))) or ("",)
    if colon and field == "since":
        with suppress(ValueError):
            since = time.time() - parse_duration(wanted)
            return lambda row: row.ended_at is None or row.ended_at > since
    if colon and field == "tag":
        return lambda row: any(tag.casefold().startswith(starts) for tag in row.tags)
    if colon and field in ("state", "group"):
        return lambda row: (getattr(row, field) or "").casefold().startswith(starts)
    return lambda row: term in _searched_text(row)


def _searched_text(row: JobRow) -> str:
    words = f"#{row.ref}", row.name, row.group, row.state, row.reason, stale_words(row.stale)
    return " ".join(filter(None, (*words, *row.tags, row.note))).casefold()
