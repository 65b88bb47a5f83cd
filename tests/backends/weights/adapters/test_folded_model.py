"""Folding, against PEFT's own merge and against the adapter as it runs unmerged."""

import warnings

import numpy as np
import pytest

from gpudeck.backends.weights.adapters.folded_model import FoldedModel
from gpudeck.backends.weights.adapters.names import NameMatcher
from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.tensors import read_tensor
from gpudeck.common.errors import UserError
from tests.support.exports import ROWS, edit_json, export, logits, save_adapter, save_family

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("peft")

QV = ["q_proj", "v_proj"]
BASES = {
    "llama": ("llama", {"tie_word_embeddings": False, "attention_bias": True}),
    "tied": ("llama", {"tie_word_embeddings": True}),
    "gpt2": ("gpt2", {}),
    "neox": ("gpt_neox", {}),
}
# PEFT's merge writes into the one matrix that a tied head and its embedding share, and so
# changes both. For these, only the adapter as it runs says what is right.
TRAINED_APART = {
    "LoRA on the head": ("tied", {"target_modules": ["lm_head"]}),
    "LoRA on the embedding": ("tied", {"target_modules": ["embed_tokens"]}),
    "DoRA on both": ("tied", {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
    "a saved head": ("tied", {"target_modules": QV, "modules_to_save": ["lm_head"]}),
    "a saved embedding": ("tied", {"target_modules": QV, "modules_to_save": ["embed_tokens"]}),
    "resized, with a saved embedding": (
        "tied",
        {"target_modules": QV, "modules_to_save": ["embed_tokens"], "rows": ROWS + 5},
    ),
    "resized, with LoRA on the embedding": (
        "tied",
        {"target_modules": ["embed_tokens"], "rows": ROWS + 5},
    ),
    "GPT-2's head": ("gpt2", {"target_modules": ["c_proj", "lm_head"]}),
}
MERGEABLE = {
    "plain": ("llama", {"target_modules": "all-linear"}),
    "rsLoRA": ("llama", {"target_modules": QV, "use_rslora": True}),
    "DoRA": ("llama", {"target_modules": "all-linear", "use_dora": True}),
    "patterns": (
        "llama",
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"layers.0.self_attn.q_proj": 2, "up_proj": 7},
            "alpha_pattern": {r"^model\.layers\.1\..*": 20, "v_proj": 1},
        },
    ),
    "embedding": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "embedding DoRA": ("llama", {"target_modules": ["embed_tokens"], "use_dora": True}),
    "saved modules": ("llama", {"target_modules": QV, "modules_to_save": ["lm_head", "mlp"]}),
    "trained biases": ("llama", {"target_modules": QV, "bias": "all"}),
    "LoRA's bias": ("llama", {"target_modules": QV, "lora_bias": True}),
    "fan_in_fan_out": ("gpt2", {"target_modules": "all-linear", "fan_in_fan_out": True}),
    "fan_in_fan_out DoRA": ("gpt2", {"target_modules": "all-linear", "use_dora": True}),
    "a renamed head": ("neox", {"target_modules": ["dense"], "modules_to_save": ["lm_head"]}),
    "resized": ("llama", {"target_modules": QV, "rows": ROWS + 5}),
    "resized and tied": ("tied", {"target_modules": QV, "rows": ROWS + 5}),
    "shrunk": ("llama", {"target_modules": QV, "rows": ROWS - 5}),
    "trainable tokens": ("tied", {"target_modules": QV, "trainable_token_indices": [9, 4]}),
    "new trainable tokens": (
        "llama",
        {"target_modules": QV, "trainable_token_indices": {"lm_head": [5, ROWS]}, "rows": ROWS + 1},
    ),
    "kept tied": (
        "tied",
        {"target_modules": QV, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ),
}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")
    return {name: save_family(folder / name, kind, **more) for name, (kind, more) in BASES.items()}


def folded(adapter, output, head="CausalLM"):
    export(adapter, output)
    loader = getattr(transformers, f"AutoModelFor{head}")
    model, report = loader.from_pretrained(output, output_loading_info=True)
    assert not report["missing_keys"]
    return model


@pytest.mark.parametrize("case", MERGEABLE)
def test_folding_gives_the_weights_of_pefts_own_merge(case, bases, tmp_path):
    base, settings = MERGEABLE[case]
    adapted = save_adapter(bases[base], tmp_path / "adapter", **settings)
    expected = logits(adapted)
    ours = folded(tmp_path / "adapter", tmp_path / "out")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = adapted.merge_and_unload()
    torch.testing.assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))
    torch.testing.assert_close(logits(ours), expected, atol=1e-4, rtol=1e-4)
    assert ours.config.tie_word_embeddings == (base in ("tied", "gpt2"))


@pytest.mark.parametrize("case", TRAINED_APART)
def test_a_tied_head_that_was_trained_apart_is_untied(case, bases, tmp_path):
    base, settings = TRAINED_APART[case]
    adapted = save_adapter(bases[base], tmp_path / "adapter", **settings)
    ours = folded(tmp_path / "adapter", tmp_path / "out")
    assert not ours.config.tie_word_embeddings
    torch.testing.assert_close(logits(ours), logits(adapted), atol=1e-4, rtol=1e-4)


