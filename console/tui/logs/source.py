"""Answers a log pane's requests. Everything here may block, and runs on the pane's thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.console.tui.background import EXPECTED_ERRORS
from gpudeck.console.tui.logs.file import LogLines
from gpudeck.console.tui.logs.pages import Pager
from gpudeck.console.tui.logs.search import find, offset_of_line
from gpudeck.widgets.log.page import LogPage

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_SIGNS_OF_ERROR = ("Error", "Traceback", "error")


class Search(NamedTuple):
    """Says what text to look for, from where, and in which direction."""

    text: str
    start: int
    backwards: bool
    inclusive: bool  # of the line at `start`


class Request(NamedTuple):
    """Says which part of which log a pane wants."""

    ref: str
    attempt: int  # 0 for a job that has not started
    anchor: int | None = None  # None for the end
    search: Search | None = None
    error: bool = False  # go to the line that shows why it failed

    @property
    def seeks(self) -> bool:
        return bool(self.search or self.error)


class Answer(NamedTuple):
    """Holds the page for a request, and the offset of what was sought if it was found."""

    request: Request
    page: LogPage
    found: int | None = None


class LogSource:
    """Reads pages for one pane, and remembers its place between requests."""

    def __init__(self, deck: Deck) -> None:
        self._deck = deck
        self._opened: tuple[str, int] | None = None
        self._pager: Pager | None = None
        self._last: Answer | None = None

    def answer(self, request: Request, abandoned: Callable[[], bool]) -> Answer | None:
        """Read the page that was asked for. Return None if the last answer still holds."""
        try:
            answer = self._read(request, abandoned)
        except FileNotFoundError:
            answer = Answer(request, LogPage(note="There is no log yet, or it was deleted."))
        except EXPECTED_ERRORS as error:
            answer = Answer(request, LogPage(note=f"Cannot read the log: {error}"))
        finally:
            if self._pager:
                self._pager.file.close()
        if self._last and answer.request is self._last.request and answer == self._last:
            return None
        self._last = answer
        return answer

    def _read(self, request: Request, abandoned: Callable[[], bool]) -> Answer:
        if not request.attempt:
            return Answer(request, LogPage(note="It has not started yet."))
        if self._pager is None or self._opened != request[:2]:
            if (log := self._deck.log(request.ref, request.attempt)) is None:
                return Answer(request, LogPage(note="This job has no log."))
            self._pager, self._opened = Pager(LogLines(log)), request[:2]
        pager, last = self._pager, self._last
        changed = pager.refresh()
        if last and last.request is request and last.page.lines:
            page = last.page
            if request.seeks or not changed:
                return last
            if request.anchor is not None and page.end < page.size <= pager.file.size:
                return last._replace(page=page._replace(size=pager.file.size))  # grew elsewhere
        found = self._seek(request, pager.file, abandoned)
        anchor = request.anchor if found is None else found
        return Answer(request, pager.tail() if anchor is None else pager.around(anchor), found)

    def _seek(self, request: Request, file: LogLines, abandoned: Callable[[], bool]) -> int | None:
        if search := request.search:
            start = min(search.start, file.size)
            past_it = search.backwards == search.inclusive
            start = min(file.size, file.line_end(start) + 1) if past_it else file.line_start(start)
            return find(file, search.text, start, backwards=search.backwards, abandoned=abandoned)
        if not request.error:
            return None
        job = self._deck.job(request.ref)
        if job.diagnosis and job.attempt == request.attempt:
            if job.diagnosis.offset is not None:
                return job.diagnosis.offset
            if job.diagnosis.line:
                return offset_of_line(file, job.diagnosis.line)
        finds = (
            find(file, sign, file.size, backwards=True, abandoned=abandoned)
            for sign in _SIGNS_OF_ERROR
        )
        return next((offset for offset in finds if offset is not None), None)
