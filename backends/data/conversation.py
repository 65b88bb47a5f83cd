"""Converts the messages of every published chat format to one form.

It reads OpenAI's, Anthropic's, ShareGPT's, LLaMA-Factory's and ms-swift's messages. Whatever it
does not understand raises ValueError.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Literal, TypedDict

from gpudeck.backends.data.values import as_text, as_truth, from_json, is_empty, require_shallow
from gpudeck.common.errors import suggest

Role = Literal["system", "user", "assistant", "tool"]


class ToolCall(TypedDict):
    """The assistant's call of one function."""

    id: str
    name: str
    arguments: dict[str, Any]


class _TurnBasics(TypedDict):
    role: Role
    content: str


class Turn(_TurnBasics, total=False):
    """One message of a conversation."""

    reasoning: str  # what the assistant thought first
    calls: list[ToolCall]
    call_id: str  # the call that a tool's result answers
    name: str  # of that call's function, or of the speaker
    trained: bool  # whether the loss covers an assistant's turn, where the row says so
    extra: dict[str, Any]  # fields that no format defines, which a template may still use


_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("tool_response", "function_response"), "tool"),
}
_CALL_ROLES = ("function_call", "tool_call")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_WEIGHTS = ("weight", "loss", "loss_scale", "train", "training")
_UNSUPPORTED = ("image", "images", "audio", "audios", "video", "videos", "parts", "train_detail")
_RESPONSE = re.compile(r"<tool_response>\s*(.*?)\s*</tool_response>", re.DOTALL)
_WRAPPED = re.compile(
    r"(\s*<tool_response>((?!</tool_response>).)*</tool_response>)+\s*", re.DOTALL
)


def read_turns(value: Any) -> list[Turn]:
    """Return a list of messages as turns. The list may also be JSON text."""
    if isinstance(value := from_json(value), dict):
        value = [value]
    if not isinstance(value, list) or not value:
        raise ValueError('messages must be a list like [{"role": "user", "content": "Hello"}]')
    turns: list[Turn] = []
    for number, message in enumerate(value, 1):
        for fields in _split_exchange(from_json(message)):
            _add_message(turns, fields, f"message {number}")
    _link_results(turns)
    return _with_results_in_order(turns)


def read_history(value: Any) -> list[Turn]:
    """Return earlier exchanges as turns. They are messages, or pairs of a question and answer."""
    if is_empty(value := from_json(value)):
        return []
    if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        return read_turns([{"human": asked, "assistant": answer} for asked, answer in value])
    if isinstance(value, list) and all(isinstance(message, dict) for message in value):
        return read_turns(value)
    raise ValueError('the history must be a list of pairs, like [["Hi", "Hello"]]')


