"""Examples as token ids, just as TRL's SFT trainer makes them, and batches of those."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

IGNORED = -100  # the label of a token that is not scored

# For chat data, where a base model's tokenizer has no template of its own.
PLAIN_CHAT_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:"
    "{% if message.role == 'assistant' %}"
    "{% generation %} {{ message.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %} {{ message.content }}{{ '\\n\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class Encoded(NamedTuple):
    """One example as token ids."""

    input_ids: list[int]
    labels: list[int]  # the same ids, with IGNORED over a prompt


class Truncation(NamedTuple):
    """How much was cut from the examples to fit the length limit."""

    examples: int  # those that were longer than the limit, kept or not
    tokens: int  # those beyond it that would have been scored


def is_chat(example: Example) -> bool:
    return any(isinstance(value, list) for value in example.values())


def encode_all(
    tokenizer: Any, source: DataSource, *, max_length: int | None, limit: int | None = None
) -> list[Encoded]:
    """Return the examples of `encode_and_count`."""
    return encode_and_count(tokenizer, source, max_length=max_length, limit=limit)[0]


def encode_and_count(
    tokenizer: Any, source: DataSource, *, max_length: int | None, limit: int | None = None
) -> tuple[list[Encoded], Truncation]:
    """Encode the first `limit` examples, cut to `max_length`, and say and return what was cut.

    An example that is left with nothing to score is left out.
    """
    from jinja2 import TemplateError

    kept, lost = [], []
    for place, example, _ in read_examples(source, limit):
        try:
            ids, labels = encode(tokenizer, example)
        except TemplateError as error:
            raise UserError(f"{place}: the model's chat template refuses this: {error}") from None
        if max_length and len(ids) > max_length:
            lost.append(sum(label != IGNORED for label in labels[max_length:]))
        if any(label != IGNORED for label in labels[1:max_length]):
            kept.append(Encoded(ids[:max_length], labels[:max_length]))
    if not kept:
        raise UserError(
            f"{source.name}: no example has a token to score within its first {max_length}. "
            "Raise --max-length."
        )
    if lost:
        print(
            f"{source.name}: cut {plural(len(lost), 'example')} to {max_length} tokens, "
            f"which leaves out {plural(sum(lost), 'token')}.",
            file=sys.stderr,
        )
    return kept, Truncation(len(lost), sum(lost))


def encode(tokenizer: Any, example: Example) -> Encoded:
    """Tokenise one example. If it has a prompt, only the completion is scored."""

    def ids(content: Any, *, is_prompt: bool = False) -> list[int]:
        if isinstance(content, list):
            encoded = tokenizer.apply_chat_template(
                content,
                tools=json.loads(example.get("tools") or "null"),
                chat_template=None if tokenizer.chat_template else PLAIN_CHAT_TEMPLATE,
                add_generation_prompt=is_prompt,
                return_dict=True,
            )
        else:
            end = "" if is_prompt else tokenizer.eos_token or ""
            encoded = tokenizer(content.removesuffix(end) + end, verbose=False)
        return list(encoded["input_ids"])

    if "prompt" not in example:
        whole = ids(example.get("messages") or example["text"])
        return Encoded(whole, whole)
    prompt = ids(example["prompt"], is_prompt=True)
    whole = ids(example["prompt"] + example["completion"])
    # Tokens can merge across the boundary, so the completion starts where the two differ.
    pairs = enumerate(zip(prompt, whole, strict=False))
    start = next((index for index, (a, b) in pairs if a != b), min(len(prompt), len(whole)))
    return Encoded(whole, [IGNORED] * start + whole[start:])


def batches(examples: Sequence[Encoded], size: int) -> Iterator[dict[str, Any]]:
    """Yield tensors of `size` examples at a time, in order, padded on the right."""
    import torch

    def padded(rows: list[list[int]], value: int) -> Any:
        width = max(map(len, rows))
        return torch.tensor([row + [value] * (width - len(row)) for row in rows])

    for start in range(0, len(examples), size):
        chunk = examples[start : start + size]
        yield {
            "input_ids": padded([example.input_ids for example in chunk], 0),
            "attention_mask": padded([[1] * len(example.input_ids) for example in chunk], 0),
            "labels": padded([example.labels for example in chunk], IGNORED),
        }
