"""Renders turns with one chat template, and checks that the template lost none of them.

Many templates pass over a role or a field that they do not know, without an error.
"""

from __future__ import annotations

import hashlib
import inspect
import json
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple

from gpudeck.backends.data.conversation import ToolCall, Turn
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.values import from_json

# For chat data, where a base model's tokenizer has no template of its own.
PLAIN_CHAT_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:"
    "{% if message.role == 'assistant' %}"
    "{% generation %} {{ message.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %} {{ message.content }}{{ '\\n\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_FIX = "Remove that from the data, or give a template that takes it with --chat-template-path"
# Words that a template may take out of a turn, or lay out anew.
_SWITCHES = re.compile(r"</?think>|/no_think|/think|/system_override")


class _CallStyle(NamedTuple):
    """The form in which a template wants tool calls."""

    arguments_as_text: bool = False
    short_ids: bool = False  # Mistral's take exactly nine letters and digits
    null_content: bool = False


class ChatTemplate:
    """One template of a tokenizer's. Its methods raise ValueError for turns that it cannot hold."""

    def __init__(self, tokenizer: Any, source: str | None = None) -> None:
        self.tokenizer, self._source = tokenizer, source
        self._check_outline = lru_cache(maxsize=4096)(self._check_outline_once)

    def render(self, turns: list[Turn], example: Example, *, as_prompt: bool = False) -> str:
        """Return the text of these turns, with the example's tools and template values."""
        text = self.unchecked(turns, example, as_prompt=as_prompt)
        outline = tuple(
            (turn["role"], bool(turn["content"]), "reasoning" in turn, len(turn.get("calls", ())))
            for turn in turns
        )
        values = json.dumps(example.get("template_values"), default=str)
        self._check_outline(outline, "tools" in example, values, as_prompt)
        start = 0
        for number, turn in enumerate(turns, 1):
            if (found := text.find(turn["content"], start)) >= 0:
                start = found + len(turn["content"])
            elif not holds(text, turn):
                raise _lost(f"a part of message {number}, the {turn['role']}'s")
        _require_speakers(turns, text)
        return text

    def unchecked(self, turns: list[Turn], example: Example, *, as_prompt: bool = False) -> str:
        text: str = self.apply(turns, example, tokenize=False, add_generation_prompt=as_prompt)
        return text

    def apply(self, turns: list[Turn], example: Example, **options: Any) -> Any:
        """Call the tokenizer's `apply_chat_template` with these options."""
        return self._apply(self.messages(turns), example, **options)

    def messages(self, turns: list[Turn], style: _CallStyle | None = None) -> list[dict[str, Any]]:
        """Return turns in the form that this template reads."""
        return [self._message(turn, style) for turn in turns]

    def source_for(self, example: Example) -> str:
        """Return the template's Jinja. A tokenizer may have another one for tools."""
        source: str = self.tokenizer.get_chat_template(self._source, example.get("tools"))
        return source

    @cached_property
    def end_of_turn(self) -> int | None:
        """Return the id of the special token that ends the assistant's turn, if there is one."""
        if (after := self._after_an_answer) is None:
            return None
        special = self.tokenizer.get_added_vocab().values()
        for token in self.tokenizer(after, add_special_tokens=False)["input_ids"]:
            if self.tokenizer.decode([token]).strip():
                return int(token) if token in special else None
        return None

    @property
    def ends_turns(self) -> bool:
        """Say whether a model can stop in this template, as a special token follows its answer."""
        after = self._after_an_answer
        return after is None or any(token in after for token in self.tokenizer.get_added_vocab())

    @cached_property
    def _after_an_answer(self) -> str | None:
        """Return what the template writes after an answer, or None if it refuses a plain chat."""
        turns: list[Turn] = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "zq0z"},
        ]
        try:
            return self.unchecked(turns, {}).partition("zq0z")[2]
        except ValueError:
            return None

    def _apply(self, messages: list[dict[str, Any]], example: Example, **options: Any) -> Any:
        values = example.get("template_values", {})
        if values and (taken := self._reserved.intersection(values)):
            raise ValueError(f"chat_template_kwargs cannot set '{min(taken)}'. Remove it")
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                tools=example.get("tools"),
                chat_template=self._source,
                **values,
                **options,
            )
        except Exception as error:  # a template is a program, and can raise anything
            reason = str(error).strip().rstrip(".!")
            raise ValueError(f"the model's chat template refuses this: {reason}. {_FIX}") from None

    @cached_property
    def _reserved(self) -> set[str]:
        names = inspect.signature(self.tokenizer.apply_chat_template).parameters
        return {*names, "messages"} - {"documents"}

    def _message(self, turn: Turn, style: _CallStyle | None) -> dict[str, Any]:
        message = {**turn.get("extra", {}), "role": turn["role"], "content": turn["content"]}
        if "name" in turn:
            message["name"] = turn["name"]
        if "reasoning" in turn:
            names = ("reasoning_content", "reasoning", "thinking")
            message |= dict.fromkeys(names, turn["reasoning"])
        if "calls" in turn:
            style = style or self._call_style
            message["tool_calls"] = [_call_message(call, style) for call in turn["calls"]]
            if style.null_content and not turn["content"]:
                message["content"] = None
        if "call_id" in turn:
            message["tool_call_id"] = _call_id(turn["call_id"], style or self._call_style)
        if turn["role"] == "tool" and not style and self._quotes_results:
            message["content"] = from_json(turn["content"])
        return message

    @cached_property
    def _call_style(self) -> _CallStyle:
        """Return the first style in which a trial call comes out whole."""
        for choices in product((False, True), repeat=3):
            text = self._trial(style := _CallStyle(*choices))
            garbled = ("{'zq1z'", '\\"zq1z\\"')
            if "zq1z" in text and not any(form in text for form in garbled):
                return style
        return _CallStyle()

    @cached_property
    def _quotes_results(self) -> bool:
        """Say whether the template writes a tool's result as JSON, which would escape JSON text."""
        return '\\"zq2z\\"' in self._trial(self._call_style)

    def _trial(self, style: _CallStyle) -> str:
        call: ToolCall = {"id": "call_of_some_length", "name": "f", "arguments": {"zq1z": 1}}
        turns: list[Turn] = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "", "calls": [call]},
            {"role": "tool", "content": '{"zq2z": 1}', "call_id": call["id"], "name": "f"},
            {"role": "assistant", "content": "Done"},
        ]
        try:
            return str(self._apply(self.messages(turns, style), _with_tool("f"), tokenize=False))
        except ValueError:
            return ""

    def _check_outline_once(
        self, outline: tuple[Any, ...], has_tools: bool, values: str, as_prompt: bool
    ) -> None:
        """Render a chat of this outline with a marker for each part, and look for the markers.

        A real text can be found by chance, or be rewritten in a way that is right.
        """
        markers: dict[str, str] = {}

        def mark(what: str) -> str:
            markers[marker := f"zq{len(markers)}z"] = what
            return marker

        turns: list[Turn] = []
        unanswered: Iterator[ToolCall] = iter(())
        for number, (role, has_content, has_reasoning, calls) in enumerate(outline, 1):
            what = f"message {number}, the {role}'s"
            turn: Turn = {"role": role, "content": mark(what) if has_content else ""}
            if has_reasoning:
                turn["reasoning"] = mark(f"the reasoning of {what}")
            if calls:
                turn["calls"] = [
                    {
                        "id": f"c{number:04}{index:04}",
                        "name": mark(f"a tool call of {what}"),
                        "arguments": {"a": mark(f"the arguments of a tool call of {what}")},
                    }
                    for index in range(calls)
                ]
                unanswered = iter(turn["calls"])
            if role == "tool" and (call := next(unanswered, None)):
                turn["call_id"], turn["name"] = call["id"], "f"
            turns.append(turn)
        example = _with_tool(mark("the tools")) if has_tools else {}
        example["template_values"] = json.loads(values) or {}
        text = self.unchecked(turns, example, as_prompt=as_prompt)
        shown = set(re.findall(r"zq\d+z", text))
        if missing := next((what for key, what in markers.items() if key not in shown), None):
            raise _lost(missing)