def test_one_lora_shared_by_both_ends_stays_tied(bases, tmp_path):
    settings = {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}
    adapted = save_adapter(bases["tied"], tmp_path / "adapter", **settings)
    ours = folded(tmp_path / "adapter", tmp_path / "out")
    assert ours.config.tie_word_embeddings
    torch.testing.assert_close(logits(ours), logits(adapted), atol=1e-4, rtol=1e-4)


def test_a_resized_head_that_peft_did_not_save_gets_the_rows_that_transformers_gave_it(
    bases, tmp_path
):
    settings = {"target_modules": ["embed_tokens"], "rows": ROWS + 3}
    adapted = save_adapter(bases["llama"], tmp_path / "adapter", **settings)
    ours = folded(tmp_path / "adapter", tmp_path / "out")
    torch.testing.assert_close(logits(ours), logits(adapted), atol=1e-3, rtol=1e-3)


def test_a_reward_model_keeps_its_new_head(bases, tmp_path):
    head = "SequenceClassification"
    settings = {"target_modules": QV, "task_type": "SEQ_CLS", "load": {"num_labels": 1}}
    adapted = save_adapter(bases["tied"], tmp_path / "adapter", head=head, **settings)
    ours = folded(tmp_path / "adapter", tmp_path / "out", head)
    torch.testing.assert_close(logits(ours), logits(adapted), atol=1e-4, rtol=1e-4)


def test_whisper_folds_with_its_convolutions_and_keeps_its_processor(tmp_path):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_source_positions": 8}
    base = save_family(
        tmp_path / "base", "whisper", head="SpeechSeq2Seq", num_key_value_heads=4, **sizes
    )
    (base / "preprocessor_config.json").write_text('{"feature_size": 80}')
    settings = {"head": "SpeechSeq2Seq", "use_dora": True}
    theirs = save_adapter(base, tmp_path / "conv", target_modules=["conv1"], **settings)
    ours = folded(tmp_path / "conv", tmp_path / "out", "SpeechSeq2Seq")
    torch.testing.assert_close(ours.state_dict(), theirs.merge_and_unload().state_dict())
    save_adapter(base, tmp_path / "adapter", target_modules=QV, **settings)
    result = export(tmp_path / "adapter", tmp_path / "out", verify=True)
    assert result["verified"]["logit_error"] < 1e-4
    assert (tmp_path / "out" / "preprocessor_config.json").read_text() == '{"feature_size": 80}'


def test_an_adapter_trained_on_another_adapter_folds_both(bases, tmp_path):
    save_adapter(bases["llama"], tmp_path / "first", target_modules=QV)
    export(tmp_path / "first", tmp_path / "middle")
    adapted = save_adapter(tmp_path / "middle", tmp_path / "second", target_modules=["up_proj"])
    export(tmp_path / "second", tmp_path / "out", base=tmp_path / "first")
    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(logits(ours), logits(adapted), atol=1e-4, rtol=1e-4)


def test_any_slice_is_that_part_of_the_whole(bases, tmp_path):
    save_adapter(bases["llama"], tmp_path, target_modules=["embed_tokens", *QV], use_dora=True)
    model = FoldedModel(open_checkpoint(bases["llama"]), tmp_path)
    for name in "model.embed_tokens.weight", "model.layers.1.self_attn.v_proj.weight":
        whole = read_tensor(model, name).reshape(-1)
        for start, stop in (0, 1), (63, 65), (100, 1999), (whole.size - 3, whole.size):
            np.testing.assert_allclose(model.read(name, start, stop), whole[start:stop], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "changes the base"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"r": 16}, "rank 16"),
        ({"lora_alpha": "big"}, "must be a number"),
        ({"rank_pattern": {"(": 2}}, "regular expressions"),
    ],
)
def test_what_cannot_be_folded_is_refused_by_name(changes, message, bases, tmp_path):
    save_adapter(bases["llama"], tmp_path, target_modules=QV)
    edit_json(tmp_path / "adapter_config.json", **changes)
    with pytest.raises(UserError, match=message):
        FoldedModel(open_checkpoint(bases["llama"]), tmp_path)


@pytest.mark.parametrize(
    ("other", "message"),
    [({"num_hidden_layers": 1}, "layers.1.* does not have"), ({"hidden_size": 32}, "does not fit")],
)
def test_the_wrong_base_is_refused(other, message, bases, tmp_path):
    save_adapter(bases["llama"], tmp_path / "adapter", target_modules=QV)
    with pytest.raises(UserError, match=message):
        FoldedModel(open_checkpoint(save_family(tmp_path / "b", **other)), tmp_path / "adapter")


@pytest.mark.parametrize(
    ("loaded", "stored"),
    [
        ("transformer.h.0.attn.weight", "h.0.attn.weight"),
        ("encoder.layer.0.query.weight", "bert.encoder.layer.0.query.weight"),
        ("model.language_model.layers.0.q.weight", "language_model.model.layers.0.q.weight"),
        ("model.language_model.layers.0.q.weight", "model.layers.0.q.weight"),
        ("lm_head.weight", "language_model.lm_head.weight"),
    ],
)
def test_names_match_across_the_prefixes_that_transformers_changes(loaded, stored):
    assert NameMatcher([stored, "visual.blocks.0.q.weight"], {}).find(loaded) == stored


def test_a_name_that_could_be_either_of_two_matches_neither():
    assert (
        NameMatcher(["encoder.fc.0.weight", "decoder.fc.0.weight"], {}).find("fc.0.weight") is None
    )
