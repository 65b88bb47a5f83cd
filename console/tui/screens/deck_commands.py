"""Gives the palette the commands of the command line that have no key of their own."""

from __future__ import annotations

import glob
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gpudeck.common.options import duration
from gpudeck.common.units import format_size, plural
from gpudeck.common.words import split
from gpudeck.console.cli.commands.gc import USUAL_AGE, parse_age
from gpudeck.console.cli.commands.limit import parse_cap
from gpudeck.console.tui.background import ActionQueue
from gpudeck.console.tui.screens import findings
from gpudeck.console.tui.screens.confirm import Confirm
from gpudeck.console.tui.screens.findings import FindingsScreen
from gpudeck.console.tui.screens.metrics import MetricsScreen
from gpudeck.console.tui.screens.question import ask
from gpudeck.widgets.choices import Choice

if TYPE_CHECKING:
    from gpudeck.console.tui.screens.job_actions import JobActionsScreen
    from gpudeck.engine.deck import Deck
    from gpudeck.engine.model.job import Job, JobRow
    from gpudeck.widgets.sections import Sections

T = TypeVar("T")

# Not `-m`, which would let a file in the current folder stand in for one of Python's own.
_GPUDECK = "import sys; del sys.path[0]; from gpudeck.console.main import main; sys.exit(main())"


