"""A tiny random model of each family, built from transformers' own configs, and its outputs."""

from pathlib import Path

from tests.support.exports import ROWS, new_tokenizer
from tests.support.random_models import load_whole, random_model
from tests.support.weights import write_json

DEPTH = 4
IMAGE = ROWS - 2  # the token that stands for a part of an image
_IDS = {"vocab_size": ROWS, "bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0}
PLAIN = {**_IDS, "hidden_size": 64, "num_hidden_layers": DEPTH, "num_attention_heads": 4}
TEXT = PLAIN | {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
TEXT |= {"max_position_embeddings": 512}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
DEEPSEEK = TEXT | EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1}
DEEPSEEK |= {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 16, "v_head_dim": 16}
DEEPSEEK |= {"qk_nope_head_dim": 16, "num_key_value_heads": 4, "first_k_dense_replace": 1}
_WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
_EYES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
_EYES |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_QWEN_EYES = {"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
_QWEN_EYES |= {"out_hidden_size": 64, "fullatt_block_indexes": [1]}
_QWEN_ROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
_SIDES = {"layers": DEPTH, "attention_heads": 2, "ffn_dim": 48}
_WHISPER = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in _SIDES.items()}
_WHISPER |= {"d_model": 32, "max_source_positions": 8, "decoder_start_token_id": 0}
_WHISPER |= {"begin_suppress_tokens": None}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": DEPTH, "num_heads": 4}

# Each family's class in transformers, and the settings of its config.
FAMILIES = {
    "Llama": ("LlamaForCausalLM", TEXT),
    "Mistral": ("MistralForCausalLM", TEXT),
    "Qwen3": ("Qwen3ForCausalLM", TEXT),
    "Qwen3-MoE": ("Qwen3MoeForCausalLM", TEXT | EXPERTS | {"num_experts": 4}),
    "Mixtral": ("MixtralForCausalLM", TEXT | {"num_local_experts": 4}),
    "gpt-oss": (
        "GptOssForCausalLM",
        TEXT | _WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    ),
    "DeepSeek-V3": ("DeepseekV3ForCausalLM", DEEPSEEK),
    "Gemma 3": (
        "Gemma3ForConditionalGeneration",
        {"text_config": TEXT | _WINDOWS, "vision_config": _EYES | {"vision_use_head": False}}
        | {"mm_tokens_per_image": 4, "image_token_index": IMAGE},
    ),
    "Gemma 4": (
        "Gemma4ForCausalLM",
        TEXT | _WINDOWS | {"global_head_dim": 32, "hidden_size_per_layer_input": 0},
    ),
    "Gemma 4 E2B, E4B": (
        "Gemma4ForCausalLM",
        TEXT
        | _WINDOWS
        | {"global_head_dim": 32, "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": ROWS},
    ),
    "Phi-3": ("Phi3ForCausalLM", TEXT | {"original_max_position_embeddings": 512}),
    "Qwen2.5-VL": (
        "Qwen2_5_VLForConditionalGeneration",
        {"text_config": TEXT | _QWEN_ROPE, "vision_config": _QWEN_EYES, "image_token_id": IMAGE},
    ),
    "Whisper": ("WhisperForConditionalGeneration", _IDS | _WHISPER),
    "T5": ("T5ForConditionalGeneration", _IDS | _T5 | {"decoder_start_token_id": 0}),
    "BERT": ("BertForMaskedLM", PLAIN | {"intermediate_size": 96}),
    "ViT": ("ViTForImageClassification", _EYES | {"num_hidden_layers": DEPTH}),
    "Qwen3-Embedding": ("Qwen3Model", TEXT),
}


def save_random(folder, kind, settings, seed=0):
    """Write a model in which every weight is random, with a tokenizer, and return the folder."""
    model = random_model(kind, settings, seed=seed)
    model.save_pretrained(folder := Path(folder))
    if model.main_input_name != "pixel_values" and not (folder / "tokenizer.json").exists():
        new_tokenizer("qwen2").save_pretrained(folder)
    if kind == "Qwen3Model":
        steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        listed = [
            {"type": f"sentence_transformers.models.{k}", "path": p} for k, p in steps.items()
        ]
        write_json(folder / "modules.json", listed)
        (folder / "1_Pooling").mkdir()
        write_json(folder / "1_Pooling/config.json", {"pooling_mode_lasttoken": True})
    return folder


def outputs(model):
    """Return what the model makes of some text, and of an image or a sound if it takes one."""
    import torch

    noise, config = torch.Generator().manual_seed(0), model.config
    ids = torch.arange(5, 19)[None] * 7
    inputs = {"input_ids": ids, "use_cache": False}
    if config.model_type == "vit":
        inputs = {"pixel_values": torch.randn(1, 3, 28, 28, generator=noise)}
    elif config.model_type == "whisper":
        inputs = {"input_features": torch.randn(1, 80, 16, generator=noise)}
    elif config.model_type == "gemma3":
        ids[0, 1:5] = IMAGE
        inputs["pixel_values"] = torch.randn(1, 3, 28, 28, generator=noise)
    elif config.model_type == "qwen2_5_vl":
        ids[0, 1] = IMAGE
        inputs["pixel_values"] = torch.randn(4, 3 * 2 * 14 * 14, generator=noise)
        inputs["image_grid_thw"] = torch.tensor([[1, 2, 2]])
        inputs["mm_token_type_ids"] = (ids == IMAGE).int()
    if getattr(config, "is_encoder_decoder", False):
        inputs["decoder_input_ids"] = ids
    with torch.no_grad():
        return model(**inputs)[0]


def with_layers(model, order):
    """Put a loaded model's own layers in this order, each with the settings that it had."""
    import torch

    name, layers = next(
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == DEPTH
    )
    model.set_submodule(name, torch.nn.ModuleList(layers[index] for index in order))
    config = model.config.get_text_config()
    if kinds := vars(config).get("layer_types"):
        config.layer_types = [kinds[index] for index in order]
    config.num_hidden_layers = len(order)
    return model


def assert_same_outputs(folder, expected):
    assert (outputs(load_whole(folder)) - expected).abs().max() < 2e-3 * expected.std()
