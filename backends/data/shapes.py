"""Recognises the shape of a row from its columns, and rewrites it in one that TRL knows.

An example is one of these, where a turn is {"role", "content"}:

    {"text"}                            {"messages": turns}
    {"prompt", "completion"}            both text, or both turns
    {"prompt", "chosen", "rejected"}    likewise; without "prompt" where the answers include it
    {"audio": {"path", "bytes"}, "text"}
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import suggest

Example = dict[str, Any]
Turns = list[dict[str, Any]]

MAX_DEPTH = 64
# The column names that are recognised for each role, the likeliest first.
_NAMES = {
    "text": ("text", "content", "sentence", "transcription", "transcript"),
    "prompt": ("prompt", "question", "query", "input", "instruction"),
    "completion": ("completion", "response", "answer", "output", "reference_response", "label"),
    "messages": ("messages", "conversations", "conversation"),
    "audio": ("audio", "file_name", "audio_filepath", "path", "file"),
    "output": ("output", "response"),
    "input": ("input", "context"),
}
_SPEAKERS = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}


class Shape(NamedTuple):
    """One form of row: the roles that its columns play, and how to make an example of it."""

    needs: tuple[str, ...]
    may_have: tuple[str, ...]
    rewrite: Callable[[Mapping[str, Any]], Example]  # takes values by role; raises ValueError


class ColumnLayout(NamedTuple):
    """A shape, and the column that plays each of its roles."""

    shape: Shape
    columns: dict[str, str]

    def example(self, values: Mapping[str, Any]) -> Example | None:
        """Return the row as an example, or None if it is blank. Raise ValueError if it is bad."""
        by_role = {role: values[column] for role, column in self.columns.items()}
        empty = [role for role, value in by_role.items() if _is_empty(value)]
        if len(empty) == len(by_role):
            return None
        for role in self.shape.needs:
            if role in empty:
                raise ValueError(f"'{self.columns[role]}' is empty")
        return self.shape.rewrite(by_role)


def find_layout(names: Iterable[str], source: DataSource) -> ColumnLayout:
    """Return the first shape for the task that these columns make.

    Raise ValueError, with what to do, if they make none.
    """
    names = list(names)
    present = {_plain(name): name for name in names}
    present |= {name: name for name in names if name in present}  # `text` outranks `Text`
    named = {}
    for role, column in source.columns.items():
        if _plain(column) not in present:
            raise ValueError(f"there is no column '{column}'.{suggest(column, present)}")
        named[role] = column if column in names else present[_plain(column)]
    free = {key: name for key, name in present.items() if name not in named.values()}
    for shape in _SHAPES[source.task]:
        columns = {}
        for role in (*shape.needs, *shape.may_have):
            usual = (free[key] for key in _NAMES.get(role, (role,)) if key in free)
            if found := named.get(role) or next(usual, None):
                columns[role] = found
        if {*shape.needs, *named} <= columns.keys():
            return ColumnLayout(shape, columns)
    raise ValueError(f"the columns are {', '.join(present) or 'none'}. {_ADVICE[source.task]}")


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _is_empty(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _text(value: Any, role: str) -> str:
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"the {role} must be text, not a {type(value).__name__}")
    text = "" if value is None else str(value)
    if not text.isascii() and (half := re.search("[\ud800-\udfff]", text)):
        raise ValueError(f"{half.group()!a} is half of a character, as of a cut emoji")
    return text


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _turns(value: Any) -> Turns:
    if isinstance(value, str):  # as in a CSV cell
        value = _parsed(value)
    if not isinstance(value, list) or not value:
        raise ValueError('messages must be a list like [{"role": "user", "content": "Hello"}]')
    return [_turn(turn, number) for number, turn in enumerate(value, 1)]


def _turn(turn: Any, number: int) -> dict[str, Any]:
    pairs = turn.items() if isinstance(turn, dict) else ()
    given = {key.lower(): value for key, value in pairs if value is not None}
    role = given.pop("role", None) or given.pop("from", None)
    content = given.pop("content", given.pop("value", "" if "tool_calls" in given else None))
    if not isinstance(role, str) or content is None:
        raise ValueError(f"message {number} needs a 'role' and a 'content', or 'from' and 'value'")
    role = role.strip().lower()
    content = content if isinstance(content, list) else _text(content, "content")
    if (given or isinstance(content, list)) and _too_deep([content, *given.values()]):
        raise ValueError(f"message {number} is nested more than {MAX_DEPTH} deep")
    return {"role": _SPEAKERS.get(role, role), "content": content, **given}


def _too_deep(values: list[Any]) -> bool:
    for _ in range(MAX_DEPTH):
        nested = [value for value in values if isinstance(value, list | dict)]
        values = [item for v in nested for item in (v.values() if isinstance(v, dict) else v)]
        if not values:
            return False
    return True


def _as_turns(value: Any, role: str) -> Turns:
    if isinstance(value, list | dict):
        return _turns(value if isinstance(value, list) else [value])
    return [{"role": role, "content": _text(value, "message")}]


def _system(row: Mapping[str, Any]) -> Turns:
    return _as_turns(row["system"], "system") if row.get("system") else []


def _chat(row: Mapping[str, Any]) -> Example:
    turns = _turns(row["messages"])
    if not any(turn["role"] == "assistant" for turn in turns):
        raise ValueError("no message is the assistant's")
    example: Example = {"messages": turns if turns[0]["role"] == "system" else _system(row) + turns}
    if not _is_empty(tools := row.get("tools")):
        example["tools"] = _tools(tools)
    return example


def _tools(value: Any) -> str:
    """Return the tools as JSON text, which is how a table can hold them."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _parsed(value) is None and value != "null":
        raise ValueError("tools must be a JSON list")
    return value


