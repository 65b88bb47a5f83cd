"""Rewrites each shape of row as an example of one of a few forms.

    text
    messages                    turns
    prompt, completion          both text, or both turns
    prompt, chosen, rejected    likewise
    prompt                      text or turns, for a trainer that makes its own answers
    audio, text

A shape takes a row's values by the role that their columns play, and raises ValueError.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from gpudeck.backends.data.conversation import Turn, read_history, read_tools, read_turns
from gpudeck.backends.data.values import as_number, as_text, as_truth, from_json, is_empty

Values = Mapping[str, Any]


class Example(TypedDict, total=False):
    """One row of data, in one of the forms above."""

    text: str
    messages: list[Turn]
    prompt: Any  # like the three that follow, either text or a list of turns
    completion: Any
    chosen: Any
    rejected: Any
    tools: list[dict[str, Any]]
    template_values: dict[str, Any]  # further variables for the chat template
    label: bool  # whether the answer is a good one
    margin: float  # by how much a reward model should prefer the chosen answer
    audio: dict[str, Any]  # path and bytes, and for a part of a recording offset and duration
    columns: dict[str, Any]  # the rest of the row, for reward functions


class Shape(NamedTuple):
    """One form of row: the roles that its columns play, and how to make an example of it."""

    needs: tuple[str, ...]
    may_have: tuple[str, ...]
    rewrite: Callable[[Values], Example]


# Roles that only a chat has. With a column for any of them, plain text becomes turns.
_CHAT_ROLES = ("system", "history", "tools", "chat_template_kwargs")
ASKED = "is a question"  # stands among a row's values if its prompt is one that a user asks
_REQUEST_ROLES = ("instruction", "query", "prompt", "input", "context")
_SURELY_REPEATED = 32  # characters
_AROUND_A_REQUEST = (*_CHAT_ROLES, "input", "context")


def common_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Return the length of what two sequences begin with."""
    shorter = min(len(first), len(second))
    if first[:shorter] == second[:shorter]:
        return shorter
    return bisect_left(range(shorter), True, key=lambda at: first[: at + 1] != second[: at + 1])


def _is_turns(value: Any) -> bool:
    """Say whether a value is messages. Text is only if it is JSON of them, as in a CSV cell."""
    if not isinstance(value, str):
        return isinstance(value, list | dict)
    if not value.startswith("[") or not isinstance(parsed := from_json(value), list) or not parsed:
        return False
    keys = [turn.keys() if isinstance(turn, dict) else set() for turn in parsed]
    return all(each >= {"role", "content"} or each >= {"from", "value"} for each in keys)


def _as_turns(value: Any, role: str) -> list[Turn]:
    return read_turns(value if _is_turns(value) else [{"role": role, "content": value}])


def _request(row: Values) -> str | list[Turn]:
    """Return what is asked: text or messages, followed by any further input and context."""
    given = [role for role in ("messages", *_REQUEST_ROLES) if not is_empty(row.get(role))]
    turns = []
    if given and (given[0] == "messages" or _is_turns(row[given[0]])):
        turns = read_turns(row[given.pop(0)])
    parts: list[str] = []
    for role in given:
        listed = role == "context" and isinstance(row[role], list)
        for part in (as_text(each, role) for each in (row[role] if listed else [row[role]])):
            earlier = (*parts, *(turn["content"] for turn in turns))
            # A short text can occur in the prompt by chance, and Alpaca's two are always both used.
            may_repeat = len(part) >= _SURELY_REPEATED and not (
                role == "input" and "instruction" in row
            )
            if not (may_repeat and any(part in each for each in earlier)):
                parts.append(part)
    if not turns:
        return "\n\n".join(parts)
    if parts:
        if not (asking := [turn for turn in turns if turn["role"] == "user"]):
            raise ValueError(f"the '{given[0]}' has no message of the user's to follow")
        asking[-1]["content"] = "\n\n".join([asking[-1]["content"], *parts])
    return turns


