"""Tiny random models of architectures that transformers rearranges as it loads them."""

from pathlib import Path

from tests.support.random_models import load_whole, random_model, save_random_adapter

TEXT = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 2,
}
EYES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
EYES |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 4}
_EXPERTS = {**TEXT, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
_LOCAL = {**TEXT, "num_local_experts": 4, "num_experts_per_tok": 2}
_ENCODER = {key: TEXT[key] for key in list(TEXT)[:5]}
_ROTARY = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
_QWEN_EYES = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2}
_QWEN_EYES |= {"out_hidden_size": 32, "patch_size": 2}
_SPEECH = {f"{side}_layers": 1 for side in ("encoder", "decoder")}
_SPEECH |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
_SPEECH |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}
_SPEECH |= {"vocab_size": 96, "d_model": 16, "pad_token_id": 2, "decoder_start_token_id": 0}

ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", {**TEXT, "attention_bias": True}),
    "qwen3": ("Qwen3ForCausalLM", {**TEXT, "tie_word_embeddings": True}),
    "embedder": ("Qwen3Model", TEXT),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 96, "n_embd": 32, "n_layer": 2, "n_head": 2}),
    "neox": ("GPTNeoXForCausalLM", _ENCODER),
    "qwen3_moe": ("Qwen3MoeForCausalLM", _EXPERTS),
    "square qwen3_moe": ("Qwen3MoeForCausalLM", {**_EXPERTS, "moe_intermediate_size": 16}),
    "mixtral": ("MixtralForCausalLM", _LOCAL),
    "granitemoe": ("GraniteMoeForCausalLM", _LOCAL),
    "gpt_oss": ("GptOssForCausalLM", {**_LOCAL, "intermediate_size": 32}),
    "llama4": (
        "Llama4ForCausalLM",
        {**_LOCAL, "intermediate_size": 32, "intermediate_size_mlp": 8},
    ),
    "deepseek": (
        "DeepseekV3ForCausalLM",
        {
            **{key: value for key, value in TEXT.items() if key != "head_dim"},
            "num_key_value_heads": 4,
            "first_k_dense_replace": 1,
            "moe_intermediate_size": 12,
            "n_routed_experts": 4,
            "num_experts_per_tok": 2,
            "n_group": 1,
            "topk_group": 1,
            "kv_lora_rank": 8,
            "q_lora_rank": 8,
            "v_head_dim": 8,
            "qk_rope_head_dim": 4,
            "qk_nope_head_dim": 4,
        },
    ),
    "gemma3": (
        "Gemma3ForConditionalGeneration",
        {"text_config": TEXT, "vision_config": EYES, "mm_tokens_per_image": 4},
    ),
    "gemma4": (
        "Gemma4ForConditionalGeneration",
        {
            "text_config": {
                **TEXT,
                "vocab_size_per_layer_input": 96,
                "hidden_size_per_layer_input": 8,
                "enable_moe_block": True,
                "num_experts": 4,
                "top_k_experts": 2,
                "moe_intermediate_size": 12,
                "global_head_dim": 8,
            },
            "vision_config": {
                **{key: EYES[key] for key in list(EYES)[:4]},
                "num_key_value_heads": 2,
                "head_dim": 8,
                "position_embedding_size": 16,
            },
        },
    ),
    "qwen2_5_vl": (
        "Qwen2_5_VLForConditionalGeneration",
        {"text_config": {**TEXT, **_ROTARY}, "vision_config": _QWEN_EYES},
    ),
    "qwen3_vl_moe": (
        "Qwen3VLMoeForConditionalGeneration",
        {
            "text_config": {**_EXPERTS, **_ROTARY},
            "vision_config": {**_QWEN_EYES, "deepstack_visual_indexes": [0]},
        },
    ),
    "whisper": (
        "WhisperForConditionalGeneration",
        {**_SPEECH, "max_source_positions": 8, "num_mel_bins": 4},
    ),
    "bart": ("BartForConditionalGeneration", _SPEECH),
    "t5": (
        "T5ForConditionalGeneration",
        {"vocab_size": 96, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
    ),
    "bert": ("BertForMaskedLM", _ENCODER),
    "roberta": ("RobertaForMaskedLM", _ENCODER),
    "vit": ("ViTForImageClassification", {**EYES, "num_labels": 5}),
}


def save_architecture(name, folder, *, as_loaded=False, **settings):
    """Save a model as it is published or, with `as_loaded`, with fused experts and new names."""
    kind, sizes = ARCHITECTURES[name]
    model = random_model(kind, sizes | settings, noise=0.1)
    model.save_pretrained(folder, save_original_format=not as_loaded)
    return Path(folder)


def adapt(base, folder, **settings):
    """Adapt a model as if by training, save the adapter, and return the live PEFT model."""
    import torch

    torch.manual_seed(1)
    lora = {"r": 3, "lora_alpha": 5, **settings}
    return save_random_adapter(load_whole(base), folder, lora, noise=0.1)


def answers(model):
    """Return a model's first output for a fixed input of its kind."""
    import torch

    ids, random = torch.arange(3, 43).reshape(2, 20), torch.Generator().manual_seed(0)
    inputs = {
        "input_ids": ids,
        "pixel_values": torch.randn(2, 3, 8, 8, generator=random),
        "input_features": torch.randn(2, 4, 16, generator=random),
    }
    chosen = {model.main_input_name: inputs[model.main_input_name]}
    if model.config.is_encoder_decoder:
        chosen["decoder_input_ids"] = ids
    with torch.no_grad():
        return model(**chosen)[0]


def assert_same_answers(ours, theirs):
    import torch

    torch.testing.assert_close(answers(ours), answers(theirs), atol=2e-4, rtol=2e-4)


def edit_weights(folder, change):
    """Replace a model's or an adapter's tensors by what `change` makes of them."""
    from safetensors.torch import load_file, save_file

    (path,) = Path(folder).glob("*.safetensors")
    tensors = change({name: tensor.clone() for name, tensor in load_file(path).items()})
    save_file({n: tensor.contiguous() for n, tensor in tensors.items()}, path, {"format": "pt"})


def transpose_experts(folder):
    """Store fused experts input by output, as Qwen3-VL was published."""
    edit_weights(folder, lambda all_: {n: t.mT if ".experts." in n else t for n, t in all_.items()})
