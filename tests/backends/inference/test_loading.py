"""Every weight of a model and its adapters loads, or loading fails."""

import json

import pytest

from gpudeck.backends.inference.loading import load_model, load_tokenizer, model_folders
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.common.errors import UserError
from tests.support.exports import ROWS, edit_json, export, logits, save_adapter, save_family
from tests.support.merging import merge

torch = pytest.importorskip("torch")
LAYER = "base_model.model.model.layers.0.self_attn.v_proj"


def load(folder, **arguments):
    return load_model(model_folders(str(folder)), ModelOptions(), speech=False, **arguments).eval()


def rewrite(folder, change):
    """Replace the tensors in a folder by `change(tensors)`."""
    from safetensors.torch import load_file, save_file

    path = next(folder.glob("*.safetensors"))
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(change(tensors), path, {"format": "pt"})


def without(part):
    return lambda tensors: {name: t for name, t in tensors.items() if part not in name}


def plus(*names):
    return lambda tensors: tensors | {name: torch.zeros(3) for name in names}


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): t for name, t in tensors.items()}


@pytest.fixture
def base(tmp_path):
    return save_family(tmp_path / "base")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("lm_head"), "no weights for lm_head.weight"),
        (renamed("model.layers", "net.blocks"), "left random.*no place for its net.blocks"),
        (plus("model.norm.weight"), r"model.norm.weight has the shape \[3\].*\[64\]"),
        (plus("model.layers.2.mlp.up_proj.weight"), "no place for its model.layers.2"),
        (plus("model.layers.0.self_attn.q_proj.bias"), "no place for its .*q_proj.bias"),
    ],
)
def test_weights_that_do_not_fit_their_config_are_refused(base, change, message):
    rewrite(base, change)
    with pytest.raises(UserError, match=f"{base} does not fit.*{message}"):
        load(base)


def test_a_tied_head_and_harmless_extras_load(tmp_path):
    base = save_family(tmp_path, tie_word_embeddings=True, num_nextn_predict_layers=1)
    expected = logits(load(base))
    extras = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.2.eh_proj.weight"]
    rewrite(base, plus(*extras, "mtp.fc.weight", "model.visual.blocks.0.attn.qkv.weight"))
    assert torch.equal(logits(load(base)), expected)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (renamed(".layers", ".language_model.layers"), "no place for its model.language_model"),
        (without("layers.1"), "asks for model.layers.1.self_attn.v_proj.lora_A.weight and 1 more"),
        (without("lm_head"), "asks for lm_head.weight"),
        (plus(f"{LAYER}.lora_A.weight"), "size mismatch for .*v_proj"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(base, tmp_path, change, message, keep):
    save_adapter(base, tmp_path / "lora", target_modules=["v_proj"], modules_to_save=["lm_head"])
    rewrite(tmp_path / "lora", change)
    with pytest.raises(UserError, match=f"adapter {tmp_path}/lora.*{message}"):
        load(tmp_path / "lora", keep_adapter=keep)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [ROWS, ROWS + 1]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"use_dora": True},
    ],
)
def test_an_adapter_with_new_tokens_computes_what_it_did(tmp_path, tied, settings):
    base = save_family(tmp_path / "base", tie_word_embeddings=tied)
    live = save_adapter(base, tmp_path / "lora", rows=ROWS + 2, **settings)
    loaded = load(tmp_path / "lora", keep_adapter=True)
    assert torch.allclose(logits(loaded), logits(live), atol=1e-5)


def test_an_adapter_that_lacks_its_new_rows_is_refused(base, tmp_path):
    save_adapter(base, tmp_path / "lora", rows=ROWS + 2)
    rewrite(tmp_path / "lora", without("embed_tokens"))
    with pytest.raises(UserError, match=r"lacks the new rows of model\.embed_tokens"):
        load(tmp_path / "lora")


def test_a_reward_model_may_lack_only_its_new_head(base):
    assert logits(load(base, reward=True)).shape == (2, 1)
    rewrite(base, without("model.norm"))
    with pytest.raises(UserError, match=r"no weights for model\.norm\.weight,"):
        load(base, reward=True)


def test_a_saved_reward_model_loads_as_one_and_only_with_its_head(tmp_path):
    saved = save_family(tmp_path, head="SequenceClassification", num_labels=1)
    assert torch.equal(logits(load(saved, reward=True)), logits(load(saved, reward=True)))
    with pytest.raises(UserError, match="is a reward model"):
        load(saved)
    rewrite(saved, without("score"))
    with pytest.raises(UserError, match=r"no weights for score\.weight"):
        load(saved, reward=True)


def test_a_reward_adapter_loads_only_as_one(base, tmp_path):
    kind = {"head": "SequenceClassification", "load": {"num_labels": 1}, "task_type": "SEQ_CLS"}
    live = save_adapter(base, tmp_path / "lora", **kind)
    assert torch.allclose(logits(load(tmp_path / "lora", reward=True)), logits(live), atol=1e-4)
    with pytest.raises(UserError, match="lora is a reward model"):
        load(tmp_path / "lora")


def test_a_language_adapter_can_start_a_reward_adapter(base, tmp_path):
    live = save_adapter(base, tmp_path / "lora", task_type="CAUSAL_LM", modules_to_save=["lm_head"])
    model = load(tmp_path / "lora", reward=True, keep_adapter=True)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    name = f"{LAYER}.lora_B.default.weight"
    assert torch.equal(trained[name], live.get_parameter(name))
    assert any("score" in name for name in trained) and logits(model).shape == (2, 1)


def test_an_adapters_stop_tokens_and_template_are_loaded_exported_and_merged(base, tmp_path):
    save_adapter(base, lora := tmp_path / "lora")
    (lora / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    (lora / "chat_template.jinja").write_text("its own")
    edit_json(base / "generation_config.json", eos_token_id=2)
    assert load(lora).generation_config.eos_token_id == [2, 7]
    tokenizer = load_tokenizer([lora, base], ModelOptions(), speech=False)
    assert tokenizer.chat_template == "its own"
    export(lora, tmp_path / "exported")
    merge(tmp_path / "merged", model=[str(lora), str(base)], method="linear")
    for folder in tmp_path / "exported", tmp_path / "merged":
        assert json.loads((folder / "generation_config.json").read_text())["eos_token_id"] == [2, 7]
        assert (folder / "chat_template.jinja").read_text() == "its own"