class DeckCommands:
    """Runs those commands over a screen, whose queue `narrow` filters."""

    def __init__(self, screen: JobActionsScreen, narrow: Callable[[str], None]) -> None:
        self._screen, self._narrow = screen, narrow
        self._app, self._deck = screen.app, screen.app.deck

    def choices(self) -> Iterator[Choice]:
        """Yield a choice for each command, under the words that the command line knows it by."""
        deck, show, daemon = self._deck, self._show, self._control_daemon
        for command, name, run in (
            ("run --search", "Search for the best values", self._search),
            ("shell", "Wait for GPUs, then open a shell with them", self._shell),
            ("ls --since", "List what ended lately, on Slurm too", self._look_back),
            ("wait", "Ring when the chosen jobs have ended", self._wait),
            ("report", "Write a table of the chosen runs", partial(self._write, "results.md")),
            ("plot", "Write a figure of the chosen runs", partial(self._write, "curves.pdf")),
            ("import", "Add past runs from their logs or folders", self._import),
            ("inspect", "Read any log or run folder", self._inspect),
            ("limit --group", "Limit the GPUs of this job's group", self._limit_group),
            ("", "Show the limits on GPUs", partial(show, "Limits", findings.limits)),
            ("gc", "Free the logs and snapshots of old jobs", self._collect_garbage),
            ("doctor", "Check the machine and set-up", partial(show, "Doctor", findings.checks)),
            ("daemon status", "Say if the daemon runs", partial(daemon, lambda: None)),
            ("daemon start", "Start the daemon", partial(daemon, deck.start_daemon)),
            (
                "daemon stop",
                "Stop the daemon; jobs keep running",
                partial(daemon, deck.stop_daemon),
            ),
            ("daemon install", "Have the daemon start at boot", self._install_daemon),
        ):
            yield Choice(name, run, command=command)

    def _apart(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Do slow work on a thread of its own, where it holds up no cancel."""
        queue = ActionQueue(self._app, lambda error: self._app.tell(str(error), severity="error"))
        queue.run(work, done)
        queue.finish(0)

    def _show(self, heading: str, find: Callable[[Deck], Sections | str]) -> None:
        self._app.push_screen(FindingsScreen(heading, find))

    def _chosen(self) -> list[JobRow]:
        if not (jobs := list(self._screen.chosen)):
            self._app.tell("Choose some jobs in the queue first.")
        return jobs

    def _search(self) -> None:
        from gpudeck.console.tui.forms.filled import Start
        from gpudeck.console.tui.screens.form import JobForm

        texts = {"search": "lr=1e-5:1e-2:log", "trials": "20", "select": "eval_loss:min"}
        self._app.push_screen(JobForm(Start("command", texts), self._screen.queued))

    def _shell(self) -> None:
        def run(options: str) -> None:
            command = [sys.executable, "-c", _GPUDECK, "shell", *split(options, key="options")]
            environment = {**os.environ, "GPUDECK_HOME": self._deck.folder.home}
            with self._app.suspend():  # a process of its own, since srun replaces it on Slurm
                print("`exit` returns to the console, and so does Ctrl+C while it waits.")
                handler = signal.signal(signal.SIGINT, lambda *_: None)
                with suppress(OSError, EOFError):  # the console would not come back after an error
                    if subprocess.call(command, env=environment) not in (0, 130):
                        input("Press Enter to return to the console.")
                signal.signal(signal.SIGINT, handler)

        has_gpus = self._app.monitor.cluster or getattr(self._app.monitor.gpus, "gpus", None)
        ask(self._app, "A shell with the job options", run, f"--gpus {1 if has_gpus else 0}")

    def _look_back(self) -> None:
        def look(text: str) -> None:
            monitor, seconds = self._app.monitor, parse_age(text)
            self._narrow(f"since:{duration.format(seconds)}")
            self._apart(partial(monitor.look_back, seconds), lambda _: monitor.refresh_soon())

        ask(self._app, "List the unfinished, and what ended within", look, "7d")

    def _wait(self) -> None:
        def ring(ended: list[JobRow]) -> None:
            states = [job.state for job in ended]
            counts = (f"{states.count(state)} {state}" for state in dict.fromkeys(states))
            self._app.tell(f"{', '.join(counts)}.", "The wait is over", "warning")
            self._app.bell()

        if jobs := self._chosen():
            self._app.tell(f"Waiting for {plural(len(jobs), 'job')}.")
            self._apart(partial(self._deck.wait_rows, jobs), ring)

    async def _write(self, usual: str) -> None:
        if jobs := self._chosen():
            await self._app.push_screen(screen := MetricsScreen([job.ref for job in jobs]))
            await screen.action_write(usual)

    def _import(self) -> None:
        def read(words: list[str]) -> list[Job]:
            return self._deck.import_runs(*(path for word in words for path in _expanded(word)))

        def done(jobs: list[Job]) -> None:
            self._app.tell(f"Imported {plural(len(jobs), 'run')}.")
            self._app.monitor.refresh_soon()
            self._screen.queued(jobs)

        def start(text: str) -> None:
            self._apart(partial(read, split(text, key="paths")), done)

        ask(self._app, "Import the logs or folders", start, completer="path")

    def _inspect(self) -> None:
        def show(text: str) -> None:
            path = os.path.expanduser(" ".join(split(text, key="path")))
            self._show("Inspect", partial(findings.past_run, path))

        ask(self._app, "Read the log or folder", show, completer="path")

    def _limit_group(self) -> None:
        def limit(text: str) -> None:
            cap = parse_cap(text)
            said = "has no limit" if cap is None else f"is limited to {plural(cap, 'GPU')}"
            work = partial(self._deck.limit, cap, group)
            self._app.actions.run(work, lambda _: self._app.tell(f"{group} {said}."))

        groups = {job.group for job in self._screen.chosen}
        if len(groups) == 1 and (group := groups.pop()):
            ask(self._app, f"Most GPUs for {group}, or none", limit)
        else:
            self._app.tell("Go to a group in the queue first, or to one of its jobs.")

    def _collect_garbage(self) -> None:
        app = self._app

        def collect(age: float, dry_run: bool) -> str:
            freed = self._deck.collect_garbage(age, dry_run=dry_run)
            what = f"{plural(freed.logs, 'log')} and {plural(freed.snapshots, 'snapshot')}"
            return f"{format_size(freed.bytes)}: {what}" if freed.logs or freed.snapshots else ""

        def confirm(age: float, what: str) -> None:
            def free() -> None:
                work = partial(collect, age, False)
                app.deletions.run(work, lambda what: app.tell(f"Freed {what or 'nothing'}."))

            if what:
                note = "Results, metrics and outputs are kept."
                app.push_screen(Confirm(f"Free {what}?", (), note, free))
            else:
                app.tell("There is nothing that old to free.")

        def plan(text: str) -> None:
            age = parse_age(text)
            app.deletions.run(partial(collect, age, True), partial(confirm, age))

        ask(self._app, "Free the logs of jobs older than", plan, duration.format(USUAL_AGE))

    def _control_daemon(self, act: Callable[[], None]) -> None:
        def control() -> str:
            act()
            return findings.daemon(self._deck)

        self._apart(control, self._app.tell)

    def _install_daemon(self) -> None:
        install = partial(self._show, "Daemon", lambda deck: deck.install_daemon())
        note = "The queue then carries on after a reboot."
        self._app.push_screen(Confirm("Start the daemon at boot?", (), note, install))


def _expanded(word: str) -> list[str]:
    """Return the paths that a shell would make of a word, unless it names one as it is."""
    path = os.path.expanduser(word)
    return [path] if os.path.exists(path) else sorted(glob.glob(path)) or [path]
