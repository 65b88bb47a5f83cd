"""Finds the tokens of a rendered chat that the assistant wrote and that are to carry loss."""

from __future__ import annotations

import re
from bisect import bisect_right

from gpudeck.backends.data.chat_template import ChatTemplate, holds
from gpudeck.backends.data.conversation import Turn
from gpudeck.backends.data.shapes import Example, common_length

Span = tuple[int, int]  # the first token, and the one after the last


def marks_the_assistant(source: str) -> bool:
    """Say whether a template's Jinja marks the assistant's text with `generation` tags."""
    return bool(re.search(r"\{%-?\s*generation\s*-?%\}", source))


def assistant_spans(
    template: ChatTemplate, turns: list[Turn], example: Example, text: str, ids: list[int]
) -> list[Span]:
    """Return the ranges of `ids` that hold the assistant's turns, but for those weighted 0."""
    wanted = [turn.get("trained", True) for turn in turns if turn["role"] == "assistant"]
    spans: list[Span] = []
    if marks_the_assistant(template.source_for(example)):
        marked = template.apply(turns, example, return_dict=True, return_assistant_tokens_mask=True)
        spans = [run.span() for run in re.finditer(b"\1+", bytes(marked["assistant_masks"]))]
    if len(spans) == len(wanted):
        spans = [span for span, keep in zip(spans, wanted, strict=True) if keep]
    elif not (spans and all(wanted)):
        spans = _by_rendering_in_steps(template, turns, example, text)
    # A model that is not taught the token that ends a turn never stops.
    ending = [template.end_of_turn]
    return [(start, end + 1 if ids[end : end + 1] == ending else end) for start, end in spans]


def _by_rendering_in_steps(
    template: ChatTemplate, turns: list[Turn], example: Example, text: str
) -> list[Span]:
    """Find each turn as the text that it adds to the prompt before it."""
    if not template.tokenizer.is_fast:
        raise _cannot_tell()
    offsets = template.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    ends = [end for _, end in offsets["offset_mapping"]]
    spans = []
    for index, turn in enumerate(turns):
        if turn["role"] != "assistant" or not turn.get("trained", True):
            continue
        before = template.unchecked(turns[:index], example, as_prompt=True) if index else ""
        start = common_length(before, text)
        end = common_length(template.unchecked(turns[: index + 1], example), text)
        follows = not index or holds(text[:start], turns[index - 1])
        if not (follows and start < end and holds(text[start:end], turn)):
            raise _cannot_tell()
        spans.append((bisect_right(ends, start), bisect_right(ends, end)))
    return spans


def _cannot_tell() -> ValueError:
    return ValueError(
        "the model's chat template does not show which tokens are the assistant's. "
        "Give one with {% generation %} tags, with --chat-template-path"
    )
