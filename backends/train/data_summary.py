"""Puts the facts about a run's data into words, for a dry run and for the top of a log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gpudeck.backends.protocol.events import QUOTE
from gpudeck.common.units import plural

_LONGEST = 600  # the characters that are shown of one piece of an example
_MOST_PIECES = 12


def summary_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that describe `data` and `eval_data`."""
    data = facts["data"]
    yield from _counts(data, "To train on")
    if data.get("held_out"):
        yield f"  Of these, {data['held_out']:,} are held out to evaluate on."
    if "eval_data" in facts:
        yield from _counts(facts["eval_data"], "To evaluate on", said=data)
    if (overlap := data.get("overlap")) and overlap["rows"]:
        yield (
            f"Also in training are {overlap['rows']:,} of the {plural(overlap['of'], 'row')} to "
            "evaluate on, so the scores will look better than they are. The first is:"
        )
        first = overlap["first"][0]
        yield quoted(first.get("text") or first["prompt"])
    yield from _examples(data)


def quoted(text: str) -> str:
    """Return a user's text as one line of a log, which is not read for metrics or errors."""
    return QUOTE + _escaped(text)


def _counts(
    data: Mapping[str, Any], title: str, said: Mapping[str, Any] | None = None
) -> Iterator[str]:
    """Yield the counts of one table, without the remarks that were `said` of another."""
    rows = plural(data["rows"], "row")
    of = f"a sample, the first {rows}," if data.get("sample") else rows
    reused = " They were tokenised by an earlier run." if data.get("reused") else ""
    yield f"{title}: {data['used']:,} of {of} from {', '.join(data['sources'])}.{reused}"
    for reason, count in data["dropped"].items():
        yield f"  Left out {plural(count, 'row')}: {reason}."
    if data["first_bad_row"]:
        yield f"  The first bad row is {data['first_bad_row']}"
    if lengths := data["lengths"]:
        yield (
            f"  They have {lengths['min']:,} to {lengths['max']:,} tokens. Half have up to "
            f"{lengths['median']:,}, and 95% up to {lengths['p95']:,}."
        )
    if data["cut"]:
        yield (
            f"  Cut {plural(data['cut'], 'row')} short, which leaves out "
            f"{plural(data['cut_tokens'], 'token')}. The limit on length is {data['max_length']}."
        )
    if not said or said["columns"] != data["columns"]:
        roles = data["columns"].items()
        named = ", ".join(name if name == role else f"{name} as {role}" for name, role in roles)
        yield f"  Columns: {named}."
    if unused := [n for n in data["unused_columns"] if not said or n not in said["unused_columns"]]:
        yield f"  Unused columns: {', '.join(unused)}."
    yield from (f"  {note}" for note in data["notes"] if not said or note not in said["notes"])


def _examples(data: Mapping[str, Any]) -> Iterator[str]:
    if data["marked"]:
        yield "The first examples, with the trained part in ⟦ ⟧:"
        for example, pieces in zip(data["examples"], data["marked"], strict=False):
            shown = [f"⟦{_short(text)}⟧" if loss else _short(text) for text, loss in pieces]
            if len(shown) > _MOST_PIECES:
                shown[_MOST_PIECES - 2 : -2] = [" … "]
            label = {True: "(good) ", False: "(bad) ", None: ""}[example.get("label")]
            yield quoted(label + "".join(shown))
        return
    yield "The first examples:"
    for example in data["examples"]:
        for part, text in example.items():
            yield quoted(
                f"{part + ':':9} " + (_short(text) if part == "prompt" else f"⟦{_short(text)}⟧")
            )


def _short(text: str) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}"


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
