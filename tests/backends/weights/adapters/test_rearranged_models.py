"""Folding into models whose stored tensors are not their loaded ones, against PEFT."""

import warnings

import numpy as np
import pytest

from gpudeck.backends.weights.adapters.folded_model import FoldedModel
from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.tensors import read_tensor
from gpudeck.common.errors import UserError
from tests.support.architectures import (
    adapt,
    assert_same_answers,
    edit_weights,
    save_architecture,
    transpose_experts,
)
from tests.support.exports import ROWS, edit_json, export, new_tokenizer
from tests.support.random_models import load_whole
from tests.support.tiny import run_backend, write_rows

torch = pytest.importorskip("torch")
pytest.importorskip("peft")

ALL = {"target_modules": "all-linear"}
STACKS = ["experts.gate_up_proj", "experts.down_proj"]
BOTH = {"target_modules": ["q_proj"], "target_parameters": STACKS}
DOWN = {"target_modules": [], "target_parameters": STACKS[1:]}
MERGEABLE = [
    *((name, ALL) for name in ("qwen3_moe", "square qwen3_moe", "mixtral", "deepseek")),
    *((name, ALL) for name in ("vit", "gemma3", "gemma4", "qwen2_5_vl", "whisper", "neox")),
    *((name, BOTH) for name in ("gpt_oss", "llama4", "granitemoe", "qwen3_vl_moe", "mixtral")),
    ("gemma4", {"target_modules": [], "target_parameters": STACKS}),
    ("gpt_oss", DOWN),
    ("llama4", DOWN),
    ("square qwen3_moe", {"target_modules": [], "target_parameters": STACKS[:1]}),
    ("gpt_oss", {**BOTH, "target_parameters": [*STACKS, "down_proj_bias", "router.weight"]}),
    ("qwen3_moe", {**BOTH, "target_parameters": ["layers.1.mlp.experts.down_proj", STACKS[0]]}),
    ("qwen3_moe", {**BOTH, "use_rslora": True, "rank_pattern": {"experts.down_proj": 1}}),
    ("mixtral", {"target_modules": ["q_proj"], "modules_to_save": ["experts", "gate"]}),
    (
        "vit",
        {"target_modules": ["v_proj"], "modules_to_save": ["classifier", "mlp"], "bias": "all"},
    ),
]
TIED = [
    ("bert", {"target_modules": ["word_embeddings"]}),
    ("bert", {"target_modules": ["decoder"]}),
    ("bert", {"target_modules": ["query"], "bias": "all"}),
    ("bert", {"target_modules": ["query"], "modules_to_save": ["cls"]}),
    ("roberta", {"target_modules": ["word_embeddings", "query"]}),
    ("t5", {"target_modules": ["embed_tokens"]}),
    ("t5", {"target_modules": ["shared", "q"]}),
    ("t5", {"target_modules": ["lm_head"]}),
    ("t5", {"target_modules": ["q"], "trainable_token_indices": [4, 9]}),
    ("bart", {"target_modules": ["embed_tokens"]}),
    ("whisper", {"target_modules": ["embed_tokens"]}),
    ("gemma3", {"target_modules": ["embed_tokens"]}),
]


def folded(folder):
    export(folder / "adapter", folder / "out")
    return load_whole(folder / "out")


@pytest.mark.parametrize("as_loaded", [False, True])
@pytest.mark.parametrize(("name", "settings"), MERGEABLE)
def test_folding_gives_pefts_weights_under_the_bases_names(name, settings, as_loaded, tmp_path):
    base = save_architecture(name, tmp_path / "base", as_loaded=as_loaded)
    adapted = adapt(base, tmp_path / "adapter", **settings)
    ours = folded(tmp_path)
    assert_same_answers(ours, adapted)
    assert open_checkpoint(tmp_path / "out").tensors == open_checkpoint(base).tensors
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = adapted.merge_and_unload()
    torch.testing.assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))


@pytest.mark.parametrize(("name", "settings"), TIED)
def test_tied_tables_compute_what_was_trained(name, settings, tmp_path):
    adapted = adapt(save_architecture(name, tmp_path / "base"), tmp_path / "adapter", **settings)
    assert_same_answers(folded(tmp_path), adapted)


def test_t5_keeps_the_scale_of_its_logits_when_its_head_is_trained_apart(tmp_path):
    base = save_architecture("t5", tmp_path / "base")
    config = base / "config.json"
    config.write_text(config.read_text().replace('"scale_decoder_outputs"', '"unused"'))
    adapted = adapt(base, tmp_path / "adapter", target_modules=["lm_head"])
    assert_same_answers(folded(tmp_path), adapted)


def test_a_tied_embedding_of_an_unknown_family_is_not_trained_apart(tmp_path):
    base = save_architecture("bert", tmp_path / "base")
    adapt(base, tmp_path / "adapter", target_modules=["word_embeddings"])
    edit_json(base / "config.json", model_type="newer")
    with pytest.raises(UserError, match="not known for the model type 'newer'"):
        FoldedModel(open_checkpoint(base), tmp_path / "adapter")


def test_experts_that_are_transposed_as_they_load_stay_as_they_were_stored(tmp_path):
    base = save_architecture("qwen3_vl_moe", tmp_path / "base", as_loaded=True)
    transpose_experts(base)
    adapted = adapt(base, tmp_path / "adapter", **BOTH)
    assert_same_answers(folded(tmp_path), adapted)
    assert open_checkpoint(tmp_path / "out").tensors == open_checkpoint(base).tensors


