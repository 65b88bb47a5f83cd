"""Puts an adapter on a model, and fails where PEFT would only warn."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpudeck.backends.inference.whole_weights import is_head, loading, some
from gpudeck.common.errors import UserError

_PREFIX = "base_model.model."
_TABLE_ENDINGS = ("weight", "base_layer.weight", "token_adapter.base_layer.weight")
# With a resized vocabulary, PEFT saves a trained table once more under its wrapper's inner name.
_SECOND_COPY = re.compile(r"(.+\.modules_to_save|.+\.token_adapter(?=\.trainable_tokens_delta))")


def add_adapter(model: Any, folder: Path, *, trainable: bool, reward: bool) -> Any:
    """Return the model beneath the adapter in this folder, with its vocabulary if that differs.

    With `reward`, a language model's adapter becomes a reward model's, with the model's own head.
    """
    from peft import PeftConfig, PeftModel, PeftModelForSequenceClassification

    with _fitting(folder):
        config = PeftConfig.from_pretrained(os.fspath(folder))
        if config.is_prompt_learning:
            raise UserError(
                f"{folder} holds a tuned prompt, and not changes to weights. Use a LoRA adapter.",
                key="model",
            )
        tensors = _read(model, folder)
        _fit_vocabulary(model, tensors, config, folder)
        if reward and config.task_type != "SEQ_CLS":
            config.task_type, config.inference_mode = "SEQ_CLS", not trainable
            tensors = {name: t for name, t in tensors.items() if ".lm_head." not in name}
            head = {name: w for name, w in model.named_parameters() if is_head(model, name)}
            tensors |= {_PREFIX + name: weight.data for name, weight in head.items()}
            model = PeftModelForSequenceClassification(model, config)
        else:
            model = PeftModel.from_pretrained(
                model, os.fspath(folder), config=config, is_trainable=trainable
            )
        _fill(model, tensors, "default", folder)  # `from_pretrained` does not say what it missed
    return model


def refill_adapter(model: Any, folder: Path, name: str) -> None:
    """Give the model's adapter of this name the weights in the folder."""
    with _fitting(folder):
        _fill(model, _read(model, folder), name, folder)


def _read(model: Any, folder: Path) -> dict[str, Any]:
    from peft import load_peft_weights

    renamed = getattr(model, "_checkpoint_conversion_mapping", None)
    return dict(load_peft_weights(os.fspath(folder), device="cpu", key_mapping=renamed))


def _fill(model: Any, tensors: dict[str, Any], adapter: str, folder: Path) -> None:
    from peft import set_peft_model_state_dict

    report = set_peft_model_state_dict(model, tensors, adapter)
    modules = dict(model.named_modules())
    unused = [
        name.removeprefix(_PREFIX).replace(f".{adapter}", "")
        for name in report.unexpected_keys
        if not ((copy := _SECOND_COPY.match(name)) and copy[1] in modules)
    ]
    if unused:
        raise _misfit(folder, f"the model has no place for its {some(unused)}")
    weights, absent = dict(model.named_parameters(remove_duplicate=False)), set(report.missing_keys)
    filled = {id(weight) for name, weight in weights.items() if name not in absent}
    empty = [
        name.removeprefix(_PREFIX).replace(f".{adapter}", "")
        for name, weight in weights.items()
        if adapter in name.split(".") and id(weight) not in filled
    ]
    if empty:
        raise _misfit(folder, f"its config asks for {some(empty)}, which its weights lack")


def _fit_vocabulary(model: Any, tensors: dict[str, Any], config: Any, folder: Path) -> None:
    """Resize the model's token tables to the adapter's, which must supply each new row."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    names = {module: name for name, module in model.named_modules()}

    def stored_rows(name: str) -> int | None:
        keys = (f"{_PREFIX}{name}.{ending}" for ending in _TABLE_ENDINGS)
        return next((len(tensors[key]) for key in keys if key in tensors), None)

    in_embedding, in_head = stored_rows(names[embedding]), stored_rows(names.get(head, "lm_head"))
    before, size = embedding.num_embeddings, in_embedding or in_head
    if size is None or size == before:
        return
    tokens = getattr(config, "trainable_token_indices", None) or ()
    if isinstance(tokens, dict):
        tokens = [token for listed in tokens.values() for token in listed]
    has_embedding = in_embedding or set(range(before, size)) <= set(tokens)
    has_head = in_head or head is None or head.weight is embedding.weight
    if size > before and not (has_embedding and has_head):
        raise UserError(
            f"The adapter {folder} has {size} tokens and its base {before}, but it lacks the new "
            f"rows of {names[head if has_embedding else embedding]}. Save it with "
            "save_embedding_layers=True.",
            key="model",
        )
    model.resize_token_embeddings(size, mean_resizing=False)


@contextmanager
def _fitting(folder: Path) -> Iterator[None]:
    with loading(f"the adapter {folder}"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*(missing|unexpected) adapter keys")
        try:
            yield
        except KeyError as error:  # how PEFT reports a module that should have been saved whole
            name = str(error.args[0]).removeprefix(_PREFIX)
            raise _misfit(folder, f"its config asks for {name}, which its weights lack") from None


def _misfit(folder: Path, problem: str) -> UserError:
    return UserError(
        f"The adapter {folder} does not fit: {problem}. It needs the model that it was trained "
        "on, and the adapter_config.json that it was saved with.",
        key="model",
    )
