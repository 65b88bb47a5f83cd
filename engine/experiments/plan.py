"""The jobs that files describe, before they are compared with those in the deck."""

from __future__ import annotations

import hashlib
import heapq
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import State
from gpudeck.engine.submission.intake import absolute


class PlannedDependency(NamedTuple):
    """Names the jobs to wait for by their keys, as they may have no ids yet."""

    mode: Literal["done", "ended", "best"]
    keys: tuple[str, ...]
    placeholder: str | None = None


class PlannedJob(NamedTuple):
    """Holds one job that a file describes, with its names filled in."""

    key: str  # the same in every submission
    draft: Draft  # with a name, a group, an absolute output and a `locate`
    fingerprint: str  # of all that decides its result
    links: tuple[PlannedDependency, ...] = ()
    family: str | None = None  # another name that `--only` knows it by
    recorded: Callable[[], bool] | None = None  # whether a file outside the deck says it is done
    script_text: str | None = None  # a digest of its batch script
    results: tuple[State, ...] | None = None  # of a trial: the ends that it is not run again for

    @property
    def name(self) -> str:
        return str(self.draft.options["name"])

    @property
    def output(self) -> str:
        return str(self.draft.options["output"])

    @property
    def cwd(self) -> str:
        return absolute(str(self.draft.options.get("cwd") or "."), self.draft.folder or os.getcwd())

    @property
    def placement(self) -> str:
        """A digest of where, when and on what it runs."""
        more = filter(None, [self.script_text, self.draft.experiment.trial])
        return digest(self.draft.options, self.links, *more)

    @property
    def ranking(self) -> tuple[str | None, str | None]:
        """Its `select` and `over`, which say how it is ranked and change nothing that it runs."""
        options = build(
            JobOptions, {key: self.draft.options.get(key) for key in ("select", "over")}
        )
        return options.select, options.over

    @property
    def parents(self) -> list[str]:
        """The keys of the jobs that it waits for."""
        return [key for link in self.links for key in link.keys]

    def error(self, message: str, key: str | None = None) -> UserError:
        """Return an error that gives the job's file and line."""
        assert self.draft.locate
        return self.draft.locate(UserError(message, key=key))


def placed_in(document: Section, error: UserError) -> UserError:
    """Begin an error with its place in a backend's own file, unless the backend has done that."""
    placed = os.path.basename(document.path) in str(error).partition(": ")[0]
    return error if placed else document.error(str(error), error.key)


def job_key(output: str, name: str) -> str:
    """Return what identifies a job from one submission to the next.

    It depends on where the job writes, so a file may be renamed, or submitted from anywhere.
    """
    return digest(output, name)


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


def default_output(root: str, group: str, name: str) -> str:
    return f"{root}/{folder_name(group)}/{folder_name(name)}"


def folder_name(name: str) -> str:
    """Make a job's or a group's name safe as the name of one folder."""
    return "_" if name in (".", "..") else name.replace("/", "_")


def in_order(jobs: Sequence[PlannedJob]) -> list[PlannedJob]:
    """Order jobs as written, except that each comes after those that it waits for."""
    position = {job.key: index for index, job in enumerate(jobs)}
    waits = [{position[key] for key in job.parents} for job in jobs]
    children: list[list[int]] = [[] for _ in jobs]
    for index, parents in enumerate(waits):
        for parent in parents:
            children[parent].append(index)
    ready = [index for index, parents in enumerate(waits) if not parents]
    ordered = []
    while ready:
        ordered.append(jobs[index := heapq.heappop(ready)])
        for child in children[index]:
            waits[child].remove(index)
            if not waits[child]:
                heapq.heappush(ready, child)
    if len(ordered) < len(jobs):
        cycle = [jobs[index] for index in _cycle(waits)]
        names = " -> ".join(job.name for job in (*cycle, cycle[0]))
        raise cycle[0].error(f"These jobs wait for each other in a cycle: {names}.", "after")
    return ordered


def _cycle(waits: Sequence[set[int]]) -> list[int]:
    path: dict[int, int] = {}
    index = next(index for index, parents in enumerate(waits) if parents)
    while index not in path:
        path[index] = len(path)
        index = min(waits[index])
    return list(path)[path[index] :]


def nested_entries(value: object) -> Iterator[tuple[Section, str, Any]]:
    """Yield each key and value in a nested value, outermost first, with its mapping."""
    pending = [value]
    for item in pending:
        if isinstance(item, Section):
            yield from ((item, key, inner) for key, inner in item.items())
        if isinstance(item, Mapping | list):
            pending += item.values() if isinstance(item, Mapping) else item
