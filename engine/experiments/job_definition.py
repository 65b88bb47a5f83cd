"""Holds one job of an experiment file, as it is written."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from gpudeck.backends.protocol.backend import KINDS, options_class
from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError
from gpudeck.common.options import spellings
from gpudeck.common.words import as_word
from gpudeck.engine.experiments.plan import nested_entries
from gpudeck.engine.jobs.substitution import with_absent_flags
from gpudeck.engine.search.settings import Search
from gpudeck.engine.submission.sweeps import Point, grid


class JobDefinition(NamedTuple):
    """Holds one entry of a file's `jobs`, before its sweep is expanded."""

    name: str
    line: int
    kind: str
    written: Section
    options: Section  # by their own names, with the defaults
    sweep: Section | list[Section] | None  # lists of values by name, or explicit points
    prune: Any
    search: Search | None = None  # its own, or that of the job that it follows
    follows: str | None = None  # the job for each of whose trials it runs
    judge: str | None = None  # the follower that scores the trials of its search

    @property
    def action(self) -> Any:
        """The command, or the backend's options, as written."""
        return self.written[self.kind]

    @property
    def size(self) -> int:
        """The number of jobs that the entry makes."""
        if self.search:
            return self.search.trials
        if isinstance(self.sweep, Section):
            return math.prod(map(len, self.sweep.values()))
        return len(self.sweep) if self.sweep else 1

    @property
    def points_length(self) -> int:
        """The length of all the points' values as text, counted without making the points."""
        if not isinstance(self.sweep, Section):
            return len(as_word(self.sweep))
        return sum(len(as_word(axis)) * (self.size // len(axis)) for axis in self.sweep.values())

    def points(self) -> list[Point]:
        """List the sweep's points. With no sweep, there is one empty point."""
        if isinstance(self.sweep, Section):
            return grid({k: with_absent_flags(axis) for k, axis in self.sweep.items()}, self.size)
        points = [dict(point) for point in self.sweep] if self.sweep else [{}]
        for key in {key for point in points for key in point}:
            having = [point for point in points if key in point]
            for point, value in zip(
                having, with_absent_flags([p[key] for p in having]), strict=True
            ):
                point[key] = value
        return [*points]

    def locate(self, error: UserError) -> UserError:
        """Return the error with the file, the line and the job's name in front."""
        place = f"{self.written.path}:{self._line_of(error.key)}"
        return UserError(f"{place}: in '{self.name}': {error}", cause=error.cause)

    def _line_of(self, key: str | None) -> int:
        key = self.kind if key == "command" else (key or "").replace("-", "_")
        known = spellings(options_class(self.kind)) if self.kind in KINDS else {}
        for section, written, _ in nested_entries([self.written, self.options]):
            name = written.replace("-", "_")
            if known.get(name, name) == known.get(key, key):
                return section.lines.get(written, self.line)
        return self.line
