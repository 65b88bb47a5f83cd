"""Loads a whole model's weights, and fails where transformers would only warn."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudeck.common.errors import UserError

# Older checkpoints and quantisers store these, and the model needs none of them.
_BUFFERS = re.compile(
    r"rotary|inv_freq|position_ids$|masked_bias$|causal_mask$|(attn|attention)\.bias$|\.[qkv]_scale$"
)
_ABOUT_THE_FILES = re.compile("size mismatch|conversion of the weights|Error.s. in loading")


def require_whole(model: Any, report: dict[str, Any], folder: Path, *, new_head: bool) -> None:
    """Raise unless the report of `from_pretrained` shows that the folder and the model agree.

    With `new_head`, the layers on top of the model's body may start from random weights.
    """
    missing = [name for name in report["missing_keys"] if not (new_head and is_head(model, name))]
    unused = [name for name in report["unexpected_keys"] if not _is_spare(model, name)]
    if report["mismatched_keys"]:
        name, stored, wanted = min(report["mismatched_keys"])
        problem = f"its {name} has the shape {list(stored)}, and the model needs {list(wanted)}"
    elif missing:
        problem = f"it has no weights for {some(missing)}, which would be left random"
        if report["unexpected_keys"]:
            problem += f", and the model has no place for its {some(report['unexpected_keys'])}"
    elif unused:
        problem = f"the model has no place for its {some(unused)}"
    else:
        return
    raise UserError(
        f"{folder} does not fit a {type(model).__name__}: {problem}. Check that it is that kind "
        "of model, that all its files are there, and that they were saved with its config.json.",
        key="model",
    )


def is_head(model: Any, name: str) -> bool:
    """Say whether a weight belongs to what a task adds on top of the model's body."""
    return not name.startswith(f"{model.base_model_prefix}.") or ".pooler." in name


def some(names: Iterable[str]) -> str:
    """Name the first of these tensors, and count the rest."""
    first, *rest = sorted(names)
    return f"{first} and {len(rest)} more" if rest else first


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Turn what the libraries raise about a model's files into an error that names them."""
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, SafetensorError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _ABOUT_THE_FILES.search(str(error)):
            raise
        lines = str(error).strip().splitlines() or [type(error).__name__]
        reason = next((line.strip() for line in lines if "size mismatch" in line), lines[0])
        raise UserError(f"Cannot load {what}: {reason}", key="model") from None


def _is_spare(model: Any, name: str) -> bool:
    """Say whether the model computes the same without a stored tensor.

    It does without a part of its own, such as a vision tower or a head that predicts further
    tokens. It does not without a piece of one of its layers, or without a further layer.
    """
    if _BUFFERS.search(name):
        return True
    config = model.config.get_text_config()
    predictors = getattr(config, "num_nextn_predict_layers", None) or 0
    layer = re.search(r"\blayers\.(\d+)\.", name)
    if predictors and layer and 0 <= int(layer[1]) - config.num_hidden_layers < predictors:
        return True
    part = name.removeprefix(f"{model.base_model_prefix}.").partition(".")[0]
    own = {child for whole in (model, model.base_model) for child, _ in whole.named_children()}
    return part not in own
