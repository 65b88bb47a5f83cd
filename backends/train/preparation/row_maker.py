"""Makes each example a row of the table that its trainer takes, within the limits on length."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from gpudeck.backends.data.encoder import IGNORED, Encoder
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.values import strings_in
from gpudeck.backends.train.preparation.text_setup import Encoding

Row = dict[str, Any]
ANSWER_PAST_THE_LIMIT = "no answer within max_length"
_SAID = ("text", "messages", "prompt", "completion", "chosen", "rejected")


class Outcome(NamedTuple):
    """What became of one example."""

    row: Row | None
    length: int = 0  # in tokens, before any cut
    cut: int = 0  # the tokens that it lost
    dropped: str = ""  # why there is no row


class RowMaker:
    """Encodes examples for one trainer. Calling it raises ValueError for a bad example."""

    def __init__(self, tokenizer: Any, encoding: Encoding) -> None:
        self.encoding = encoding
        self.encoder = Encoder(tokenizer)
        self._make: Callable[[Example], Outcome] = getattr(self, f"_for_{encoding.method}")

    def __call__(self, example: Example) -> Outcome:
        outcome = self._make(example)
        if outcome.row is not None:
            outcome.row["key"] = content_key(example)
        return outcome

    def _for_sft(self, example: Example) -> Outcome:
        how = self.encoding
        if how.assistant_only and "text" in example:
            raise ValueError("--assistant-only-loss needs chats, and this row is plain text")
        if how.completion_only and "prompt" not in example:
            fix = (
                "For chats, use --assistant-only-loss" if "messages" in example else "Leave it out"
            )
            raise ValueError(f"--completion-only-loss needs a prompt and a completion. {fix}")
        ids, labels = self.encoder.labelled(
            example,
            assistant_only=how.assistant_only,
            completion_only=how.completion_only is not False,
        )
        if not _has_loss(labels):
            return Outcome(None, len(ids), dropped="nothing to learn")
        kept = slice(None) if how.wraps else self._within_limit(len(ids))
        if not _has_loss(labels[kept]):
            return Outcome(None, len(ids), dropped=ANSWER_PAST_THE_LIMIT)
        row = {"input_ids": ids[kept], "labels": labels[kept]}
        return Outcome(row, len(ids), len(ids) - len(row["input_ids"]))

    def _for_dpo(self, example: Example) -> Outcome:
        if example["chosen"] == example["rejected"]:
            return Outcome(None, dropped="equal answers")
        outcome = self._answers(example, ("chosen", "rejected"))
        if outcome.row and outcome.row["chosen_ids"] == outcome.row["rejected_ids"]:
            return outcome._replace(row=None, cut=0, dropped="answers equal within max_length")
        return outcome

    def _for_kto(self, example: Example) -> Outcome:
        """Return a row with each of the example's answers. The trainer gives each its own."""
        paired = "chosen" in example
        if paired and example["chosen"] == example["rejected"]:
            return Outcome(None, dropped="equal answers")
        outcome = self._answers(example, ("chosen", "rejected") if paired else ("completion",))
        if not outcome.row:
            return outcome
        prompt, *answers = outcome.row.values()
        labels = [True, False] if paired else [example["label"]]
        return outcome._replace(row={"prompt_ids": prompt, "answers": answers, "label": labels})

    def _for_reward(self, example: Example) -> Outcome:
        prompt, answers = self.encoder.answers(example, [example["chosen"], example["rejected"]])
        length = len(prompt) + max(map(len, answers))
        if answers[0] == answers[1]:
            return Outcome(None, length, dropped="equal answers")
        if length > (self.encoding.max_length or length):  # the score is read at the last token
            return Outcome(None, length, dropped="longer than max_length")
        row = {"prompt_ids": prompt, "chosen_ids": answers[0], "rejected_ids": answers[1]}
        return Outcome({**row, "margin": example.get("margin", 0.0)}, length)

    def _for_grpo(self, example: Example) -> Outcome:
        how, prompt = self.encoding, example["prompt"]
        for part, column in (("tools", "tools"), ("template_values", "chat_template_kwargs")):
            if part in example:
                raise ValueError(
                    f"GRPO cannot give each row its own {column}. Put them in the prompt, or give "
                    f"--ignore-columns {column}"
                )
        ids = self.encoder.prompt({**example, "template_values": dict(how.template_values or {})})
        kept = ids[-(how.max_prompt_length or 0) :]
        if how.max_length and len(kept) + (how.max_completion_length or 1) > how.max_length:
            return Outcome(None, len(ids), dropped="no room for an answer in the model's context")
        messages = prompt if isinstance(prompt, str) else self.encoder.template.messages(prompt)
        # As JSON text, since Arrow would give every row the keys and types of all others.
        values = json.dumps({**example["columns"], "prompt": messages}, default=str)
        return Outcome({"prompt_ids": kept, "values": values}, len(ids), len(ids) - len(kept))

    def _answers(self, example: Example, names: tuple[str, ...]) -> Outcome:
        """Return the prompt and these answers to it, each within its limit and together too."""
        how, whole = self.encoding, dict(example)
        if not example["prompt"]:
            raise ValueError("the answers have no prompt. Name its column with --prompt-column")
        prompt, answers = self.encoder.answers(example, [whole[name] for name in names])
        length = len(prompt) + max(map(len, answers))
        prompt = prompt[-(how.max_prompt_length or 0) :]
        answers = [answer[: how.max_completion_length] for answer in answers]
        if how.max_length and not how.keep_end:  # TRL's batches keep the end by themselves
            if len(prompt) >= how.max_length:
                return Outcome(None, length, dropped=ANSWER_PAST_THE_LIMIT)
            answers = [answer[: how.max_length - len(prompt)] for answer in answers]
        kept = min(len(prompt) + max(map(len, answers)), how.max_length or length)
        row = {f"{name}_ids": ids for name, ids in zip(names, answers, strict=True)}
        return Outcome({"prompt_ids": prompt, **row}, length, length - kept)

    def _within_limit(self, length: int) -> slice:
        limit = self.encoding.max_length or length
        return slice(-limit, None) if self.encoding.keep_end else slice(limit)


def content_key(example: Example) -> int:
    """Return a number that examples share if they say the same, however they are spaced."""
    said = [value for part, value in example.items() if part in _SAID]
    words = " ".join(strings_in(said)).split()
    digest = hashlib.blake2b(" ".join(words).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def _has_loss(labels: list[int]) -> bool:
    """Say whether any token is a target. The first never is, as nothing comes before it."""
    return labels[1:].count(IGNORED) < len(labels) - 1
