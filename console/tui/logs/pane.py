"""Joins a log view to a job's log, and adds search, the error and earlier attempts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from gpudeck.console.tui.background import Feed
from gpudeck.console.tui.logs.source import Answer, LogSource, Request, Search
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.drawing.text import Line, join
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.log.page import search_pattern
from gpudeck.widgets.log.view import LogView
from gpudeck.widgets.states import badge, job_title

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp

# Seconds between reads. Scrolling repaints every row, so a chatty log is read less often.
_QUIET, _SCROLLING = 0.5, 1.0


class LogPane(LogView):
    """Shows one job's log, which it reads on a thread of its own."""

    app: BaseApp
    BINDINGS: ClassVar[Keys] = [
        key("n", "log.next", "The next match", "next", action="search_again(False)"),
        key("N", "log.previous", "The previous match", "previous", action="search_again(True)"),
        key("E", "log.error", "Jump to the error", "error"),
        key("[", "log.earlier", "The attempt before", "earlier", action="attempt(-1)"),
        key("]", "log.later", "The attempt after", "later", action="attempt(1)"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self.job: JobRow | None = None
        self.search_text = ""
        self._earlier: int | None = None  # the attempt in view, if it is not the latest
        self._request: Request | None = None
        self._problem: str | None = None
        self._source = LogSource(self.app.deck)
        self._feed = Feed(self, self._fetch, self._take, _QUIET)

    def on_mount(self) -> None:
        self._feed.start()
        self.set_interval(2, self._check_feed)

    def _check_feed(self) -> None:
        if (problem := self._feed.problem) != self._problem:
            self._problem = problem
            self.redraw()

    def on_unmount(self) -> None:
        self._request = None
        self._feed.stop()

    def follow_job(self, job: JobRow | None) -> None:
        """Show this job's log, starting afresh if the job or its attempt is another."""
        before, self.job = self.job, job
        if before is None or job is None or before.ref != job.ref:
            self._earlier = None
        wanted = job and (job.ref, self._attempt)
        if wanted != (self._request and self._request[:2]):
            self.reset()
            self.want_page()
        elif before and job and (before.state, before.name) != (job.state, job.name):
            self.redraw()

    @property
    def _attempt(self) -> int:
        return self._earlier or (self.job.attempt if self.job else 0)

    def want_page(self, **seek: Any) -> None:
        job = self.job
        self._request = job and Request(job.ref, self._attempt, self.anchor_offset, **seek)
        self._feed.poke()

    def _fetch(self) -> Answer | None:
        request = self._request
        return request and self._source.answer(request, lambda: self._request is not request)

    def _take(self, answer: Answer) -> None:
        request, page, found = answer
        if request is not self._request:
            return
        scrolled = (
            page.lines[-1:] and self.page.lines[-1:] and page.lines[-2:-1] != self.page.lines[-2:-1]
        )
        self._feed.interval = _SCROLLING if scrolled else _QUIET
        if found is None:
            self.show(page)
        else:
            self.reveal(page, found)
        if request.seeks:
            self.want_page()
            self.redraw()
            if found is None:
                sought = f"'{request.search.text}' is not" if request.search else "No error shows"
                self.app.tell(f"{sought} in this log.")

    def caption(self) -> Line:
        parts = [job_title(self.job)]
        if self.job and self.job.attempt > 1:
            ink = "warning" if self._earlier else "muted"
            parts.append([(f"attempt {self._attempt} of {self.job.attempt}", ink)])
        if self.search_text:
            parts.append([(f"/{self.search_text}", "warning")])
        return join(parts)

    def status(self) -> Line:
        if self._request and self._request.seeks:
            return [("searching", "warning")]
        if self._problem:
            return [(f"! {self._problem}", "warning")]
        if self.job is None or self._earlier:
            return []
        if self.job.state != "running":
            return badge(self.job.state)
        return [
            ("● following", "success") if self.anchor_offset is None else ("‖ scrolled", "warning")
        ]

    def highlight(self, text: str) -> None:
        """Mark the text wherever it is in view, without moving."""
        self.search_text, self.search = text, search_pattern(text) if text else None
        self.marked = None
        self.redraw()
        self.refresh_bindings()

    def search_for(self, text: str) -> None:
        """Go to the text: upwards while following, for the latest match, and else downwards."""
        self.highlight(text)
        if text:
            self.action_search_again(backwards=self.anchor_offset is None)

    def action_search_again(self, backwards: bool) -> None:
        if lines := self.lines_in_view:
            marked = self.marked if self.marked_line in lines else None
            start = lines[-1 if backwards else 0].offset if marked is None else marked
            self.want_page(search=Search(self.search_text, start, backwards, marked is None))
            self.redraw()

    def action_error(self) -> None:
        self.want_page(error=True)
        self.redraw()

    def action_attempt(self, step: int) -> None:
        if self.job:
            attempt = self._attempt + step
            self._earlier = attempt if attempt < self.job.attempt else None
            self.follow_job(self.job)
            self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "attempt":
            return self._attempt > 1 if parameters == (-1,) else self._earlier is not None
        return action != "search_again" or bool(self.search_text)

    def copy(self) -> None:
        self.app.copy("\n".join(line.text for line in self.lines_in_view), "the lines in view")
