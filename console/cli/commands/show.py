"""`gpudeck show`: print one job in full."""

from __future__ import annotations

import time
from collections.abc import Iterator

from gpudeck.common.units import format_duration, format_size, plural
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.job_selection import one_job
from gpudeck.console.cli.output import (
    STATE_STYLES,
    open_deck,
    print_json,
)
from gpudeck.console.cli.run_summary import Line, metrics_text, print_lines, run_lines
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import option_text
from gpudeck.engine.model.warning import NOT_WATCHED


def show(arguments: Arguments) -> int:
    deck = open_deck()
    deck.catch_up()
    job = one_job(deck, arguments)
    if arguments.flags.get("json"):
        print_json(job.to_json())
    else:
        print_lines(_lines(job, _scores(deck, job), _disk(deck, job)))
    return 0


def _disk(deck: Deck, job: Job) -> str:
    """Measure the job's output, for as long as anyone would wait."""
    return "".join(use.size for use in deck.disk_use(job, timeout=0.5)) if job.managed else ""


def _scores(deck: Deck, job: Job) -> str:
    """Describe the scores that evaluation jobs gave this job's model."""
    if job.kind == "eval" or not job.managed:
        return ""
    return "".join(
        f"{metrics_text(run.scores)}  (by {', '.join(run.evaluated_by)})"
        for run in deck.report(job, all=True)
        if run.scores
    )


def _lines(job: Job, scores: str, disk: str) -> Iterator[Line]:
    yield "Job", f"#{job.ref} {job.name}" + (f", in group {job.group}" if job.group else "")
    state = f"{job.state}: {job.reason}" if job.reason else job.state
    yield "State", (state, STATE_STYLES.get(job.state))
    if job.stale:
        yield "Stale", (f"{job.stale}. `gpudeck retry {job.ref}` runs it again.", "yellow")
    for warning in job.warnings:
        yield "Warning", (warning.text, "yellow")
    yield "Tags", ", ".join(job.tags)
    for number, line in enumerate((job.note or "").splitlines()):
        yield "" if number else "Note", line
    yield "Hangs", NOT_WATCHED if job.has_counter is False else None
    yield "Command", job.command_line
    yield "Folder", job.cwd
    yield "Output", job.output
    yield "Disk", disk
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
    yield "Usage", ", ".join(job.usage.phrases())
    yield from job.links.items()
    yield "Scores", scores
    yield from run_lines(
        job.progress, job.metrics, job.best, job.diagnosis, job.params, job.provenance
    )


def _clock(seconds: float) -> str:
    return time.strftime("%F %T", time.localtime(seconds))


COMMAND = Command(
    show,
    "Print one job in full",
    "JOB",
    "gpudeck show 12",
    (*FILTERS, JSON),
    completer="job",
)
