"""Checks an export against its source.

The source is asked first, so that the two are never in memory together.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from gpudeck.backends.export.model import Model
from gpudeck.backends.export.verify import in_transformers
from gpudeck.backends.export.verify.agreement import compare, limit_for, top_predictions
from gpudeck.backends.export.verify.in_llama_cpp import serving, serving_embeddings
from gpudeck.backends.export.verify.pooling import read_pooling
from gpudeck.backends.weights.companion_files import template_above
from gpudeck.backends.weights.model_config import generates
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

    def __init__(self, model: Model, *, gguf: bool = False) -> None:
        if model.tokenizer is None:
            raise UserError("--verify needs a tokenizer, and the model has none.", key="verify")
        self._pooling = read_pooling(model) if gguf else None
        decodes = generates(model.config, if_unnamed=True) and not model.config.get(
            "is_encoder_decoder"
        )
        if gguf and not (self._pooling or decodes):
            raise UserError(
                "For GGUF, --verify supports causal language models, and embedding models with a "
                "modules.json. Leave it out.",
                key="verify",
            )
        self._dtype = in_transformers.widest_dtype(model)
        self._tokenizer = AutoTokenizer.from_pretrained(model.tokenizer, trust_remote_code=False)
        if template := template_above(model.folders, model.tokenizer):
            self._tokenizer.chat_template = template
        self._prompts = [self._tokenizer.encode(text)[:_LONGEST] for text in PROMPTS]
        source = in_transformers.load_source(model, self._dtype)
        if self._pooling:
            states = (in_transformers.predict(source.base_model, [ids]) for ids in self._prompts)
            self._expected = np.stack([self._pooling.embed(rows) for rows in states])
        else:
            self._expected = in_transformers.predict(source, self._prompts)
        del source
        gc.collect()

    def check(self, export: Path, precision: str) -> dict[str, float]:
        """Return the export's scores, or raise if it does not agree with the source."""
        limit = limit_for(precision)
        if self._dtype == "auto":  # both ran in 16 bits, which adds noise of its own
            limit = max(limit, limit_for("bfloat16"))
        if self._pooling:
            return self._check_embeddings(export, precision, limit)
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
        scores = compare(self._expected, predicted)
        error, agreed = scores["logit_error"], scores["top_token_agreement"]
        summary = (
            f"its logit error is {error:.2g}, where {precision} explains {limit:g}, and it has "
            f"the source's top token at {agreed:.0%} of {len(predicted)} positions"
        )
        _conclude(summary, agrees=error <= limit)
        return scores

    def _check_embeddings(self, file: Path, precision: str, limit: float) -> dict[str, float]:
        with serving_embeddings(file) as server:
            self._check_tokens(server.tokenize)
            found = np.concatenate([server.embed(ids) for ids in self._prompts])
        if found.shape != self._expected.shape:
            raise _failure("its embeddings do not have the size of the source's")
        error = float(np.linalg.norm(found - self._expected, axis=1).mean())
        limit /= 2  # since unrelated vectors of length 1 lie nearer than unrelated logits
        summary = f"its embedding error is {error:.2g}, where {precision} explains {limit:g}"
        _conclude(summary, agrees=error <= limit)
        return {"embedding_error": error}

    def _check_tokens(self, encode: Callable[[str], list[int]]) -> None:
        # Such tokens swallow the spaces beside them, or match only as whole words.
        particular = [
            f"a  {token.content}  b{token.content}c"
            for token in self._tokenizer.added_tokens_decoder.values()
            if token.lstrip or token.rstrip or token.single_word
            if token.content != self._tokenizer.special_tokens_map.get("mask_token")
        ]
        for text in (*PROMPTS, *TOKENIZER_SAMPLES, *particular):
            if (found := encode(text)) != (wanted := self._tokenizer.encode(text)):
                raise _failure(f"it tokenises {text!r} as {found}, and the source as {wanted}")


def _conclude(summary: str, *, agrees: bool) -> None:
    if not agrees:
        raise _failure(f"{summary}. Try a wider type")
    print(f"The export is verified: {summary}.", file=sys.stderr)


def _failure(problem: str) -> UserError:
    return UserError(
        f"Verification failed, so the export was not kept: {problem}.", cause="exception"
    )
