"""Finds a model's config.json at submit, quickly and without its weights."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.hub_models import HUB_TIMEOUT, Repo, cached_folder
from gpudeck.backends.sources.locating import adapter_base, check_model, hub_id, lacks_only_weights
from gpudeck.backends.weights.json_files import read_optional_json

_MOST_BASES = 16


def base_config(name: str, context: CheckContext) -> dict[str, Any] | None:
    """Return the config of a model or of an adapter's base, or None if it cannot be had yet."""
    memo_key = ("config", context.cwd, name)
    if memo_key not in context.memo:
        context.memo[memo_key] = _find(name, context)
    config: dict[str, Any] | None = context.memo[memo_key]
    return config


def _find(name: str, context: CheckContext) -> dict[str, Any] | None:
    for _ in range(_MOST_BASES):
        folder: Path | None
        if context.pending(name):
            return None
        if lacks_only_weights(context.path(name)):
            folder = Path(context.path(name))
        elif os.path.exists(context.path(name)):
            folder = check_model(name, context, key="model")
        elif not (repo := hub_id(name)):
            return None
        elif not (folder := cached_folder(*repo)):
            return None if context.memo.get("hub unreachable") else _from_hub(repo)
        if not folder or not (base := adapter_base(folder)):
            return read_optional_json(folder / "config.json") if folder else None
        name = base
    return None


def _from_hub(repo: Repo) -> dict[str, Any] | None:
    from huggingface_hub import get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    answers: list[Any] = []

    def ask() -> None:
        with suppress(Exception):  # nothing depends on an answer
            url = hf_hub_url(repo[0], "config.json", revision=repo[1])
            reply = get_session().get(url, headers=build_hf_headers(), timeout=HUB_TIMEOUT)
            answers.append(reply.raise_for_status().json())

    # A request's own timeout does not cover a name lookup that hangs.
    thread = Thread(target=ask, daemon=True)
    thread.start()
    thread.join(HUB_TIMEOUT)
    return answers[0] if answers and isinstance(answers[0], dict) else None
