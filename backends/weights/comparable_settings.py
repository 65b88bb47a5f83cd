"""Puts the settings that decide what a model computes into one form, for any version's files."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gpudeck.backends.weights.model_config import is_part

# These are about training, generating, tokens or bookkeeping.
_NO_MATTER = re.compile(
    r"^_|dropout|drop(_|$)|^init|_token_(ids?|index)$|vocab_size|dtype$|version$|^output_|^mask_"
    r"|^unsloth|_coef$|jitter|^tie_|^use_(cache|bfloat16)|^(auto_map|architectures|model_type)$"
    r"|checkpointing|^(pretraining_tp|ep_size|return_dict|torchscript|tf_legacy_loss|label2id)$"
    r"|^(problem_type|finetuning_task|task_specific_params|tokenizer_class|prefix|pruned_heads)$"
    r"|^chunk_size_feed|_implementation$|(predict|mtp|mtp_num_hidden)_layers$|spec_augment"
    r"|^(do_sample|temperature|top_[kp]|typical_p|(max|min)_length|early_stopping|output_scores)$"
    r"|^num_(beam|return)|_penalty$|ngram_size$|^(bad_words|forced_decoder)_ids$|suppress_tokens$"
    r"|^(remove_invalid_values|transformers\.js_config|name_or_path|model_name)$"
)
_RENAMED = {"rotary_emb_base": "rope_theta", "rotary_pct": "partial_rotary_factor"}


def comparable_settings(config: Mapping[str, Any], *, language: bool) -> dict[str, Any]:
    """Return those of the language model, or else those of the parts beside it, as `part.key`."""
    text = config.get("text_config")
    outer = {key: value for key, value in config.items() if not is_part(key, value)}
    if language:
        return _comparable(text or outer)
    parts = ((k, v) for k, v in config.items() if is_part(k, v) and k != "text_config")
    found = {f"{name}.{key}": v for name, part in parts for key, v in _comparable(part).items()}
    # Outside a `text_config` stand the settings of what joins the parts.
    return found | (_comparable({k: v for k, v in outer.items() if k not in text}) if text else {})


def _comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    found = {_RENAMED.get(key, key): value for key, value in settings.items() if matters(key)}
    rope = {**(found.pop("rope_scaling", None) or {}), **(found.pop("rope_parameters", None) or {})}
    local = (rope.pop("sliding_attention", None) or {}).get("rope_theta")
    rope |= rope.pop("full_attention", None) or {}
    if kind := rope.pop("type", None):
        rope.setdefault("rope_type", kind)
    for key, value in rope.items():
        is_own = "rope" in key or "rotary" in key
        found[key if is_own else f"rope_{key}"] = "default" if value == "mrope" else value
    if "rope_theta" in found:
        found.setdefault("rope_type", "default")
    if local:
        found["rope_local_base_freq"] = local
    if found.pop("use_sliding_window", True) is False:
        found.pop("sliding_window", None)
    if all(str(label).startswith("LABEL_") for label in (found.get("id2label") or {}).values()):
        found.pop("id2label", None)
    return {key: value for key, value in found.items() if value is not None}


def matters(key: str) -> bool:
    return not _NO_MATTER.search(key)
