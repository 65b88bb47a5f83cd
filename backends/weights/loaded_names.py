"""The names that transformers gives a file's tensors as it loads them, which adapters use.

Every rule leaves a loaded name as it is, so two spellings of one tensor come out equal.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Rules = tuple[tuple[str, str], ...]

_EVERY_FAMILY: Rules = (
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
)
_ATTENTION: Rules = (
    (r"\.attention\.(?:attention|self)\.(q)uery\.", r".attention.\1_proj."),
    (r"\.attention\.(?:attention|self)\.(k)ey\.", r".attention.\1_proj."),
    (r"\.attention\.(?:attention|self)\.(v)alue\.", r".attention.\1_proj."),
    (r"\.attention\.output\.dense\.", ".attention.o_proj."),
)
_MLP: Rules = ((r"\.intermediate\.dense\.", ".mlp.fc1."), (r"\.output\.dense\.", ".mlp.fc2."))
_VISION_TRANSFORMER: Rules = ((r"\bencoder\.layer\.", "layers."), *_ATTENTION, *_MLP)
_TOWERS: Rules = (
    (r"^language_model\.lm_head\.", "lm_head."),
    (r"^(model\.)?language_model\.(model\.)*", "model.language_model."),
    (r"^(vision_tower|audio_tower|multi_modal_projector|image_newline)\b", r"model.\1"),
    (r"^model\.vision_tower\.vision_model\.", "model.vision_tower."),
)
_SPARSE_BLOCK: Rules = ((r"\.block_sparse_moe\.", ".mlp."),)
_DETECTOR: Rules = (
    (r"\.out_proj\.", ".o_proj."),
    (r"(layers\.\d+)\.(fc[12])\.", r"\1.mlp.\2."),
)

# By the model types that follow them, as transformers 5.27 has them.
_RULES: dict[str, Rules] = {
    "vit deit ijepa vit_mae vit_msn vivit beit audio-spectrogram-transformer": _VISION_TRANSFORMER,
    "swin": (
        *_ATTENTION,
        *_MLP,
        (r"\.self\.(?=relative_position_bias_table)", ".relative_position_bias."),
    ),
    "dinov2 dinov2_with_registers": (*_ATTENTION, (r"\.weights_out\.", ".down_proj.")),
    "detr deformable_detr": ((r"\bbackbone\.conv_encoder\.", "backbone."), *_DETECTOR),
    "rt_detr rt_detr_v2": (*_DETECTOR, (r"\bencoder\.encoder\.(?=\d+\.layers)", "encoder.aifi.")),
    "gemma3 paligemma mistral3 aya_vision internvl qwen2_audio voxtral": _TOWERS,
    "llava llava_next llava_next_video llava_onevision vipllava": _TOWERS,
    "qwen2_vl qwen2_5_vl": (
        (r"^visual\.", "model.visual."),
        (r"^model\.(?!language_model\.|visual\.)", "model.language_model."),
    ),
    "gemma4_unified": (
        (r"\bvision_embedder\.", "embed_vision."),
        (r"\b(embed_vision)\.(embedding_projection)\.", r"\1.multimodal_embedder.\2."),
    ),
    "gpt_neox": ((r"^embed_out\.", "lm_head."),),
    "nemotron_h": ((r"^backbone\.", "model."),),
    "mixtral minimax minimax_m2": _SPARSE_BLOCK,
    "phimoe": (*_SPARSE_BLOCK, (r"\.mlp\.gate\.", ".mlp.router.")),
    "granitemoe granitemoeshared granitemoehybrid": (
        (r"(?<=block_sparse_moe\.)input_linear\.weight$", "experts.gate_up_proj"),
        (r"(?<=block_sparse_moe\.)output_linear\.weight$", "experts.down_proj"),
        (r"\.router\.layer\.", ".router."),
    ),
}


def model_types(config: Mapping[str, Any]) -> set[str]:
    """Return the model type of a config, and those of its parts."""
    parts = [config, *(part for part in config.values() if isinstance(part, dict))]
    return {kind for part in parts if isinstance(kind := part.get("model_type"), str)}


def name_loader(config: Mapping[str, Any]) -> Callable[[str], str]:
    """Return the function from a stored name to the loaded one, for a model with this config.

    It does not add or drop the prefix that sets a model with a head apart from a bare one.
    """
    kinds = model_types(config)
    chosen = [rules for families, rules in _RULES.items() if kinds & set(families.split())]
    steps = [(re.compile(old), new) for rules in (_EVERY_FAMILY, *chosen) for old, new in rules]

    def loaded(name: str) -> str:
        for old, new in steps:
            name = old.sub(new, name)
        return name

    return loaded
