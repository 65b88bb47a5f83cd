"""Uploads a backend's output to the Hugging Face Hub.

A backend's `Options` extends `HubOptions` and calls `super().check(context)`, and its `run` is

    return with_upload(options, lambda: do_the_work(options), inputs=[options.model])
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from gpudeck.backends.outputs.file_stamps import files_in
from gpudeck.backends.outputs.manifest import read_record, update_record
from gpudeck.backends.outputs.set_aside import first_few
from gpudeck.backends.outputs.upload_files import content_to_send, files_to_send
from gpudeck.backends.protocol.backend import BackendOptions, CheckContext
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.protocol.hub_retries import passing_fault, with_retries
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.sources.checkpoints import best_checkpoint
from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import StrPath
from gpudeck.common.options import flag, option, text
from gpudeck.common.secrets import without_secrets

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
# Loaders would prefer these, left from an earlier upload, to the new weights.
_REPLACED = [
    *("model.safetensors", "model-?????-of-?????.safetensors", "model.safetensors.index.json"),
    *("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"),
]


@dataclass(frozen=True, kw_only=True)
class HubOptions(BackendOptions):
    """The options of a backend whose output can be uploaded."""

    push_to_hub: bool = option(flag, "Upload the result to the Hugging Face Hub", False)
    hub_repo_id: str | None = option(
        text,
        "The repository to upload to (default: the output's name)",
        metavar="[OWNER/]NAME",
        aliases=("hub_model_id",),
    )
    hub_revision: str | None = option(
        text,
        "The branch to upload to, which is made if need be (default: main)",
        metavar="BRANCH",
        aliases=("hub_model_revision",),
    )
    private: bool = option(flag, "Upload only to a private repository", False)

    def check(self, context: CheckContext) -> None:
        if self.push_to_hub and "${" not in (name := self.repository()) and name:
            _check_name(name)

    def requirements(self) -> dict[str, str]:
        return {"huggingface_hub": "", "yaml": ""}

    def repository(self) -> str:
        return self.hub_repo_id or os.path.basename(self.output or "").removesuffix(".gguf")


def with_upload(
    options: HubOptions, work: Callable[[], dict[str, Any]], *, inputs: Iterable[StrPath] = ()
) -> dict[str, Any]:
    """Return `work()`; with `push_to_hub`, check the token before it and upload after it.

    The result gains `hub_url`. If the upload fails the output stays, and the next run with the
    same options and unchanged local `inputs` skips `work` and only uploads. `files_to_send` says
    what goes up. Under torchrun, every rank may call this and rank 0 uploads.
    """
    if not options.push_to_hub or options.output is None:
        return work()
    from huggingface_hub import HfApi

    api, output = HfApi(), Path(options.output)
    repo = _authorize(api, options)
    # Where the result is sent does not change it.
    where = ("hub_repo_id", "hub_revision", "private")
    params = {key: value for key, value in options.params().items() if key not in where}
    recipe = _fingerprint(params, inputs)
    waiting = read_record(output).get("awaiting_upload", {})

    def state() -> str:
        return _fingerprint(recipe, files_to_send(output).values())

    ready = bool(waiting) and waiting.get("state") == state()
    result: dict[str, Any] = waiting["result"] if ready else work()
    if os.environ.get("RANK", "0") != "0":
        return result
    update_record(output, awaiting_upload={"state": state(), "result": result})
    stage("uploading")
    branch = None if options.hub_revision == "main" else options.hub_revision
    if output.is_dir() and (best := best_checkpoint(output)):
        print(f"Uploading the weights of {best[0]}: {best[1]}.", file=sys.stderr)
    try:
        with_retries(lambda: api.create_repo(repo, private=options.private or None, exist_ok=True))
        if branch and not branch.startswith("refs/pr/"):
            with_retries(lambda: api.create_branch(repo, branch=branch, exist_ok=True))
        with_retries(lambda: _upload(api, repo, branch, output))
    except Exception as error:  # the client's network errors have no common base class
        raise _failure(
            f"The upload to {repo} failed",
            error,
            f"The result is whole in {output}; retry the job, and it will only upload.",
        ) from None
    update_record(output, awaiting_upload=None)
    url = without_secrets(f"{api.endpoint}/{repo}")
    url += f"/tree/{quote(branch, safe='')}" if branch else ""
    emit(links={"Hub": url})
    print(f"Uploaded to {url}", file=sys.stderr)
    return {**result, "hub_url": url}


def _check_name(name: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(name)
    except HFValidationError:
        raise UserError(
            f"'{name}' cannot name a Hub repository. Give --hub-repo-id as NAME or OWNER/NAME, "
            "in letters, digits and single '-', '_' or '.'.",
            key="hub_repo_id",
        ) from None


def _authorize(api: HfApi, options: HubOptions) -> str:
    """Ask the Hub whether the token may write to the repository, and return its full name."""
    from huggingface_hub import get_token
    from huggingface_hub.errors import RepositoryNotFoundError

    name = options.repository()
    _check_name(name)
    if not get_token():
        raise UserError(f"--push-to-hub needs a Hub token. {_LOG_IN}", cause="auth")
    public = False
    try:
        user = with_retries(api.whoami)
        repo = name if "/" in name else f"{user['name']}/{name}"
        with suppress(RepositoryNotFoundError):
            public = options.private and not with_retries(lambda: api.model_info(repo)).private
    except Exception as error:
        if _denied(error):
            raise _failure("The Hub did not accept the token", error, _LOG_IN) from None
        fix = "Retry the job when the Hub can be reached, or leave out --push-to-hub."
        raise _failure("The Hub token could not be checked", error, fix) from None
    token = user.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        raise UserError(f"The Hub token may only read. {_LOG_IN}", cause="auth")
    owners = [user["name"], *(org["name"] for org in user.get("orgs", ()))]
    if (scopes := token.get("fineGrained", {}).get("scoped")) is not None:
        owners = [
            scope["entity"].get("name", "")
            for scope in scopes
            if any(fnmatch(right, "repo.*write") for right in scope.get("permissions", ()))
        ]
    if not {repo.lower(), repo.lower().partition("/")[0]} & {owner.lower() for owner in owners}:
        raise UserError(
            f"The Hub token of {user['name']} may not write to {repo}. "
            "Name another repository with --hub-repo-id, or use another token.",
            cause="auth",
        )
    if public:
        raise UserError(
            f"{repo} exists and is public. Make it private on the Hub, or name another repository.",
            key="private",
        )
    return repo


def _upload(api: HfApi, repo: str, branch: str | None, output: Path) -> None:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    files = files_to_send(output)
    present = set(api.list_repo_files(repo, revision=branch))
    stale = []
    if any(name.endswith(".safetensors") for name in files):
        stale = [n for n in sorted(present - set(files)) if any(fnmatch(n, p) for p in _REPLACED)]
    changes: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(name, content_to_send(path)) for name, path in files.items()),
        *map(CommitOperationDelete, stale),
    ]
    api.create_commit(repo, changes, revision=branch, commit_message="Upload with gpudeck")
    if replaced := sorted(present & {*files, *stale}):
        print(f"The history of {repo} keeps the earlier {first_few(replaced)}.", file=sys.stderr)


def _fingerprint(value: object, names: Iterable[StrPath]) -> str:
    """Return a digest that changes with the value, and with the files at or under these names."""
    paths = [Path(name).expanduser() for name in names]
    inner = [p / name for p in paths for name in files_in(p, lambda name: name.startswith("."))]
    files = [*paths, *inner]
    stamps = [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]
    return hashlib.sha256(strict_json.dumps([value, stamps]).encode()).hexdigest()


def _denied(error: Exception) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) in (401, 403)


def _failure(what: str, error: Exception, fix: str) -> UserError:
    from huggingface_hub import get_token

    lines = (passing_fault(error) or str(error)).strip().splitlines() or [type(error).__name__]
    reason = without_secrets(lines[0].replace(get_token() or "***", "***")).rstrip(".")
    return UserError(f"{what}: {reason}. {fix}", cause="auth" if _denied(error) else "exception")
