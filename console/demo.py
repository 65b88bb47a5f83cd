"""`gpudeck demo`: run a small real experiment on a deck of its own."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpudeck.backends.protocol.paths import PACKAGE
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text, write_atomic
from gpudeck.common.units import format_duration
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.outcomes import report_outcomes
from gpudeck.console.cli.output import number, print_json, print_table, say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import STARTED, WAITING

EXPERIMENT = f"{PACKAGE}/backends/demo/experiment.yaml"
SIMULATED = "4x24GiB"


def demo(arguments: Arguments) -> int:
    with Deck(warn=say) as users_deck:  # only its settings are read
        venv = users_deck.training_venv(arguments.flags.get("venv"), purpose="demo")
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    headless = arguments.flags.get("headless") or arguments.flags.get("json") or not terminal
    with _demo_folder(arguments.flags.get("dir")) as folder, _own_deck(folder) as deck:
        jobs = deck.submit(_write_experiment(folder, venv), force=True)
        if headless:
            _print_progress(deck, jobs)
        else:
            from gpudeck.console.tui.launch import run_console

            run_console(deck, title="demo", roam=True)
        jobs = deck.jobs(jobs)
        if arguments.flags.get("json"):
            print_json([job.to_json() for job in jobs])
        elif any(job.state in (*STARTED, "queued") for job in jobs):
            say("The demo was left before its end, and its jobs are cancelled.")
            return 0
        else:
            _print_results(jobs)
        return report_outcomes(deck, deck.rows(jobs))


def _write_experiment(folder: str, venv: str | None) -> str:
    path, text = f"{folder}/demo.yaml", read_text(EXPERIMENT)
    if venv:  # its first job imports gpudeck, which that environment need not have
        library = f"{folder}/deck/lib"
        shutil.rmtree(library, ignore_errors=True)
        os.makedirs(library)
        os.symlink(PACKAGE, f"{library}/gpudeck")
        defaults = {"venv": venv, "env": {"PYTHONPATH": library}}
        text += f"\nvars: {{python: python}}\ndefaults: {json.dumps(defaults)}\n"
    if os.path.exists(path) and read_text(path) != text:
        raise UserError(f"{path} is not as this demo would write it. Choose another --dir.")
    write_atomic(path, text)
    return path


@contextmanager
def _demo_folder(chosen: str | None) -> Iterator[str]:
    """Provide the folder that the user chose, or else a temporary one."""
    if chosen is None:
        with tempfile.TemporaryDirectory(prefix="gpudeck-demo-") as folder:
            yield folder
        return
    folder = os.path.abspath(os.path.expanduser(chosen))
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot create {folder}: {error.strerror}.") from None
    if os.path.exists(f"{folder}/demo.yaml") and not os.path.isdir(f"{folder}/deck"):
        raise UserError(f"{folder} has a demo.yaml of its own. Choose another --dir.")
    yield folder
    say(f"The demo's models are in {folder}/runs, and its deck is GPUDECK_HOME={folder}/deck.")


@contextmanager
def _own_deck(folder: str) -> Iterator[Deck]:
    """Open a deck in the demo's folder, and stop all that runs on it afterwards.

    The user's own deck and settings play no part.
    """
    os.environ.update(GPUDECK_HOME=f"{folder}/deck", GPUDECK_CONFIG=os.devnull, HF_HUB_OFFLINE="1")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with Deck(warn=say) as deck:
        if sum(gpu.available for gpu in deck.gpus()) == 0:  # it then trains on the CPU
            os.environ["GPUDECK_SIMULATE"] = SIMULATED
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        # The models are tiny, and two of them train at once.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        try:
            yield deck
        finally:
            for states in (WAITING, STARTED):
                if rows := deck.rows(state=states):
                    deck.cancel(rows)
            deck.wait_rows()
            deck.stop_daemon()
            shutil.rmtree(deck.folder.runtime(), ignore_errors=True)


def _print_progress(deck: Deck, jobs: list[Job]) -> None:
    """Print each change of state until no job is queued or running."""
    states, started = {job.id: "queued" for job in jobs}, time.monotonic()
    while any(state in ("queued", "running") for state in states.values()):
        time.sleep(0.2)
        deck.catch_up()
        for row in deck.rows(jobs):
            if states[row.id] != row.state:
                states[row.id] = row.state
                say(f"{format_duration(time.monotonic() - started):>5}  {row.name}: {row.state}")


def _print_results(jobs: list[Job]) -> None:
    rows = [
        (
            job.name,
            job.state,
            format_duration(job.ended_at - job.started_at)
            if job.started_at and job.ended_at
            else "",
            number(job.metrics.get("loss") if job.kind == "train" else None),
            number(job.metrics.get("eval_loss", job.metrics.get("eval_nll"))),
        )
        for job in jobs
    ]
    print_table(("JOB", "STATE", "TIME", "LOSS", "HELD-OUT LOSS"), rows)


COMMAND = Command(
    demo,
    "Train, merge, export and score a tiny model, with the console on it",
    "",
    "gpudeck demo",
    (
        Flag("headless", "Print the progress instead of opening the console"),
        Flag("dir", "Work in this folder, and keep it", "DIR", completer="folder"),
        Flag("venv", "Train in this conda environment or venv", "NAME|PATH", completer="venv"),
        JSON,
    ),
    notes="It needs no network and no GPU, and leaves your own deck alone.",
)
