"""Where a model's files are. A model is named by one of:

- a folder with a model, or with a PEFT adapter;
- a training folder, which stands for its best checkpoint;
- a Hub id, `name` or `name@revision`.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.checkpoints import ADAPTER_CONFIG, best_checkpoint, has_weights
from gpudeck.backends.sources.hub_models import (
    NoSuchModel,
    Repo,
    cached_folder,
    confirm_on_hub,
    download,
)
from gpudeck.backends.weights.json_files import read_json
from gpudeck.common.errors import UserError

_HUB_ID = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")


def check_model(
    name: str, context: CheckContext, *, key: str, base: str | None = None
) -> Path | None:
    """At submit time, raise a UserError for `key` if `name` is known not to be a model.

    Returns the folder of a local model (of a training folder, its best checkpoint), for checks
    of the caller's own. Returns None for a Hub id and for what an earlier job will make. An
    adapter's base is checked too, unless `base` replaces it. An unreachable Hub is not an error.
    """
    if context.pending(name):
        return None
    memo_key = ("model", context.cwd, name, base)
    if memo_key not in context.memo:
        try:
            context.memo[memo_key] = _check(name, context, with_base=not base)
        except UserError as error:
            raise UserError(str(error), key=key, cause=error.cause) from None
    found: Path | None = context.memo[memo_key]
    return found


def fetch_model(name: str, *, weights: bool = True) -> Path:
    """Return the absolute folder that holds the model or adapter, downloaded if need be.

    Only one format of the weights is fetched, and none with `weights=False`. Of a training
    folder it returns the best checkpoint, and says which in the log.
    """
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if not path.exists():
        with _hosted(name, path) as repo:
            return download(name, repo, weights=weights)
    if not weights and path.is_dir() and best_checkpoint(path) is None:
        return path
    folder, why = _local(path)
    if why:
        print(f"Using {folder}: {why}.", file=sys.stderr, flush=True)
    return folder


def cached_model(name: str) -> Path | None:
    """Return the folder of a Hub model whose weights are already here.

    It asks nothing of the Hub.
    """
    folder = cached_folder(*repo) if (repo := hub_id(name)) else None
    return folder if folder and has_weights(folder) else None


def adapter_base(folder: Path) -> str | None:
    """Return the name of an adapter's base, for `fetch_model`, or None if it is no adapter."""
    if not is_adapter(folder):
        return None
    config = read_json(folder / ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not base or not isinstance(base, str):
        raise UserError(
            f"{folder / ADAPTER_CONFIG} does not name its base. Set base_model_name_or_path there."
        )
    if os.path.exists(base):
        return base
    # A relative base starts at the folder where training ran, which is usually above its output.
    for parent in folder.parents:
        if (parent / base / "config.json").is_file():
            return str(parent / base)
    return f"{base}@{revision}" if revision and hub_id(base) else base


def lacks_only_weights(path: str) -> bool:
    """Say whether a folder has a model's config, and no weights."""
    folder = Path(path)
    return (folder / "config.json").is_file() and not (
        has_weights(folder) or best_checkpoint(folder)
    )


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file()


def hub_id(name: str) -> Repo | None:
    """Return the repository and revision, if `name` has the form of a Hub id."""
    match = _HUB_ID.fullmatch(name)
    return (match[1], match[2]) if match else None


def _local(path: Path) -> tuple[Path, str | None]:
    if not path.is_dir():
        raise UserError(f"{path} is a file. Name the model's folder: {path.parent}")
    if best := best_checkpoint(path):
        return best
    if has_weights(path):
        return path, None
    inside = sorted(child.name for child in path.glob("*/") if has_weights(child))
    hint = f" Did you mean {path / inside[0]}?" if inside else ""
    raise UserError(
        f"{path} holds no model: it has no .safetensors or .bin weights and no checkpoint.{hint}",
        cause="missing_file",
    )


def _check(name: str, context: CheckContext, *, with_base: bool) -> Path | None:
    path = Path(context.path(name))
    if not path.exists():
        with _hosted(name, path) as repo:
            context.note_hub_input(model=name)
            settled = cached_folder(*repo) or context.memo.get("hub unreachable")
            if not settled and not confirm_on_hub(name, repo):
                context.memo["hub unreachable"] = True
                context.warn(
                    f"'{name}' is not a folder here, and the Hub could not be asked about it."
                )
        return None
    folder, _ = _local(path)
    checking = context.memo.setdefault("adapters being checked", set())  # bases may form a cycle
    if with_base and folder not in checking and (base := adapter_base(folder)):
        checking.add(folder)
        try:
            check_model(base, context, key="")
        except UserError as error:
            raise UserError(
                f"{folder / ADAPTER_CONFIG} names a base that cannot be found. {error}",
                cause=error.cause,
            ) from None
        finally:
            checking.remove(folder)
    return folder


@contextmanager
def _hosted(name: str, path: Path) -> Iterator[Repo]:
    """Yield the repository of a name that is no folder, or raise as for a mistyped path."""
    if not (repo := hub_id(name)):
        raise _missing(name, path)
    try:
        yield repo
    except NoSuchModel as answer:
        raise _missing(name, path, str(answer)) from None


def _missing(name: str, path: Path, hub: str = "") -> UserError:
    absent = next(part for part in (path, *path.parents) if part.parent.is_dir())
    siblings = [child.name for child in absent.parent.glob("*/")]
    if close := get_close_matches(absent.name, siblings, n=1):
        fix = f"Did you mean {absent.parent / close[0] / path.relative_to(absent)}?"
    else:
        fix = (
            "Check the name; for a private model, run: hf auth login" if hub else "Check the path."
        )
    return UserError(
        f"Cannot find the model '{name}': there is no folder {path}{hub}. {fix}",
        cause="missing_file",
    )
