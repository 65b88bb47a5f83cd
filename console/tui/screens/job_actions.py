"""Defines the keys that act on jobs, for every screen that shows some."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from textual.binding import Binding

from gpudeck.common.options import integer
from gpudeck.common.units import plural
from gpudeck.console.tui.background import EXPECTED_ERRORS
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import ENDED, STARTED, WAITING, State
from gpudeck.widgets.choices import Choice
from gpudeck.widgets.keys import Keys, key

_NOT_STARTED = (1, 2, 127)  # srun's exit statuses, and the node's
_NEVER_OPENED = 12.0  # seconds; Slurm gives up on a step after ten
_RESULTS_GO = "Results are replaced, and outputs may be too."
_UNFINISHED = WAITING | STARTED
_FOR_OUR_OWN = ("job.retry", "job.pause", "job.edit", "job.remove")
# The keys that suit only some states, and what they then do.
_HINTS: dict[str | None, dict[State, str]] = {
    "job.cancel": dict.fromkeys(_UNFINISHED, "cancel"),
    "job.retry": dict.fromkeys(ENDED, "retry"),
    "job.hold": {**dict.fromkeys(WAITING, "hold"), "held": "release"},
    "job.pause": {"running": "pause", "paused": "resume"},
    "job.edit": dict.fromkeys(WAITING, "edit"),
    "job.attach": dict.fromkeys(STARTED, "shell"),
    "job.metrics": dict.fromkeys(STARTED | ENDED, "metrics"),
    "job.use": dict.fromkeys(("running", "done"), "use"),
    "job.remove": dict.fromkeys(ENDED, "remove"),
}


class JobActionsScreen(DeckScreen):
    """Adds the keys that queue, change and end jobs to a screen."""

    BINDINGS: ClassVar[Keys] = [
        key("n", "job.new", "Queue a new job", "new"),
        key("N", "job.new_kind", "Queue a train, merge, export or eval job, or a file"),
        key("x", "job.cancel", "Cancel; asks first", "cancel"),
        key("r", "job.retry", "Retry; asks first if it has a result", "retry"),
        key("O", "job.retry_stale", "Run the stale results again; asks first"),
        key("h", "job.hold", "Hold or release", "hold"),
        key("p", "job.pause", "Pause or resume", "pause"),
        key("e", "job.edit", "Edit a waiting job, or copy any other", "edit"),
        key("d", "job.remove", "Remove, with its log; asks first", "remove"),
        key("m", "job.metrics", "Plot the metrics", "metrics"),
        key("u", "job.use", "Use this run: merge, export, evaluate or train further", "use"),
        key("T", "job.stack", "Show the Python stacks"),
        key("o", "job.attach", "Open a shell where the job runs", "shell"),
        key("#", "job.tag", "Add tags, or take them off"),
        key("i", "job.note", "Write a note"),
        key("B", "job.disk", "Show the disk that the output takes"),
        key("C", "job.trim", "Delete all but the best and newest checkpoints; lists and asks"),
        key("+,=", "job.raise", "Raise the priority", action="shift_priority(1)"),
        key("-", "job.lower", "Lower the priority", action="shift_priority(-1)"),
        key("y", "job.copy", "Copy the command, or a log's lines in view"),
    ]

    @property
    def job(self) -> JobRow | None:
        """Return the one job that is in view."""
        raise NotImplementedError

    @property
    def chosen(self) -> Sequence[JobRow]:
        """Return the jobs that an action applies to."""
        return [self.job] if self.job else []

    @property
    def has_marks(self) -> bool:
        """Whether the chosen jobs were marked one by one."""
        return False

    def acted(self) -> None:
        """Respond to an action having been taken on the chosen jobs."""

    def queued(self, jobs: Sequence[Job]) -> None:
        """Respond to the user having queued these jobs."""

    def hint(self, binding: Binding) -> str:
        if binding.id not in _HINTS:
            return binding.description
        if self.job and not self.job.managed and binding.id in _FOR_OUR_OWN:
            return ""
        return _HINTS[binding.id].get(self.job.state, "") if self.job else ""

    def _chosen_in(self, states: Collection[State], verb: str) -> list[JobRow]:
        """Return the chosen jobs that are in these states. If none is, tell the user."""
        chosen = self.chosen
        jobs = [job for job in chosen if job.state in states]
        if chosen and not jobs:
            why = f"it is {chosen[0].state}" if len(chosen) == 1 else "none is in a state for that"
            self.app.tell(f"Cannot {verb} {_named(chosen)}: {why}.")
        return jobs

    def _apply(self, call: Callable[..., object], jobs: Sequence[JobRow], done: str) -> None:
        def report(_: object) -> None:
            self.app.monitor.refresh_soon()
            self.app.tell(f"{done} {_named(jobs)}.")

        if jobs:
            self.app.actions.run(partial(call, *jobs), report)
            self.acted()

    async def _confirm(
        self, jobs: list[JobRow], verb: str, note: str, then: Callable[[], None]
    ) -> None:
        from gpudeck.console.tui.screens.confirm import Confirm

        if jobs:
            await self.app.push_screen(Confirm(f"{verb} {_named(jobs)}?", jobs, note, then))

    async def action_cancel(self) -> None:
        jobs = self._chosen_in(_UNFINISHED, "cancel")
        note = "Running jobs are stopped." if any(job.state in STARTED for job in jobs) else ""
        cancel = partial(self._apply, self.app.deck.cancel, jobs, "Cancelling")
        await self._confirm(jobs, "Cancel", note, cancel)

    async def action_remove(self) -> None:
        jobs = self._chosen_in(ENDED, "remove")
        remove = partial(self._apply, self.app.deck.remove, jobs, "Removed")
        await self._confirm(jobs, "Remove", "Logs are deleted. Outputs are kept.", remove)

    async def action_retry(self, **how: bool) -> None:
        """Retry the chosen jobs. Among several, those that succeeded are left alone."""
        states = ENDED if len(self.chosen) == 1 else ENDED - {"done", "pruned"}
        jobs = self._chosen_in(states, "retry")
        retry = partial(self._apply, partial(self.app.deck.retry, **how), jobs, "Retrying")
        if any(job.state in ("done", "pruned") for job in jobs):
            await self._confirm(jobs, "Rerun", _RESULTS_GO, retry)
        else:
            retry()

    def action_retry_stale(self) -> None:
        """Run the stale results again: those among the marked jobs, or else all."""

        def ask(jobs: list[JobRow]) -> None:
            retry = partial(self._apply, self.app.deck.retry, jobs, "Retrying")
            if jobs:
                self.call_later(self._confirm, jobs, "Rerun", _RESULTS_GO, retry)
            else:
                self.app.tell("No result is stale.")

        marked = self.chosen if self.has_marks or list(self.chosen) != [self.job] else ()
        self.app.actions.run(partial(self.app.deck.stale, *marked), ask)

    def action_hold(self) -> None:
        jobs = self._chosen_in(WAITING, "hold")
        if free := [job for job in jobs if job.state != "held"]:
            self._apply(self.app.deck.hold, free, "Held")
        else:
            self._apply(self.app.deck.release, jobs, "Released")

    def action_pause(self) -> None:
        jobs = self._chosen_in(STARTED, "pause")
        if running := [job for job in jobs if job.state == "running"]:
            self._apply(self.app.deck.pause, running, "Paused")
        else:
            self._apply(self.app.deck.resume, jobs, "Resumed")

    def action_shift_priority(self, step: int) -> None:
        deck, jobs = self.app.deck, self._chosen_in(_UNFINISHED, "change the priority of")

        def shift() -> None:  # from the store's value: the list lags behind a repeating key
            by_priority: dict[int, list[str]] = {}
            for job in jobs:
                by_priority.setdefault(deck.job(job.ref).priority, []).append(job.ref)
            for priority, refs in by_priority.items():
                deck.set_priority(priority + step, *refs)

        self.app.actions.run(shift, lambda _: self.app.monitor.refresh_soon())

    async def action_new(self) -> None:
        from gpudeck.console.tui.forms.filled import Start
        from gpudeck.console.tui.screens.form import JobForm

        await self.app.push_screen(JobForm(Start("command"), self.queued))

    async def action_new_kind(self, kind: str | None = None) -> None:
        from gpudeck.console.tui.screens.opening_forms import menu_of_new

        await self.app.push_screen(menu_of_new(self.queued, kind))

    async def action_use(self, kind: str | None = None) -> None:
        from gpudeck.console.tui.screens.opening_forms import menu_of_next

        def queued(jobs: Sequence[Job]) -> None:
            self.acted()
            self.queued(jobs)

        if runs := list(self.chosen):
            is_heading = not self.has_marks and runs != [self.job]
            menu = menu_of_next(self.app.deck, runs, _named(runs), is_heading, queued, kind)
            await self.app.push_screen(menu)

    async def action_edit(self) -> None:
        from gpudeck.console.tui.screens.opening_forms import form_of_job

        if self.job:
            await self.app.push_screen(form_of_job(self.app.deck, self.job, self.queued))

    def action_attach(self) -> None:
        """Leave the screen to a shell in the job's surroundings, until that exits."""
        if (job := self.job) is None:
            return
        if job.state not in STARTED:
            self.app.tell(f"Cannot open a shell in {_named([job])}: it is {job.state}.")
            return
        problem, began = None, time.monotonic()
        with self.app.suspend():
            print(f"A shell in {_named([job])}. `exit` returns to the console.", flush=True)
            try:  # the console would not come back after an error
                status = self.app.deck.attach(job.ref)
                if status in _NOT_STARTED and time.monotonic() - began < _NEVER_OPENED:
                    with suppress(EOFError):  # or the console would cover srun's message
                        input("Press Enter to return to the console.")
            except EXPECTED_ERRORS as error:
                problem = str(error)
        if problem:
            self.app.tell(problem, severity="error")

    def action_copy(self) -> None:
        self._with_job(lambda job: self.app.copy(job.command_line, "the command"))

    def _with_job(self, then: Callable[[Job], object]) -> None:
        if self.job:
            self.app.actions.run(partial(self.app.deck.job, self.job.ref), then)

    async def action_metrics(self) -> None:
        from gpudeck.console.tui.screens.metrics import MetricsScreen

        if self.job:
            await self.app.push_screen(MetricsScreen([self.job.ref]))

    async def action_stack(self) -> None:
        from gpudeck.console.tui.screens.stacks import StacksScreen

        if self.job:
            await self.app.push_screen(StacksScreen(self.job))

    async def action_tag(self) -> None:
        from gpudeck.console.tui.screens.prompt import Prompt

        def tag(text: str) -> None:
            words = text.replace(",", " ").split()
            add = [word.removeprefix("+").removeprefix("#") for word in words if word[0] != "-"]
            remove = [word[1:].removeprefix("#") for word in words if word[0] == "-"]
            if words:
                self._apply(
                    partial(self.app.deck.tag, add=add, remove=remove), jobs, "Set the tags of"
                )

        if jobs := list(self.chosen):
            example = "paper adds a tag, and -draft takes one off"
            await self.app.push_screen(Prompt(f"Tag {_short(jobs)}: ", example=example, accept=tag))

    async def action_note(self) -> None:
        from gpudeck.console.tui.screens.prompt import Prompt

        def note(text: str) -> None:
            if text != old:
                done = "Wrote the note of" if text.strip() else "Cleared the note of"
                self._apply(lambda *rows: self.app.deck.note(rows, text), jobs, done)

        if not (jobs := list(self.chosen)):
            return
        notes = {job.note or "" for job in jobs}
        old, example = ("", "this replaces their notes") if len(notes) > 1 else (min(notes), "")
        label = f"Note on {_short(jobs)}: "
        await self.app.push_screen(Prompt(label, old, example=example, accept=note, select=False))

    async def action_disk(self) -> None:
        from gpudeck.console.tui.screens.disk import DiskScreen

        if self.chosen:
            await self.app.push_screen(DiskScreen(self.chosen))

    async def action_trim(self) -> None:
        from gpudeck.console.tui.screens.disk import TrimScreen

        if self.chosen:
            await self.app.push_screen(TrimScreen(self.chosen))

    def commands(self) -> Iterator[Choice]:
        yield from super().commands()
        from gpudeck.console.tui.screens.kind_menu import NEW, NEXT
        from gpudeck.console.tui.screens.question import ask

        for kind, name in NEW.items():
            command = {"command": "run", "file": "submit"}.get(kind, kind)
            yield Choice(name, partial(self.action_new_kind, kind), command=command)
        for kind, name in NEXT.items() if self.chosen else ():
            yield Choice(f"Use this run: {name.lower()}", partial(self.action_use, kind))
        yield Choice(
            "Set the priority",
            partial(ask, self.app, "Priority", self._set_priority),
            command="priority",
        )
        question = "Most GPUs to hold at once, or none"
        yield Choice(
            "Limit our GPUs", partial(ask, self.app, question, self._limit), command="limit"
        )
        fresh = "Retry from the present code and environment"
        yield Choice(fresh, partial(self.action_retry, fresh=True), command="retry --fresh")
        frozen = "Retry with the frozen code, though it was edited"
        yield Choice(
            frozen, partial(self.action_retry, same_code=True), command="retry --same-code"
        )
        for what in ("log", "output", "cwd"):
            name = f"Copy the path of the {'working folder' if what == 'cwd' else what}"
            yield Choice(name, partial(self._with_job, partial(self._copy_path, what)))

    def _copy_path(self, what: str, job: Job) -> None:
        if path := getattr(job, what):
            self.app.copy(path, path)
        else:
            self.app.tell(f"#{job.ref} has no {what}.")

    def _set_priority(self, text: str) -> None:
        change = partial(self.app.deck.set_priority, integer(text))
        self._apply(change, self._chosen_in(_UNFINISHED, "change the priority of"), "Changed")

    def _limit(self, text: str) -> None:
        from gpudeck.console.cli.commands.limit import parse_cap

        gpus = parse_cap(text)
        said = "Lifted the limit." if gpus is None else f"Limited to {plural(gpus, 'GPU')}."
        self.app.actions.run(partial(self.app.deck.limit, gpus), lambda _: self.app.tell(said))


def _short(jobs: Sequence[JobRow]) -> str:
    return f"#{jobs[0].ref}" if len(jobs) == 1 else plural(len(jobs), "job")


def _named(jobs: Sequence[JobRow]) -> str:
    return f"#{jobs[0].ref} {jobs[0].name}" if len(jobs) == 1 else plural(len(jobs), "job")
