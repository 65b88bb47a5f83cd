"""Checks an export against its source.

The source is asked first, so that the two are never in memory together.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from pathlib import Path

from transformers import AutoTokenizer

from gpudeck.backends.export.model import Model
from gpudeck.backends.export.verify import in_transformers
from gpudeck.backends.export.verify.agreement import compare, limit_for, top_predictions
from gpudeck.backends.export.verify.in_llama_cpp import serving
from gpudeck.backends.weights.companion_files import template_above
from gpudeck.common.errors import UserError

PROMPTS = (
    "The river rises in the northern hills and flows south to the sea, past three old towns.",
    "def mean(values):\n    return sum(values) / len(values)\n",
    "Question: What is 12 + 30?\nAnswer: 12 + 30 is 42.",
)
TOKENIZER_SAMPLES = (
    "Two  spaces,\ta tab,\n\n\nblank lines and a space at the end ",
    "I'll say WE'VE paid $1,234,567.89 (≈3½%) on 2024-02-29...",
    "naïve façade, Straße, Привет, 你好世界, こんにちは, مرحبا, 👩‍🚀🦙",
    'if (x[i]!=y) {\r\n        print("a\\n");  // <b>\r\n}',
)
_LONGEST = 32  # tokens of a prompt


class Verifier:
    """Keeps the source's predictions, and checks an export against them."""

    def __init__(self, model: Model) -> None:
        if model.tokenizer is None:
            raise UserError("--verify needs a tokenizer, and the model has none.", key="verify")
        self._dtype = in_transformers.widest_dtype(model)
        self._tokenizer = AutoTokenizer.from_pretrained(model.tokenizer, trust_remote_code=False)
        if template := template_above(model.folders, model.tokenizer):
            self._tokenizer.chat_template = template
        self._prompts = [self._tokenizer.encode(text)[:_LONGEST] for text in PROMPTS]
        source = in_transformers.load_source(model, self._dtype)
        self._expected = in_transformers.predict(source, self._prompts)
        del source
        gc.collect()

    def check(self, export: Path, precision: str) -> dict[str, float]:
        """Return the export's scores, or raise if it does not agree with the source."""
        if export.is_dir():
            tokenizer = AutoTokenizer.from_pretrained(export, trust_remote_code=False)
            self._check_tokens(tokenizer.encode)
            if tokenizer.chat_template != self._tokenizer.chat_template:
                raise _failure("its chat template is not the source's")
            loaded = in_transformers.load_export(export, self._dtype)
            predicted = top_predictions(in_transformers.predict(loaded, self._prompts))
        else:
            with serving(export) as server:
                self._check_tokens(server.tokenize)
                predicted = server.predict(self._prompts)
        scores, limit = compare(self._expected, predicted), limit_for(precision)
        if self._dtype == "auto":  # both ran in 16 bits, which adds noise of its own
            limit = max(limit, limit_for("bfloat16"))
        error, agreed = scores["logit_error"], scores["top_token_agreement"]
        summary = (
            f"its logit error is {error:.2g}, where {precision} explains {limit:g}, and it has "
            f"the source's top token at {agreed:.0%} of {len(predicted)} positions"
        )
        if not error <= limit:
            raise _failure(f"{summary}. Try a wider type")
        print(f"The export is verified: {summary}.", file=sys.stderr)
        return scores

    def _check_tokens(self, encode: Callable[[str], list[int]]) -> None:
        for text in (*PROMPTS, *TOKENIZER_SAMPLES):
            if (found := encode(text)) != (wanted := self._tokenizer.encode(text)):
                raise _failure(f"it tokenises {text!r} as {found}, and the source as {wanted}")


def _failure(problem: str) -> UserError:
    return UserError(
        f"Verification failed, so the export was not kept: {problem}.", cause="exception"
    )
