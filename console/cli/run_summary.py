"""Describes a run in labelled lines, for `show` and `inspect`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from gpudeck.console.cli.output import (
    Cell,
    number,
    print_table,
    progress_text,
    terminal_width,
)
from gpudeck.engine.model.run import Best, Diagnosis, Progress

Line = tuple[str, Cell | None]


_SNAPSHOT_LINES = {
    "edited_but_frozen": "Ran as queued",
    "changed_since_submit": "Changed since",
    "changed_while_running": "Changed during",
    "live_commands": "Ran live code",
}


def print_lines(lines: Iterator[Line]) -> None:
    """Print the lines that have a value, each beside its label.

    On a terminal, text wraps between words. A command stays whole, so that it can be copied.
    """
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
    """Yield the lines on a run's progress, results, failure and origin."""
    yield "Progress", progress_text(progress, running=bool(progress and progress.eta))
    yield "Metrics", metrics_text(metrics)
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


def metrics_text(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name}={number(value)}" for name, value in values.items())