def _is_chat(row: Values, *parts: Any) -> bool:
    marks = (*_CHAT_ROLES, "instruction", "query", ASKED)
    return any(role in row for role in marks) or any(map(_is_turns, parts))


def _with_setting(row: Values, turns: list[Turn]) -> list[Turn]:
    """Put the row's system prompt and its history before the turns."""
    own = turns[:1] if turns and turns[0]["role"] == "system" else []
    given = row.get("system")
    if (
        isinstance(given, list)
        and given
        and all(isinstance(p, dict) and "type" in p for p in given)
    ):
        given = [{"role": "system", "content": given}]  # Anthropic's blocks of text
    system = [] if is_empty(given) else _as_turns(given, "system")
    if own and system and own[0]["content"].strip() != system[0]["content"].strip():
        raise ValueError("the system column and the first message differ. Keep one of them")
    return [*(own or system), *read_history(row.get("history")), *turns[len(own) :]]


def _shared_parts(row: Values) -> Example:
    """Return the parts of an example that any form may have."""
    example: Example = {}
    if tools := read_tools(row.get("tools")):
        example["tools"] = tools
    if not is_empty(values := from_json(row.get("chat_template_kwargs"))):
        if not isinstance(values, dict):
            raise ValueError("chat_template_kwargs must be a JSON object")
        example["template_values"] = values
    if "label" in row:
        advice = "the label, which tells good answers from bad (else: --ignore-columns label),"
        example["label"] = as_truth(row["label"], advice)
    if "margin" in row:
        example["margin"] = 0.0 if is_empty(row["margin"]) else as_number(row["margin"], "margin")
    return example


def _require_answer(turns: list[Turn], what: str) -> list[Turn]:
    if not any(turn["role"] == "assistant" for turn in turns):
        raise ValueError(f"no message {what}is the assistant's")
    return turns


def _chat(row: Values) -> Example:
    turns = _require_answer(read_turns(row["messages"]), "")
    example: Example = {"messages": _with_setting(row, turns), **_shared_parts(row)}
    # Hermes's rows list their tools in the system prompt too, and a template would repeat them.
    opening = example["messages"][0]["content"].partition("<tools>")[2]
    if all(tool["function"]["name"] in opening for tool in example.get("tools", ())):
        example.pop("tools", None)
    return example


def _last_answer(row: Values) -> Example:
    """Return a chat as a prompt, and as its completion the assistant's last message."""
    *prompt, answer = _with_setting(row, read_turns(row["messages"]))
    if answer["role"] != "assistant" or not prompt:
        raise ValueError("the messages must end with the assistant's answer to a prompt")
    return {"prompt": prompt, "completion": [answer], **_shared_parts(row)}


def _exchange(row: Values) -> Example:
    request = _request(row)
    answer = next(row[role] for role in ("completion", "output", "response") if role in row)
    if isinstance(request, str) and isinstance(answer, str) and _is_chat(row):
        answer = [{"role": "assistant", "content": answer}]  # even if its text is JSON of messages
    if not _is_chat(row, request, None if isinstance(answer, str) else answer):
        return {"prompt": request, "completion": as_text(answer, "answer"), **_shared_parts(row)}
    prompt, completion = _request_turns(request), _as_turns(answer, "assistant")
    if completion[0]["role"] in ("system", "user"):  # the answer repeats the prompt
        _require_repeated(prompt, completion)
        prompt, completion = completion[:-1], completion[-1:]
    completion = _require_answer(completion, "of the completion ")
    return {"prompt": _with_setting(row, prompt), "completion": completion, **_shared_parts(row)}


def _request_turns(request: str | list[Turn]) -> list[Turn]:
    if isinstance(request, list):
        return request
    return [{"role": "user", "content": request}] if request else []


