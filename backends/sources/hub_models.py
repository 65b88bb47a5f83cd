"""Models on the Hugging Face Hub: whether they exist, their cached copies, and downloads."""

from __future__ import annotations

import errno
import re
from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gpudeck.backends.protocol.hub_retries import passing_fault, with_retries
from gpudeck.backends.sources.checkpoints import ADAPTER_CONFIG, has_weights
from gpudeck.common.errors import UserError

Repo = tuple[str, str | None]  # with its revision

HUB_TIMEOUT = 3.0  # seconds that a submit waits for the Hub

_COMPANIONS = ("*.json", "*.txt", "*.jinja", "*.model", "*.model.v*", "*.tiktoken", "*.py", "*.spm")
_MODULE_FILE = re.compile(r"\d+_\w+/[^/]+")
_SHARD = re.compile(r"(.+)-\d+-of-(\d+)\.(?:safetensors|bin)")
_WEIGHTS = (
    ("model.safetensors", "model-*.safetensors", "adapter_model.safetensors"),
    ("*.safetensors",),
    ("pytorch_model*.bin", "adapter_model.bin"),
)


class NoSuchModel(Exception):
    """Raised where the Hub has no such model, so the name may be a mistyped path.

    The text is a clause that says what the Hub answered.
    """


def cached_folder(repo: str, revision: str | None) -> Path | None:
    """Return a model's folder in the Hub's cache, or None. It may lack the weights."""
    from huggingface_hub import try_to_load_from_cache

    for name in ("config.json", ADAPTER_CONFIG):
        try:
            found = try_to_load_from_cache(repo, name, revision=revision)
        except ValueError:
            return None
        if isinstance(found, str):
            return Path(found).parent
    return None


def confirm_on_hub(name: str, repo: Repo) -> bool:
    """Ask the Hub about a model. Raise if it refuses, and return False if it cannot be asked."""
    from threading import Thread

    from huggingface_hub import HfApi, errors

    answers: list[Any] = []

    def ask() -> None:
        try:
            info = HfApi().model_info(repo[0], revision=repo[1], timeout=HUB_TIMEOUT)
        except Exception as error:
            answers.append(error)
            return
        answers.append(info)
        try:
            if info.gated is not False:  # anyone may read a gated model's description
                HfApi().auth_check(repo[0])
        except errors.GatedRepoError as error:
            answers[0] = error
        except Exception:  # a mirror may not know this request
            return

    # A request's own timeout does not cover a name lookup that hangs.
    thread = Thread(target=ask, daemon=True)
    thread.start()
    thread.join(HUB_TIMEOUT)
    if answers and (refusal := _refusal(name, answers[0])):
        raise refusal
    return bool(answers) and not isinstance(answers[0], Exception)


def _refusal(name: str, error: object) -> UserError | NoSuchModel | None:
    """Return the error to raise if the Hub said no, or None if it gave no answer."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        fix = "Accept its terms on the Hub, then run: hf auth login"
        return UserError(f"The model '{name}' is gated. {fix}", cause="auth")
    if isinstance(error, errors.RevisionNotFoundError):
        repo, _, revision = name.partition("@")
        return UserError(f"'{repo}' has no revision '{revision}' on the Hub.", cause="missing_file")
    if isinstance(error, errors.HFValidationError):
        return NoSuchModel()
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return NoSuchModel(", and the Hub has no such model that you may read")
    return None


def download(name: str, repo: Repo, *, weights: bool) -> Path:
    """Download what a model needs and return its folder, or the cached one if the Hub fails."""
    from huggingface_hub import HfApi, errors, snapshot_download

    cached = cached_folder(*repo)
    spare = cached if cached and (not weights or _has_all_weights(cached)) else None

    def fetch() -> Path:
        info = HfApi().model_info(repo[0], revision=repo[1], timeout=10)
        files = needed_files([file.rfilename for file in info.siblings or ()], weights=weights)
        if cached and cached.name == info.sha and all((cached / f).exists() for f in files):
            return cached
        return Path(snapshot_download(repo[0], revision=repo[1], allow_patterns=files))

    try:
        folder = fetch() if spare else with_retries(fetch)  # with a copy here, do not wait
    except Exception as error:  # the client's network errors have no common base class
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"There is no room for '{name}' in the Hub's cache. Free some, or set HF_HOME.",
                cause="disk_full",
            ) from None
        if spare:
            return spare
        if refusal := _refusal(name, error):
            raise refusal from None
        if fault := passing_fault(error):
            raise UserError(
                f"The download of '{name}' failed after several tries: {fault}. Retry the job "
                f"later or, if it has no network, first run: hf download {repo[0]}",
                cause="exception",
            ) from None
        offline = isinstance(error, errors.OfflineModeIsEnabled)
        raise UserError(
            f"'{name}' is not a folder here or in the Hub's cache, and the download failed "
            f"({'HF_HUB_OFFLINE is set' if offline else type(error).__name__}). "
            f"Where there is a network, run: hf download {repo[0]}",
            cause="missing_file",
        ) from None
    if weights and not has_weights(folder):
        raise UserError(f"'{name}' has no .safetensors or .bin weights.", cause="missing_file")
    return folder


def _has_all_weights(folder: Path) -> bool:
    """Say whether a cached model has its weights, with no shard left out by a broken download."""
    shards = [m for path in folder.iterdir() if (m := _SHARD.fullmatch(path.name))]
    counts = Counter((shard[1], int(shard[2])) for shard in shards)
    whole = any(found >= total for (_, total), found in counts.items())
    return whole if shards else has_weights(folder)


def needed_files(files: Collection[str], *, weights: bool = True) -> list[str]:
    """Choose a repository's configs, its tokenizer and one format of its weights."""

    def matching(patterns: tuple[str, ...]) -> list[str]:
        return [f for f in files if "/" not in f and any(fnmatch(f, p) for p in patterns)]

    chosen = next(filter(None, map(matching, _WEIGHTS)), []) if weights else []
    templates = [f for f in files if f.startswith("additional_chat_templates/")]
    # sentence-transformers keeps each of its modules in a folder like 1_Pooling.
    modules = [f for f in files if "modules.json" in files and _MODULE_FILE.fullmatch(f)]
    return [
        *matching((*_COMPANIONS, "README.md", "LICENSE*", "NOTICE*")),
        *templates,
        *modules,
        *chosen,
    ]