@pytest.mark.parametrize("as_loaded", [False, True])
def test_an_adapter_from_before_experts_were_fused_folds_into_either_layout(as_loaded, tmp_path):
    base = save_architecture("mixtral", tmp_path / "base", as_loaded=as_loaded)
    adapt(base, tmp_path / "adapter", target_modules=["q_proj"])
    up, down = torch.randn(48, 3), torch.randn(3, 32)
    module = "base_model.model.model.layers.1.block_sparse_moe.experts.2.w3"
    factors = {f"{module}.lora_A.weight": down, f"{module}.lora_B.weight": up}
    edit_weights(tmp_path / "adapter", lambda _: factors)
    expected = load_whole(base).state_dict()
    expected["model.layers.1.mlp.experts.gate_up_proj"][2, 48:] += 5 / 3 * up @ down
    torch.testing.assert_close(folded(tmp_path).state_dict(), expected)


def test_an_adapter_from_before_vit_was_renamed_folds_into_the_new_names(tmp_path):
    base = save_architecture("vit", tmp_path / "base", as_loaded=True)
    adapted = adapt(base, tmp_path / "adapter", target_modules=["q_proj"])

    def old(name):
        return name.replace("layers.", "encoder.layer.").replace("q_proj", "attention.query")

    edit_weights(tmp_path / "adapter", lambda all_: {old(n): t for n, t in all_.items()})
    assert_same_answers(folded(tmp_path), adapted)


@pytest.mark.parametrize(
    ("name", "version", "transposed"),
    [
        ("llama4", None, True),
        ("llama4", "0.18.1", True),
        ("llama4", "0.19.0", True),
        ("llama4", "0.19.1", False),
        ("gpt_oss", "0.18.1", True),
        ("gpt_oss", "0.19.0", False),
    ],
)
def test_a_square_stack_is_read_as_its_version_of_peft_wrote_it(
    name, version, transposed, tmp_path
):
    base = open_checkpoint(save_architecture(name, tmp_path / "base"))
    adapted = adapt(base.folder, tmp_path / "adapter", **DOWN)
    edit_json(tmp_path / "adapter" / "adapter_config.json", peft_version=version)
    wrapper = next(m for m in adapted.modules() if type(m).__name__ == "ParamWrapper")
    expected = wrapper.get_delta_weight("default").detach()
    stack = next(n for n in base.tensors if n.endswith("experts.down_proj"))
    change = read_tensor(FoldedModel(base, tmp_path / "adapter"), stack) - read_tensor(base, stack)
    as_today = transposed == (name == "gpt_oss")
    np.testing.assert_allclose(change, expected if as_today else expected.mT, atol=1e-6)


def test_a_square_stack_of_an_unknown_family_is_refused(tmp_path):
    base = save_architecture("gpt_oss", tmp_path / "base")
    adapt(base, tmp_path / "adapter", **DOWN)
    edit_json(base / "config.json", model_type="newer")
    with pytest.raises(UserError, match=r"which axis .* merge_and_unload"):
        FoldedModel(open_checkpoint(base), tmp_path / "adapter")


@pytest.mark.parametrize("other", [{"moe_intermediate_size": 8}, {"num_experts": 6}])
def test_a_base_with_other_experts_is_refused(other, tmp_path):
    adapt(save_architecture("qwen3_moe", tmp_path / "base"), tmp_path / "adapter", **BOTH)
    wrong = open_checkpoint(save_architecture("qwen3_moe", tmp_path / "wrong", **other))
    with pytest.raises(UserError, match=r"does not fit its base|the base that it names"):
        FoldedModel(wrong, tmp_path / "adapter")


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_moe"])
def test_any_slice_of_a_stack_is_that_part_of_the_whole(name, tmp_path):
    base = save_architecture(name, tmp_path / "base", as_loaded=True)
    adapt(base, tmp_path / "adapter", **BOTH)
    edit_weights(tmp_path / "adapter", lambda all_: {n: t.bfloat16() for n, t in all_.items()})
    model = FoldedModel(open_checkpoint(base), tmp_path / "adapter")
    stack = "model.layers.0.mlp.experts.gate_up_proj"
    whole = read_tensor(model, stack).ravel()
    assert not np.allclose(whole, read_tensor(open_checkpoint(base), stack).ravel())
    for start, stop in (0, 1), (5, 5), (700, 2500), (whole.size - 3, whole.size):
        np.testing.assert_allclose(model.read(stack, start, stop), whole[start:stop], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek", "gpt_oss"])
def test_the_adapter_that_our_own_training_makes_is_exported(name, tmp_path):
    base = save_architecture(name, tmp_path / "base", vocab_size=ROWS)
    new_tokenizer().save_pretrained(base)
    write_rows(tmp_path / "data.jsonl", [{"text": "The river rises in the hills."}] * 8)
    options = {"model": base, "dataset": tmp_path / "data.jsonl", "output": tmp_path / "run"}
    options |= {"lora_target_parameters": STACKS} if name == "gpt_oss" else {}
    run_backend("train", **options, lora=True, max_steps=2, learning_rate=0.05)
    assert export(tmp_path / "run", tmp_path / "out", verify=True)["verified"]["logit_error"] < 1e-4
    stack = "model.layers.1.mlp.experts.down_proj"
    before, after = (load_whole(folder).state_dict()[stack] for folder in (base, tmp_path / "out"))
    assert not torch.allclose(before, after, atol=1e-3)