def _require_repeated(prompt: list[Turn], whole: list[Turn]) -> None:
    said = "".join(turn["content"] for turn in whole)
    if any(turn["content"].strip() not in said for turn in prompt):
        raise ValueError(
            "the answer is a whole chat, and the prompt is not in it. "
            "Keep only the assistant's part there, or leave the prompt out with --ignore-columns"
        )


def _preference(row: Values) -> Example:
    """Return a prompt with two answers. Whole texts or chats are divided where they part."""
    request = _request(row)
    chosen, rejected = row["chosen"], row["rejected"]
    if not _is_chat(row, request, chosen, rejected):
        chosen, rejected = as_text(chosen, "chosen answer"), as_text(rejected, "rejected answer")
        if not request:
            at = min(common_length(chosen, rejected), len(chosen) - 1, len(rejected) - 1)
            at -= chosen[:at].endswith(" ")  # a space belongs to the word that follows it
            request, chosen, rejected = chosen[:at], chosen[at:], rejected[at:]
        elif all(each.startswith(str(request)) and each != request for each in (chosen, rejected)):
            chosen, rejected = chosen[len(request) :], rejected[len(request) :]
        return {"prompt": request, "chosen": chosen, "rejected": rejected, **_shared_parts(row)}
    prompt = _request_turns(request)
    chosen, rejected = _as_turns(chosen, "assistant"), _as_turns(rejected, "assistant")
    if any(answer[0]["role"] in ("system", "user") for answer in (chosen, rejected)):
        _require_repeated(prompt, chosen + rejected)
        at = min(common_length(chosen, rejected), len(chosen) - 1, len(rejected) - 1)
        prompt, chosen, rejected = chosen[:at], chosen[at:], rejected[at:]
    elif prompt and prompt[-1]["role"] == "assistant" and prompt[-len(chosen) :] == chosen:
        prompt = prompt[: -len(chosen)]  # the messages already end with the chosen answer
    if chosen[0]["role"] != "assistant" or rejected[0]["role"] != "assistant":
        raise ValueError("the two chats must be the same up to an answer of the assistant's")
    if not prompt:
        raise ValueError("the answers have no prompt. Name its column with --prompt-column")
    prompt = _with_setting(row, prompt)
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, **_shared_parts(row)}


def _swift_preference(row: Values) -> Example:
    """Read ms-swift's pairs, where the row itself ends with the chosen answer."""
    chosen = row.get("completion")
    if "completion" not in row:
        messages = from_json(row["messages"])
        whole = "rejected_messages" in row or not isinstance(messages, list)
        chosen = messages if whole else messages[-1:]
    rejected = row.get("rejected_messages") or row.get("rejected_response")
    return _preference({**row, "chosen": chosen, "rejected": rejected})


def _openai_preference(row: Values) -> Example:
    request = from_json(row["input"])
    if not isinstance(request, dict) or is_empty(request.get("messages")):
        raise ValueError('the input must be an object like {"messages": [...]}')
    answers = {"chosen": row["preferred_output"], "rejected": row["non_preferred_output"]}
    return _preference({"messages": request["messages"], "tools": request.get("tools"), **answers})


def _only_chosen(shape: Shape) -> Shape:
    """Return the shape that takes the chosen answer of a pair as a completion."""

    def rewrite(row: Values) -> Example:
        example = shape.rewrite(row)
        example["completion"] = example.pop("chosen")
        del example["rejected"]
        if isinstance(shared := example["prompt"], str) and not _request(row):
            # Two whole texts may part within the answer, which starts after the last speaker.
            start = len("".join(shared.rpartition("Assistant:")[:2]))
            example["prompt"] = shared[:start]
            example["completion"] = shared[start:] + example["completion"]
        return example

    return shape._replace(rewrite=rewrite)


def _prompt(row: Values) -> Example:
    """Return the prompt alone. An answer at the end of a chat is left for reward functions."""
    request = _request(row)
    if not _is_chat(row, request):
        return {"prompt": request}
    turns = _with_setting(row, _request_turns(request))
    if "messages" in row and turns[-1]["role"] == "assistant":
        turns.pop()
    if not turns:
        raise ValueError("the messages hold no prompt")
    return {"prompt": turns, **_shared_parts(row)}


