"""Every family through every operation. The table in docs/models.md is what must come of each."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpudeck.backends.merge import layer_settings
from gpudeck.common.errors import UserError
from tests.support.exports import ROWS, export, save_adapter
from tests.support.families import (
    DEEPSEEK,
    DEPTH,
    EXPERTS,
    FAMILIES,
    PLAIN,
    TEXT,
    assert_same_outputs,
    outputs,
    save_random,
    with_layers,
)
from tests.support.llama_cpp import (  # noqa: F401
    GEMMA3,
    converter,
    last_states,
    logit_error,
    save_convertible_tokenizer,
)
from tests.support.merging import merge
from tests.support.random_models import load_whole
from tests.support.weights import load_weights, read_json, write_json

pytestmark = pytest.mark.slow
SHUFFLE = [0, 0, 2, 1, 3]


def restack(output, model, order):
    slices = [{"sources": [{"model": model, "layer_range": [n, n + 1]}]} for n in order]
    merge(output, method="passthrough", slices=slices)


def merged(first, second, output):
    merge(output, model=[first, second], weight=[1, 3])
    model = load_whole(first)
    for own, other in zip(model.parameters(), load_whole(second).parameters(), strict=True):
        own.data = (own + 3 * other) / 4
    assert_same_outputs(output, outputs(model))


def sliced(first, second, output):
    restack(output, first, range(DEPTH))
    assert_same_outputs(output, outputs(load_whole(first)))


def shuffled(first, second, output):
    restack(output, first, SHUFFLE)
    assert_same_outputs(output, outputs(with_layers(load_whole(first), SHUFFLE)))


def folded(first, second, output):
    import peft
    import torch

    model = load_whole(first)
    before = outputs(model)
    experts = [name for name, w in model.named_parameters() if ".experts." in name and w.ndim == 3]
    linear = [name for name, m in model.named_modules() if type(m) is torch.nn.Linear]
    linear = [name for name in linear if re.search(r"\.\d+\.", name)]
    config = peft.LoraConfig(
        r=4, lora_alpha=2, init_lora_weights=False, target_modules=linear, target_parameters=experts
    )
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained(adapter := output.with_name("adapter"))
    export(adapter, output)
    assert (outputs(adapted) - before).abs().max() > 0.1 * before.std()
    assert_same_outputs(output, outputs(adapted))


OPERATIONS = {"Merge": merged, "Slices in place": sliced, "Moved layers": shuffled, "LoRA": folded}


def manuals_table():
    lines = (Path(__file__).parents[2] / "docs/models.md").read_text().splitlines()
    start = next(n for n, line in enumerate(lines) if line.startswith("| Family |"))
    head, _, *rows = (
        line.strip("| ").split(" | ") for line in lines[start : lines.index("", start)]
    )
    return {name: dict(zip(head[1:], cells, strict=True)) for name, *cells in rows}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_result_is_the_whole_model_or_it_is_refused(tmp_path, family):
    pair = [save_random(tmp_path / str(seed), *FAMILIES[family], seed) for seed in (0, 1)]
    found = {}
    for name, operation in OPERATIONS.items():
        try:
            found[name] = operation(*pair, output := tmp_path / name) or "yes"
        except UserError as error:
            found[name] = "refused"
            assert str(pair[0]) in str(error) and not output.exists()
        else:
            kept = (path.relative_to(pair[0]) for path in pair[0].rglob("*.j*"))
            assert [path for path in kept if not (output / path).exists()] == []
    assert found == {name: manuals_table()[family][name] for name in OPERATIONS}


# llama.cpp takes these as every published model of the family has them.
FOR_GGUF = {
    "Qwen3-MoE": {"norm_topk_prob": True},
    "Gemma 3": {"text_config": GEMMA3 | {"vocab_size": ROWS}},
    "Qwen2.5-VL": {"vision_config": FAMILIES["Qwen2.5-VL"][1]["vision_config"] | {"depth": 4}},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gguf_answers_as_its_model_or_it_is_refused(tmp_path, converter, family):  # noqa: F811
    import torch
    import transformers

    (kind, settings), folder, file = FAMILIES[family], tmp_path / "m", tmp_path / "m.gguf"
    kind = "BertModel" if family == "BERT" else kind  # llama.cpp has no masked-word head
    settings = settings | FOR_GGUF.get(family, {})
    if family not in ("Llama", "Mistral", "Qwen3", "ViT"):
        rows = save_convertible_tokenizer(
            folder, getattr(transformers, kind).config_class.model_type
        )
        settings = settings | ({"vocab_size": rows} if "vocab_size" in settings else {})
    model = load_whole(save_random(folder, kind, settings))
    if "vision_config" in settings:
        write_json(
            folder / "preprocessor_config.json",
            dict.fromkeys(("image_mean", "image_std"), (0.5,) * 3),
        )
    try:
        export(folder, file, quant="f32")
    except UserError as error:
        assert manuals_table()[family]["GGUF"] == "refused", error
        assert not file.exists()
        return
    ids, found = torch.arange(5, 19)[None] * 7, "yes"
    if family == "T5":  # llama.cpp has loaded it, but cannot give its logits
        found = "it loads"
    elif family in ("BERT", "Qwen3-Embedding"):
        states = model.base_model(input_ids=ids)[0][0].detach().numpy()
        np.testing.assert_allclose(last_states(file, ids[0]), states, atol=0.02 * states.std())
    else:
        assert logit_error(file, ids[0], model(input_ids=ids).logits.detach()) < 0.005
    assert (tmp_path / "mmproj-m.gguf").exists() == ("vision_config" in settings)
    assert found == manuals_table()[family]["GGUF"]


_OLD = ("gpt2", "gptj", "gpt_bigcode", "gpt_neox", "opt", "falcon", "bloom", "mamba", "mamba2")
_ENCODERS = ("bert", "roberta", "xlm-roberta", "distilbert", "mpnet")
_SLIDES = {"use_sliding_window": True, "max_window_layers": 2}
_LINEAR = {f"linear_{side}_head_dim": 16 for side in ("key", "value")} | {"head_dim": 32}
_LINEAR |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "full_attention_interval": 2}
_SHARED = EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 32}
SETTINGS = {
    **dict.fromkeys(("qwen2", "qwen3"), _SLIDES),
    **{family: {"sliding_window_pattern": 2} for family in ("gemma3", "cohere2")},
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe"), DEEPSEEK),
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), _LINEAR | _SHARED),
    "qwen2_moe": _SLIDES | _SHARED | {"decoder_sparse_step": 2},
    "qwen3_moe": _SHARED | {"mlp_only_layers": [1]},
    "olmoe": _SHARED,
    "gpt_oss": {"num_local_experts": 4},
    "gemma4": {"hidden_size_per_layer_input": 0, "global_head_dim": 32},
    "smollm3": {"use_sliding_window": True, "no_rope_layer_interval": 2},
    "gptj": {"rotary_dim": 8},
    "opt": {"word_embed_proj_dim": 64, "ffn_dim": 96},
    "mamba2": {"num_heads": 8, "head_dim": 16, "n_groups": 1, "chunk_size": 16},
}


@pytest.mark.parametrize("family", sorted({*layer_settings.FAMILIES} - {"vit"}))
def test_a_layer_computes_the_same_in_another_place(tmp_path, family):
    """The config leaves each layer's settings to be implied, as published ones often do."""
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    )

    kinds = (
        MODEL_FOR_MASKED_LM_MAPPING_NAMES
        if family in _ENCODERS
        else MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    )
    sizes = PLAIN if family in (*_OLD, *_ENCODERS) else TEXT | {"sliding_window": 4}
    own = SETTINGS.get(family, {})
    model = save_random(tmp_path / "m", kinds.get(f"{family}_text") or kinds[family], sizes | own)
    expected = outputs(with_layers(load_whole(model), SHUFFLE))
    lists = ("layer_types", "no_rope_layers")
    implied = {k: v for k, v in read_json(model / "config.json").items() if k not in lists}
    write_json(
        model / "config.json",
        implied | {k: v for k, v in own.items() if k.endswith(("pattern", "interval"))},
    )
    restack(tmp_path / "out", model, SHUFFLE)
    assert_same_outputs(tmp_path / "out", expected)


@pytest.mark.parametrize("family", ["Qwen3-MoE", "Mixtral", "DeepSeek-V3", "Gemma 3", "ViT"])
@pytest.mark.parametrize("turned", [0, 1])
def test_models_merge_though_one_is_stored_as_it_is_loaded(tmp_path, family, turned):
    pair = [save_random(tmp_path / str(seed), *FAMILIES[family], seed) for seed in (0, 1)]
    model = load_whole(pair[turned])
    for weight in model.parameters():  # their file is about to be replaced
        weight.data = weight.data.clone()
    model.save_pretrained(pair[turned], save_original_format=False)
    assert load_weights(pair[0]).keys() != load_weights(pair[1]).keys()
    merged(*pair, tmp_path / "out")


def test_a_classifiers_adapter_leaves_no_unused_head(tmp_path):
    base = save_random(tmp_path / "base", "DistilBertForMaskedLM", PLAIN)
    save_adapter(
        base,
        tmp_path / "lora",
        head="SequenceClassification",
        task_type="SEQ_CLS",
        target_modules=["q_lin"],
    )
    export(tmp_path / "lora", tmp_path / "out")
    assert type(load_whole(tmp_path / "out")).__name__ == "DistilBertForSequenceClassification"
