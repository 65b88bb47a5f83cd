"""Decides which column of a row plays which role, and that no other holds anything to train on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gpudeck.backends.data.conversation import read_turns
from gpudeck.backends.data.shapes import ASKED, SHAPES, Example, Shape
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.values import from_json, is_empty, strings_in
from gpudeck.common.errors import suggest

# The column names that are recognised for a role, the likeliest first. Others have only their own.
_NAMES = {
    "text": ("text", "content", "sentence", "transcription", "transcript"),
    "prompt": ("prompt", "question", "query", "input", "instruction", "problem"),
    "completion": ("completion", "response", "answer", "output", "reference_response", "label"),
    "messages": ("messages", "conversations", "conversation"),
    "audio": ("audio", "file_name", "audio_filepath", "path", "file"),
    "output": ("output", "response"),
    "system": ("system", "system_prompt", "system_message"),
    "tools": ("tools", "functions"),
    "label": ("label", "kto_tag"),
}
_MEDIA = ("image", "images", "audio", "audios", "video", "videos")
# Columns that a format defines, which may be left over only if they are empty or repeat the row.
_DEFINED = {
    *("prompt", "question", "query", "instruction", "input", "context", "documents", "history"),
    *("completion", "completions", "response", "answer", "output", "text"),
    *("chat_template_kwargs", "kto_tag", "weight", "loss_scale", *_MEDIA),
    *(name for role in ("messages", "system", "tools") for name in _NAMES[role]),
}
_REQUESTS = {"prompt", "question", "query", "problem", "instruction", "input"}
_WHOLES = {"text", *_NAMES["messages"]}
# Whoever names the column of a role has chosen it over these.
_RIVALS = {
    **dict.fromkeys(("text", "messages"), _WHOLES | _REQUESTS | {*_NAMES["completion"]}),
    **dict.fromkeys(("completion", "chosen"), _WHOLES | {*_NAMES["completion"]}),
    "prompt": _WHOLES | (_REQUESTS - {"instruction", "input"}),
}
_PAIRS = "Expected chosen and rejected. Name yours with --chosen-column and --rejected-column"
_ADVICE = {
    "lm": "Expected text; prompt and completion; messages; or instruction and output. Name yours "
    "with --text-column, --prompt-column and --completion-column, or --messages-column",
    "tldr": "Expected post and summary. Name yours with --prompt-column and --completion-column",
    "dpo": _PAIRS,
    "reward": _PAIRS,
    "kto": "Expected prompt, completion and label; messages and label; or chosen and rejected. "
    "Name yours with --prompt-column, --completion-column and --label-column",
    "grpo": "Expected prompt or messages. Name yours with --prompt-column or --messages-column",
    "asr": "Expected file_name and text. Name yours with --audio-column and --text-column",
}


class ColumnLayout(NamedTuple):
    """A shape, the column that plays each of its roles, and the columns that are left over."""

    shape: Shape
    columns: dict[str, str]
    unused: list[str]
    defined: list[str]  # those of the unused to which a format gives a meaning

    def example(self, values: Mapping[str, Any]) -> Example | None:
        """Return the row as an example, or None if it is blank. Raise ValueError if it is bad."""
        by_role = {role: values[column] for role, column in self.columns.items()}
        empty = [role for role, value in by_role.items() if is_empty(value)]
        if len(empty) == len(by_role) and all(is_empty(values[name]) for name in self.defined):
            return None
        for role in self.shape.needs:
            # Alpaca's request may stand in its input, and whole chats need no prompt.
            stands_elsewhere = role == "instruction" and not is_empty(by_role.get("input"))
            if role in empty and not (
                stands_elsewhere or (role == "prompt" and "chosen" in by_role)
            ):
                raise ValueError(f"'{self.columns[role]}' is empty")
        is_question = _plain(self.columns.get("prompt", "")) in ("question", "problem")
        example = self.shape.rewrite(by_role | ({ASKED: True} if is_question else {}))
        if left_over := [name for name in self.defined if not is_empty(from_json(values[name]))]:
            self._require_repeated(values, left_over, example)
        return example

    def _require_repeated(
        self, values: Mapping[str, Any], names: list[str], example: Example
    ) -> None:
        """Raise unless each of these columns only repeats what the example holds."""
        whole = "".join(strings_in(example))
        first = next(role for role in self.shape.needs if not is_empty(values[self.columns[role]]))
        opening = _texts(values[self.columns[first]])[:1]
        for name in names:
            texts = _texts(values[name])
            # It may be a part of the example, like a chat's first prompt, or a rendering of it.
            is_part = texts and all(text in whole for text in texts)
            may_render = _plain(name) in ("text", "prompt") and first != "text"
            is_rendering = may_render and all(text in "".join(texts) for text in opening)
            if _plain(name) in _MEDIA:
                raise ValueError(
                    f"'{name}' is not empty, and only text can be trained on. "
                    f"To train on the text alone, give --ignore-columns {name}"
                )
            is_neutral = _plain(name) in ("weight", "loss_scale") and values[name] in (1, "1")
            if not (is_part or is_rendering or is_neutral):
                raise ValueError(
                    f"the row is read from {', '.join(self.columns.values())}, which would leave "
                    f"out '{name}'. If that is right, give --ignore-columns {name}; if not, name "
                    "the columns with options such as --prompt-column"
                )


def find_layout(names: Iterable[str], source: DataSource) -> ColumnLayout:
    """Return the first shape for the task that these columns make.

    Raise ValueError, with what to do, if they make none.
    """
    ignored, kept = set(map(_plain, source.ignored)), set(map(_plain, source.kept))
    names = [n for n in names if _plain(n) not in ignored and (not kept or _plain(n) in kept)]
    present = {_plain(name): name for name in names}
    present |= {name: name for name in names if name in present}  # `text` outranks `Text`
    named = {}
    for role, column in source.columns.items():
        if _plain(column) not in present:
            raise ValueError(f"there is no column '{column}'.{suggest(column, present)}")
        named[role] = column if column in names else present[_plain(column)]
    for shape in SHAPES[source.task]:
        own = {_role_in(shape, role, column): column for role, column in named.items()}
        columns = _fill_roles(shape, own, present)
        if {*shape.needs, *own} <= columns.keys():
            unused = [name for name in names if name not in columns.values() and name.strip()]
            defined = [n for n in unused if present[_plain(n)] == n and _is_defined(n, source)]
            return ColumnLayout(shape, columns, unused, defined)
    raise ValueError(f"the columns are {', '.join(present) or 'none'}. {_ADVICE[source.task]}")


def _role_in(shape: Shape, role: str, column: str) -> str:
    """Return what a shape calls a role that the user has named, as Alpaca has words of its own."""
    if role == "prompt" and _plain(column) in ("instruction", "query"):
        return _plain(column) if _plain(column) in shape.needs else role
    words = ("output", "response") if role == "completion" else ()
    return next((word for word in words if word in shape.needs), role)


def _fill_roles(shape: Shape, named: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    """Give each of a shape's roles a column, where there is one. No column plays two."""
    free = {key: name for key, name in present.items() if name not in named.values()}
    columns = {}
    for role in (*shape.needs, *shape.may_have):
        if role in named:
            columns[role] = named[role]
        elif role == "input" and "prompt" in named:
            continue  # the user has said where the prompt is
        elif key := next((key for key in _NAMES.get(role, (role,)) if key in free), None):
            columns[role] = free.pop(key)
    return columns


def _is_defined(name: str, source: DataSource) -> bool:
    key = _plain(name)
    if source.task == "asr":
        return False
    if source.task == "grpo":  # its reward functions get every column
        is_defined = key in (*_MEDIA, *_REQUESTS, "documents")
    else:
        is_defined = key in _DEFINED
    return is_defined and not any(key in _RIVALS.get(role, ()) for role in source.columns)


def _texts(value: Any) -> list[str]:
    """Return the texts in a column's value, without their padding and without speakers' names."""
    if isinstance(value, int | float):
        return [str(value)]
    try:
        return [turn["content"].strip() for turn in read_turns(value)]
    except ValueError:
        return [text.strip() for text in strings_in(value)]


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())