def _alpaca(row: Mapping[str, Any]) -> Example:
    parts = [_text(row.get(role), role) for role in ("instruction", "input")]
    request = _as_turns("\n\n".join(filter(None, parts)), "user")
    return {"prompt": _system(row) + request, "completion": _as_turns(row["output"], "assistant")}


def _exchange(prompt: Any, **answers: Any) -> Example:
    """Return a prompt and its answers: all as text, or all as turns if any of them is."""
    if not any(isinstance(value, list | dict) for value in (prompt, *answers.values())):
        return {role: _text(value, role) for role, value in {"prompt": prompt, **answers}.items()}
    turns = {role: _as_turns(value, "assistant") for role, value in answers.items()}
    first = next(iter(turns.values()))
    if len(first) > 1 and first[0]["role"] != "assistant":  # the answers repeat the prompt
        return {"prompt": first[:-1], **{role: said[-1:] for role, said in turns.items()}}
    return {"prompt": _as_turns(prompt, "user"), **turns}


def _preference(row: Mapping[str, Any]) -> Example:
    prompt = row.get("prompt") or row.get("messages")
    example = _exchange(prompt, chosen=row["chosen"], rejected=row["rejected"])
    return {role: value for role, value in example.items() if value}


def _chosen(row: Mapping[str, Any]) -> Example:
    return _exchange(row.get("prompt") or row.get("messages"), completion=row["chosen"])


def _summary(row: Mapping[str, Any]) -> Example:
    """Lay out a post as the TL;DR data set does, which models trained on it expect."""
    labels = {"subreddit": "SUBREDDIT: r/", "title": "TITLE: ", "post": "POST: "}
    parts = [label + _text(row[role], role) for role, label in labels.items() if row.get(role)]
    summary = _text(row["summary"], "summary").strip()
    return {"prompt": "\n\n".join([*parts, "TL;DR:"]), "completion": f" {summary}"}


def _speech(row: Mapping[str, Any]) -> Example:
    audio = row["audio"] if isinstance(row["audio"], dict) else {"path": row["audio"]}
    if not audio.get("bytes") and not isinstance(audio.get("path"), str):
        raise ValueError("the audio must be the path of a sound file")
    clip = {"path": audio.get("path"), "bytes": audio.get("bytes")}
    return {"audio": clip, "text": _text(row["text"], "transcript").strip()}


_PAIR = Shape(
    ("prompt", "completion"), (), lambda row: _exchange(row["prompt"], completion=row["completion"])
)
_SUMMARY = Shape(("post", "summary"), ("subreddit", "title"), _summary)
_SHAPES = {
    "lm": (
        Shape(("chosen", "rejected"), ("prompt", "messages"), _chosen),
        Shape(("messages",), ("system", "tools"), _chat),
        Shape(("instruction", "output"), ("input", "system"), _alpaca),
        _SUMMARY,
        _PAIR,
        Shape(("text",), (), lambda row: {"text": _text(row["text"], "text")}),
    ),
    "tldr": (_SUMMARY, _PAIR),
    "dpo": (Shape(("chosen", "rejected"), ("prompt", "messages"), _preference),),
    "asr": (Shape(("audio", "text"), (), _speech),),
}
_ADVICE = {
    "lm": "Expected text; prompt and completion; messages; or instruction and output. Name yours "
    "with --text-column, --prompt-column and --completion-column, or --messages-column",
    "tldr": "Expected post and summary. Name yours with --prompt-column and --completion-column",
    "dpo": "Expected chosen and rejected. Name yours with --chosen-column and --rejected-column",
    "asr": "Expected file_name and text. Name yours with --audio-column and --text-column",
}
