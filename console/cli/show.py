"""`gpudeck show`."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Iterator, Mapping
from typing import Any

from gpudeck.common.units import format_duration, format_size, plural
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.choosing import one_job
from gpudeck.console.cli.listing import progress_text
from gpudeck.console.cli.output import (
    STATE_STYLES,
    Cell,
    number,
    open_deck,
    print_json,
    print_table,
    terminal_width,
)
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.options import option_text
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.run import Best, Diagnosis, Progress
from gpudeck.engine.reports.gathering import report

Line = tuple[str, Cell | None]
_SNAPSHOT_LINES = {
    "edited_but_frozen": "Ran as queued",
    "changed_since_submit": "Changed since",
    "changed_while_running": "Changed during",
    "live_commands": "Ran live code",
}


def show(arguments: Arguments) -> int:
    deck = open_deck()
    deck.catch_up()
    job = one_job(deck, arguments)
    if arguments.flags.get("json"):
        print_json(job.to_json())
    else:
        print_lines(_lines(job, _scores(deck, job)))
    return 0


def _scores(deck: Deck, job: Job) -> str:
    """What the evaluations of its model found. They are jobs of their own."""
    if job.kind == "eval":
        return ""
    return "".join(
        f"{_figures(run.scores)}  (by {', '.join(run.evaluated_by)})"
        for run in report(deck, [job.ref], replaced_too=True)
        if run.scores
    )


def _figures(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name}={number(value)}" for name, value in values.items())


def print_lines(lines: Iterator[Line]) -> None:
    """On a terminal, text wraps between words. A command stays whole, so that it can be copied."""
    given = [(label, value) for label, value in lines if value]
    room = (terminal_width() or 0) - max(len(label) for label, _ in given) - 2
    rows: list[tuple[Cell, Cell]] = []
    for label, value in given:
        text, style = (value, None) if isinstance(value, str) else value
        parts = [text]
        if room >= 20 and label != "Command":
            parts = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
        rows += [(("" if n else label, "bold"), (part, style)) for n, part in enumerate(parts)]
    print_table(("", ""), rows)


def run_lines(
    progress: Progress | None,
    metrics: Mapping[str, float],
    best: Best | None,
    diagnosis: Diagnosis | None,
    params: Mapping[str, Any],
    provenance: Mapping[str, Any] | None,
) -> Iterator[Line]:
    yield "Progress", progress_text(progress, running=bool(progress and progress.eta))
    yield "Metrics", _figures(metrics)
    if best:
        step = "" if best.step is None else f" at step {best.step}"
        yield "Best", f"{best.metric or 'metric'} {number(best.value)}{step}"
        yield "Checkpoint", best.checkpoint
    if diagnosis:
        yield "Cause", (diagnosis.cause, "red")
        yield f"Line {diagnosis.line}" if diagnosis.line else "Evidence", diagnosis.evidence
        yield "Advice", diagnosis.advice
    yield "Params", "  ".join(f"{name}={value}" for name, value in params.items())
    facts = provenance or {}
    if (git := facts.get("git")) and git.get("commit"):
        edits = " with uncommitted changes" if git.get("dirty") else ""
        yield "Code", f"{git['commit'][:12]}{edits} {git.get('remote') or ''}"
        yield "Not in git", ", ".join(git.get("untracked") or ())
    for key, label in _SNAPSHOT_LINES.items():
        yield label, ", ".join((facts.get("snapshot") or {}).get(key) or ())
    python = facts.get("python") or {}
    yield "Python", " ".join(filter(None, (python.get("version"), python.get("executable"))))
    yield "Host", facts.get("host")


def _lines(job: Job, scores: str) -> Iterator[Line]:
    yield "Job", f"#{job.ref} {job.name}" + (f", in group {job.group}" if job.group else "")
    state = f"{job.state}: {job.reason}" if job.reason else job.state
    yield "State", (state, STATE_STYLES.get(job.state))
    yield "Command", job.command_line
    yield "Folder", job.cwd
    yield "Output", job.output
    shown = {k: v for k, v in job.options.items() if k not in ("name", "group", "cwd", "output")}
    yield "Options", "  ".join(f"{name}={option_text(name, v)}" for name, v in shown.items())
    yield "Queued", _clock(job.submitted_at)
    for attempt in job.attempts:
        took = format_duration((attempt.ended_at or time.time()) - attempt.started_at)
        kind = "simulated GPU" if job.simulated else "GPU"
        gpus = f" on {kind} {','.join(map(str, attempt.gpus))}" if attempt.gpus else ""
        code = "" if attempt.exit_code is None else f", exit code {attempt.exit_code}"
        why = f" ({attempt.reason})" if attempt.reason not in (None, code[2:]) else ""
        started = _clock(attempt.started_at)
        yield f"Attempt {attempt.number}", f"{started}, {took}{gpus}: {attempt.state}{code}{why}"
    yield "Log", job.log
    sizes = zip(job.peak, ("RAM", f"on {plural(len(job.gpus), 'GPU')}"), strict=True)
    yield "Peak", ", ".join(f"{format_size(size)} {what}" for size, what in sizes if size)
    yield from job.links.items()
    yield "Scores", scores
    yield from run_lines(
        job.progress, job.metrics, job.best, job.diagnosis, job.params, job.provenance
    )


def _clock(seconds: float) -> str:
    return time.strftime("%F %T", time.localtime(seconds))


COMMANDS = {
    "show": Command(show, "Print one job in full", "JOB", "gpudeck show 12", (*FILTERS, JSON)),
}