def read_tools(value: Any) -> list[dict[str, Any]]:
    """Return the definitions of tools in OpenAI's form, which chat templates expect."""
    if is_empty(value := from_json(value)) or value == "null":
        return []
    tools = [from_json(tool) for tool in value] if isinstance(value, list) else [value]
    require_shallow(tools, "a tool")
    found = []
    for tool in tools:
        function = from_json(tool.get("function", tool)) if isinstance(tool, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise ValueError("tools must be a JSON list of functions, each with a 'name'")
        if function is tool:
            renamed = {"input_schema": "parameters"}
            function = {renamed.get(key, key): v for key, v in tool.items() if key != "type"}
        if "parameters" in function:
            function = {**function, "parameters": from_json(function["parameters"])}
        found.append({"type": "function", "function": function})
    return found


def _split_exchange(message: Any) -> list[dict[str, Any]]:
    """Return a message's fields, or those of two where one object holds a whole exchange."""
    pairs = message.items() if isinstance(message, dict) else ()
    fields = {key.lower(): value for key, value in pairs if value is not None}
    if "assistant" in fields and fields.keys() <= {"system", "human", "user", "assistant"}:
        order = ("system", "human", "user", "assistant")
        return [{"role": role, "content": fields[role]} for role in order if role in fields]
    return [fields]


def _add_message(turns: list[Turn], fields: dict[str, Any], what: str) -> None:
    """Append the turns that one message stands for."""
    speaker = fields.pop("role", None) or fields.pop("from", None)
    content = fields.pop("content", None) if "content" in fields else fields.pop("value", None)
    stand_ins = ("tool_calls", "function_call", "refusal", "reasoning_content", "thinking")
    if not isinstance(speaker, str) or (content is None and fields.keys().isdisjoint(stand_ins)):
        raise ValueError(f"{what} needs a 'role' and a 'content', or 'from' and 'value'")
    if (speaker := speaker.strip().lower()) not in _ROLES:
        raise ValueError(
            f"{what} has the role '{speaker}'. Rename it to system, user, assistant or tool."
            + (hint if (hint := suggest(speaker, _ROLES)).endswith("?") else "")
        )
    turn: Turn = {"role": _ROLES[speaker], "content": ""}
    if fields or not isinstance(content, str):
        require_shallow([content, fields], what)
    results: list[Turn] = []
    if speaker in _CALL_ROLES:
        _read_call_message(turn, content, what)
    elif turn["role"] == "tool" and _is_data(content):
        turn["content"] = json.dumps(content, ensure_ascii=False)
    elif isinstance(content, list | dict):
        results = list(_read_parts(turn, content if isinstance(content, list) else [content], what))
    else:
        turn["content"] = as_text(content, "content")
    if fields:
        _read_fields(turn, fields, what)
    if turn["role"] == "tool" and _WRAPPED.fullmatch(turn["content"]):  # templates add these tags
        *earlier, turn["content"] = _RESPONSE.findall(turn["content"])
        results += [{"role": "tool", "content": text} for text in earlier]
    turns += results
    if not (turn["content"].strip() or "calls" in turn or "reasoning" in turn):
        if turn["role"] == "system" or results:
            return
        if turn["role"] != "tool":
            raise ValueError(f"{what}, the {turn['role']}'s, is empty")
    if turn["role"] != "assistant" and ("calls" in turn or "reasoning" in turn):
        raise ValueError(f"{what} has tool calls or reasoning, but is not the assistant's")
    # ms-swift gives each call a message of its own, after the text that goes with it.
    follows = speaker in _CALL_ROLES and turns and turns[-1]["role"] == "assistant"
    if follows and not turn["content"] and turn.get("trained") == turns[-1].get("trained"):
        turns[-1].setdefault("calls", []).extend(turn["calls"])
    else:
        turns.append(turn)


def _is_data(content: Any) -> bool:
    """Say whether a tool's result is an object or a list, and not a list of content parts."""
    if not isinstance(content, list):
        return isinstance(content, dict)
    kinds = (*_TEXT_PARTS, "image", "image_url", "input_image")
    return not any(isinstance(part, dict) and part.get("type") in kinds for part in content)


def _read_parts(turn: Turn, parts: list[Any], what: str) -> Iterator[Turn]:
    """Put a list of content parts into the turn, and yield the tools' results among them."""
    for part in parts:
        part = {"text": part} if isinstance(part, str) else part
        kind = part.get("type") or "text" if isinstance(part, dict) else type(part).__name__
        if kind in _TEXT_PARTS and not {"text", "refusal"}.isdisjoint(part):
            turn["content"] += as_text(part.get("text", part.get("refusal")), "content")
        elif kind == "thinking" and "thinking" in part:
            turn["reasoning"] = turn.get("reasoning", "") + as_text(part["thinking"], "reasoning")
        elif kind == "tool_use":
            turn.setdefault("calls", []).append(_read_call(part, what))
        elif kind == "tool_result":
            fields = {"content": part.get("content") or "", "tool_call_id": part.get("tool_use_id")}
            result: list[Turn] = []
            _add_message(result, {"role": "tool", **fields}, what)
            yield from result
        elif kind in (*_TEXT_PARTS, "thinking"):
            raise ValueError(f'{what} has a part without text. Write {{"type": "text", "text": …}}')
        else:
            raise ValueError(
                f"{what} has a part of the type '{kind}', and only text can be trained on. "
                "Remove that part"
            )


def _read_fields(turn: Turn, fields: dict[str, Any], what: str) -> None:
    """Put the fields that stand beside a message's content into its turn."""
    for key, value in fields.items():
        if is_empty(value):
            continue
        if key in _UNSUPPORTED:
            raise ValueError(f"{what} has '{key}', which cannot be trained on. Remove it")
        if key in _WEIGHTS:
            trained = as_truth(value, f"the '{key}' of {what}")
            if trained and turn["role"] != "assistant":
                raise ValueError(
                    f"{what} has '{key}' on, which only the assistant's may. Remove it"
                )
            turn["trained"] = trained and turn.get("trained", True)
        elif key in ("tool_calls", "function_call"):
            if calls := _read_calls(value, what):
                turn.setdefault("calls", []).extend(calls)
        elif key in ("reasoning_content", "reasoning", "thinking"):
            turn["reasoning"] = as_text(value, "reasoning")
        elif key == "refusal":
            turn["content"] += as_text(value, "refusal")
        elif key == "tool_call_id":
            turn["call_id"] = as_text(value, "call's id")
        elif key == "name":
            turn["name"] = as_text(value, "name")
        else:
            turn.setdefault("extra", {})[key] = value


def _read_call_message(turn: Turn, content: Any, what: str) -> None:
    """Read a message whose whole content is calls, before which the assistant may think."""
    if isinstance(content, str):
        if thought := re.match(r"\s*<think>.*?</think>\s*", content, re.DOTALL):
            turn["content"], content = thought.group().strip(), content[thought.end() :]
        content = re.sub(r"^\s*<tool_call>|</tool_call>\s*$", "", content)
    turn["calls"] = _read_calls(content, what)
    if not turn["calls"]:
        raise ValueError(f"{what} is a function call, but is empty")


def _read_calls(value: Any, what: str) -> list[ToolCall]:
    calls = from_json(value)
    return [_read_call(call, what) for call in (calls if isinstance(calls, list) else [calls])]


def _read_call(call: Any, what: str) -> ToolCall:
    call = from_json(call)
    function = from_json(call.get("function", call)) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError(f'a call in {what} must be JSON like {{"name": "f", "arguments": {{}}}}')
    given = [function[key] for key in ("arguments", "parameters", "input") if key in function]
    if not given and (others := function.keys() - {"name", "id", "type", "index"}):
        raise ValueError(f"a call in {what} has '{min(others)}'. Put its values in 'arguments'")
    arguments = {} if not given or is_empty(given[0]) else from_json(given[0])
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments of '{function['name']}' in {what} are not a JSON object")
    require_shallow(arguments, what)
    return {"id": as_text(call.get("id"), "id"), "name": function["name"], "arguments": arguments}


def _link_results(turns: list[Turn]) -> None:
    """Give each call an id, and each result the id and the name of its call."""
    unanswered: dict[str, str] = {}
    count = 0
    for turn in turns:
        if turn["role"] == "assistant":
            unanswered = {}
        for call in turn.get("calls", ()):
            count += 1
            call["id"] = call["id"] or f"call{count:05}"
            unanswered[call["id"]] = call["name"]
        if turn["role"] == "tool" and unanswered:
            by_name = (key for key, name in unanswered.items() if name == turn.get("name"))
            call_id = turn.setdefault("call_id", next(by_name, next(iter(unanswered))))
            if call_id in unanswered:
                turn.setdefault("name", unanswered.pop(call_id))


def _with_results_in_order(turns: list[Turn]) -> list[Turn]:
    """Put tools' results in the order of their calls, as most templates show no ids."""
    ordered: list[Turn] = []
    for are_results, run in groupby(turns, lambda turn: turn["role"] == "tool"):
        group = list(run)
        calls = [call["id"] for call in ordered[-1].get("calls", ())] if ordered else []
        if are_results and all(turn.get("call_id") in calls for turn in group):
            group.sort(key=lambda turn: calls.index(turn["call_id"]))
        ordered += group
    return ordered