def _summary(row: Values) -> Example:
    """Lay out a post as the TL;DR data set does, which models trained on it expect."""
    labels = {"subreddit": "SUBREDDIT: r/", "title": "TITLE: ", "post": "POST: "}
    given = [role for role in labels if not is_empty(row.get(role))]
    parts = [labels[role] + as_text(row[role], role) for role in given]
    summary = as_text(row["summary"], "summary").strip()
    return {"prompt": "\n\n".join([*parts, "TL;DR:"]), "completion": f" {summary}"}


def _speech(row: Values) -> Example:
    audio = row["audio"] if isinstance(row["audio"], dict) else {"path": row["audio"]}
    if not audio.get("bytes") and not isinstance(audio.get("path"), str):
        raise ValueError("the audio must be the path of a sound file")
    clip = {"path": audio.get("path"), "bytes": audio.get("bytes")}
    for role in ("offset", "duration"):
        if not is_empty(row.get(role)):
            clip[role] = as_number(row[role], role)
    return {"audio": clip, "text": as_text(row["text"], "transcript").strip()}


def _with(shapes: Sequence[Shape], *roles: str) -> tuple[Shape, ...]:
    return tuple(shape._replace(may_have=shape.may_have + roles) for shape in shapes)


def _needing(shapes: Sequence[Shape], role: str) -> tuple[Shape, ...]:
    return tuple(shape._replace(needs=(*shape.needs, role)) for shape in shapes)


_EXCHANGES = (
    Shape(("instruction", "output"), _AROUND_A_REQUEST, _exchange),
    Shape(("query", "response"), _AROUND_A_REQUEST, _exchange),
    Shape(("prompt", "completion"), _AROUND_A_REQUEST, _exchange),
)
_PAIRS = (
    Shape(("chosen", "rejected", "instruction"), _AROUND_A_REQUEST, _preference),
    Shape(("chosen", "rejected", "prompt"), _AROUND_A_REQUEST, _preference),
    Shape(("chosen", "rejected"), (*_CHAT_ROLES, "messages"), _preference),
    Shape(("input", "preferred_output", "non_preferred_output"), (), _openai_preference),
    Shape(("messages", "rejected_messages"), _CHAT_ROLES, _swift_preference),
    Shape(("messages", "rejected_response"), _CHAT_ROLES, _swift_preference),
    Shape(("query", "completion", "rejected_response"), _AROUND_A_REQUEST, _swift_preference),
)
_CHAT = Shape(("messages",), _CHAT_ROLES, _chat)
_SUMMARY = Shape(("post", "summary"), ("subreddit", "title"), _summary)


# For each task, the shapes that it reads. The first that fits a row's columns is taken.
SHAPES: dict[str, tuple[Shape, ...]] = {
    "lm": (
        *map(_only_chosen, _PAIRS[:4]),
        *_with([_CHAT, *_EXCHANGES[:2]], "label"),
        _SUMMARY,
        *_with(_EXCHANGES[2:], "label"),
        Shape(("text",), (), lambda row: {"text": as_text(row["text"], "text")}),
    ),
    "tldr": (_SUMMARY, *_with(_EXCHANGES, "label")),
    "dpo": _PAIRS,
    "reward": _with(_PAIRS, "margin"),
    "kto": (*_PAIRS, *_needing([_CHAT._replace(rewrite=_last_answer), *_EXCHANGES], "label")),
    "grpo": (
        Shape(("instruction",), _AROUND_A_REQUEST, _prompt),
        Shape(("query",), _AROUND_A_REQUEST, _prompt),
        Shape(("prompt",), _AROUND_A_REQUEST, _prompt),
        Shape(("messages",), _CHAT_ROLES, _prompt),
    ),
    "asr": (Shape(("audio", "text"), ("offset", "duration"), _speech),),
}
