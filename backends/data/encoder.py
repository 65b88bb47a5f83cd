"""Turns examples into token ids, and marks the ones that carry loss.

For plain text and plain chats, the ids and the marks are those that TRL's trainers make.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from gpudeck.backends.data.assistant_mask import assistant_spans, marks_the_assistant
from gpudeck.backends.data.chat_template import PLAIN_CHAT_TEMPLATE, ChatTemplate, holds
from gpudeck.backends.data.conversation import Turn
from gpudeck.backends.data.shapes import Example, common_length

T = TypeVar("T")
IGNORED = -100  # the label of a token that is not scored


class Encoded(NamedTuple):
    """One example as token ids."""

    input_ids: list[int]
    labels: list[int]  # the same ids, with IGNORED where there is no loss


class Encoder:
    """Encodes examples with one tokenizer. Its methods raise ValueError for a bad example."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        plain = None if tokenizer.chat_template else PLAIN_CHAT_TEMPLATE
        self.template = ChatTemplate(tokenizer, plain)
        self.notes: dict[str, None] = {}  # sentences for the user, each once

    def labelled(
        self, example: Example, *, assistant_only: bool = False, completion_only: bool = True
    ) -> Encoded:
        """Encode text, a chat, or a prompt with its completion."""
        if "text" in example:
            ids = self._text_ids(example["text"], ended=True)
            return Encoded(ids, ids)
        prompt = example.get("prompt") if completion_only else None
        whole = example.get("messages") or example["prompt"] + example["completion"]
        if isinstance(whole, str):
            ids = self._text_ids(whole, ended=True)
            start = common_length(self._text_ids(prompt, ended=False), ids) if prompt else 0
            return Encoded(ids, [IGNORED] * start + ids[start:])
        masked = assistant_only or any("trained" in turn for turn in whole)

        def encode(template: ChatTemplate) -> Encoded:
            text = template.render(whole, example)
            ids = labels = self._ids(text)
            if masked:
                labels = [IGNORED] * len(ids)
                for start, end in assistant_spans(template, whole, example, text, ids):
                    labels[start:end] = ids[start:end]
            if not prompt:
                return Encoded(ids, labels)
            start = common_length(self._prompt_ids(template, example, [text]), ids)
            return Encoded(ids, [IGNORED] * start + labels[start:])

        return self._with_a_template(whole, example, encode, needs_marks=masked)

    def answers(self, example: Example, answers: list[Any]) -> tuple[list[int], list[list[int]]]:
        """Return the ids of the example's prompt, and of each of these answers to it."""
        prompt = example["prompt"]

        def divide(start: list[int], wholes: list[list[int]]) -> tuple[list[int], list[list[int]]]:
            # Tokens can merge across the boundary, so an answer starts where the ids differ.
            at = min(common_length(start, whole) for whole in wholes)
            return start[:at], [whole[at:] for whole in wholes]

        def encode(template: ChatTemplate) -> tuple[list[int], list[list[int]]]:
            texts = [template.render(prompt + answer, example) for answer in answers]
            return divide(self._prompt_ids(template, example, texts), list(map(self._ids, texts)))

        if isinstance(prompt, str):
            wholes = [self._text_ids(prompt + answer, ended=True) for answer in answers]
            return divide(self._text_ids(prompt, ended=False), wholes)
        turns = [turn for answer in answers for turn in answer]
        if any(turn["role"] == "assistant" and not turn.get("trained", True) for turn in turns):
            raise ValueError("an answer has the weight 0, which only SFT can honour. Remove that")
        return self._with_a_template(prompt + turns, example, encode, needs_marks=False)

    def prompt(self, example: Example) -> list[int]:
        """Return the ids from which a model would answer the example's prompt."""
        if isinstance(example["prompt"], str):
            return self._text_ids(example["prompt"], ended=False)
        self._note_unused_fields(example["prompt"], example)
        return self._ids(self.template.render(example["prompt"], example, as_prompt=True))

    def _with_a_template(
        self,
        turns: list[Turn],
        example: Example,
        encode: Callable[[ChatTemplate], T],
        *,
        needs_marks: bool,
    ) -> T:
        """Encode with the model's template or, where that cannot, with TRL's variant of it."""
        self._note_unused_fields(turns, example)
        unmarked = needs_marks and not marks_the_assistant(self.template.source_for(example))
        if unmarked and self._variant:
            return encode(self._variant)
        try:
            return encode(self.template)
        except ValueError as error:
            if not self._variant:
                raise
            try:
                encoded = encode(self._variant)
            except ValueError:
                raise error from None
        note = "Rows that the chat template would not keep whole use TRL's training variant of it."
        self.notes[note] = None
        return encoded

    @cached_property
    def _variant(self) -> ChatTemplate | None:
        """Return TRL's version of the template for training, which marks and keeps every turn."""
        try:
            from trl.chat_template_utils import get_training_chat_template

            source = self.tokenizer.chat_template and get_training_chat_template(self.tokenizer)
        except Exception:  # TRL is absent, or has no variant of this template
            return None
        return ChatTemplate(self.tokenizer, source) if source else None

    def _prompt_ids(self, template: ChatTemplate, example: Example, wholes: list[str]) -> list[int]:
        text = template.unchecked(example["prompt"], example, as_prompt=True)
        shared = min(common_length(text, whole) for whole in wholes)
        if not holds(text[:shared], example["prompt"][-1]):
            raise ValueError(
                "the model's chat template renders the prompt in another way once the answer "
                "follows, so the answer cannot be told from it. Give another template, with "
                "--chat-template-path"
            )
        return self._ids(text)

    def _note_unused_fields(self, turns: list[Turn], example: Example) -> None:
        fields = [key for turn in turns for key in turn.get("extra", ())]
        for key in (*fields, *example.get("template_values", ())):
            if key not in self.template.source_for(example):
                self.notes[f"The chat template does not use the field '{key}'."] = None

    def _ids(self, rendered: str) -> list[int]:
        return list(self.tokenizer.encode(rendered, add_special_tokens=False, verbose=False))

    def _text_ids(self, text: str, *, ended: bool) -> list[int]:
        first, last = self.tokenizer.bos_token, self.tokenizer.eos_token
        if ended and last and not text.endswith(last):
            text += last
        has_first = bool(first) and text.startswith(first)
        return list(self.tokenizer.encode(text, add_special_tokens=not has_first, verbose=False))