def holds(text: str, turn: Turn) -> bool:
    """Say whether a text has all of a turn's content, though it may be spaced or quoted anew."""
    if turn["content"].strip() in text:
        return True
    forms = [turn["content"]]
    if turn["role"] == "tool":
        forms.append(json.dumps(turn["content"], ensure_ascii=False)[1:-1])
        forms.append(json.dumps(from_json(turn["content"]), ensure_ascii=False))
    dense = "".join(text.split())
    return any(
        all("".join(piece.split()) in dense for piece in _SWITCHES.split(form)) for form in forms
    )


def _require_speakers(turns: list[Turn], text: str) -> None:
    """Raise if names alone tell the speakers of one role apart, and the text lacks them."""
    named = {(t["role"], t["name"]) for t in turns if "name" in t and t["role"] != "tool"}
    if len(named) > len(dict(named)) and any(name not in text for _, name in named):
        raise _lost("the speakers' names")


def _lost(what: str) -> ValueError:
    return ValueError(f"the model's chat template leaves out {what}. {_FIX}")


def _call_message(call: ToolCall, style: _CallStyle) -> dict[str, Any]:
    arguments: Any = call["arguments"]
    if style.arguments_as_text:
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": call["name"], "arguments": arguments}
    return {"id": _call_id(call["id"], style), "type": "function", "function": function}


def _call_id(given: str, style: _CallStyle) -> str:
    if not style.short_ids or (len(given) == 9 and given.isalnum()):
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:9]


def _with_tool(name: str) -> Example:
    argument = {"type": "string", "description": "A value"}
    parameters = {"type": "object", "properties": {"a": argument}, "required": ["a"]}
    function = {"name": name, "description": "A function", "parameters": parameters}
    return {"tools": [{"type": "function", "function": function}]}
