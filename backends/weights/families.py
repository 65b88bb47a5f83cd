"""The model types whose loaded names and tied tensors are tested against transformers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# By the attribute under which a model with a head keeps the bare model.
_BODIES = {
    "model": """
        apertus arcee bart cohere cohere2 deepseek_v2 deepseek_v3 ernie4_5 exaone4 gemma gemma2
        gemma3 gemma3_text gemma4 gemma4_text glm glm4 glm4_moe gpt_oss granite granitemoe helium
        idefics3 internvl lfm2 llama llava llava_next llava_onevision m2m_100 mbart minimax_m2
        ministral ministral3 mistral mistral3 mixtral modernbert olmo olmo2 olmo3 olmoe opt
        paligemma pegasus phi phi3 phimoe qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_5
        qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe
        seed_oss smollm3 smolvlm stablelm starcoder2 whisper xglm
    """,
    "transformer": "bloom codegen falcon gpt2 gpt_bigcode gpt_neo gptj mpt",
    "roberta": "camembert roberta xlm-roberta",
    "": "llama4 llama4_text mt5 t5 umt5",
    **{kind: kind for kind in ("albert", "bert", "distilbert", "electra", "gpt_neox", "mpnet")},
    **{kind: kind for kind in ("dinov2", "swin", "vit")},
}
BODY = {kind: body for body, kinds in _BODIES.items() for kind in kinds.split()}


def is_known(config: Mapping[str, Any]) -> bool:
    """Say whether a config is of one of these model types."""
    return str(config.get("model_type")) in BODY
