"""Models that are stored differently, but belong together; and some that do not."""

import numpy as np
import pytest

from gpudeck.backends.merge.inputs import fetch, open_model, side_by_side
from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.merge.tensor_names import translate
from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import (
    BFLOAT16,
    EMBEDDING,
    HEAD,
    NORM,
    WORDS,
    random_weights,
    read_json,
    save_adapter,
    save_model,
    save_tokenizer,
    write_json,
)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("h.7.attn.weight", "transformer.h.7.attn.weight"),
        ("_orig_mod.module.model.norm.weight", "model.norm.weight"),
        ("language_model.model.layers.3.up.weight", "model.language_model.layers.3.up.weight"),
        ("encoder.layer.0.LayerNorm.gamma", "bert.encoder.layer.0.LayerNorm.weight"),
        ("gpt_neox.layers.1.up.weight", "layers.1.up.weight"),
    ],
)
def test_names_match_across_prefixes(theirs, ours):
    assert translate([theirs], [ours, "other.weight"]) == {theirs: ours}


def test_a_name_that_could_be_either_of_two_matches_neither():
    assert translate(["norm.w"], ["encoder.norm.w", "decoder.norm.w"]) == {"norm.w": "norm.w"}
    assert translate(["encoder.norm.w"], ["decoder.norm.w"]) == {"encoder.norm.w": "encoder.norm.w"}


def test_a_compiled_models_checkpoint_merges_like_a_plain_one(tmp_path, family, out):
    weights = {f"_orig_mod.{name}": values for name, values in family.weights.b.items()}
    compiled = save_model(tmp_path / "b", weights, config=read_json(f"{family.b}/config.json"))
    np.testing.assert_equal(*(merge(out, model=[family.a, b]) for b in (compiled, family.b)))


def test_a_tied_model_lends_its_embedding_to_an_untied_head(tmp_path, family, out):
    weights = random_weights(1, tied=True)
    result = merge(out, model=[save_model(tmp_path / "tied", weights), family.a])
    np.testing.assert_array_equal(result[HEAD], (weights[EMBEDDING] + family.weights.a[HEAD]) / 2)
    assert read_json(out / "config.json")["tie_word_embeddings"] is False


def test_a_stage_that_unties_a_model_leaves_it_tied_for_the_next(tmp_path, family):
    tied = open_model(Model(save_model(tmp_path / "tied", random_weights(tied=True))), fetch)
    assert HEAD in side_by_side([tied, open_model(Model(family.a), fetch)])[tied.model].tensors
    assert HEAD not in tied.tensors and tied.config["tie_word_embeddings"] is True


def test_tied_models_stay_tied_though_one_stores_its_head(tmp_path, out):
    weights = random_weights(tied=True)
    plain = save_model(tmp_path / "plain", weights)
    config = read_json(f"{plain}/config.json")
    doubled = save_model(tmp_path / "doubled", {**weights, HEAD: weights[EMBEDDING]}, config=config)
    np.testing.assert_equal(merge(out, model=[doubled, plain]), weights)
    assert read_json(out / "config.json")["tie_word_embeddings"] is True


def test_a_head_that_differs_in_its_last_row_alone_is_kept(tmp_path, out):
    weights = random_weights(tied=True)
    plain = save_model(tmp_path / "plain", weights)
    head = weights[EMBEDDING].copy()
    head[-1] += 1
    config = read_json(f"{plain}/config.json")
    trained = save_model(tmp_path / "trained", {**weights, HEAD: head}, config=config)
    result = merge(out, model=[trained, plain])
    np.testing.assert_array_equal(result[HEAD], (head + weights[EMBEDDING]) / 2)


def test_a_shared_embedding_may_be_stored_once_or_under_each_name(tmp_path, out):
    names = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
    models = [
        save_model(
            tmp_path / str(n), dict.fromkeys(names[:n], np.full((40, 2), n, "f4")), config={}
        )
        for n in (3, 1)
    ]
    np.testing.assert_equal(merge(out, model=models), dict.fromkeys(names, np.full((40, 2), 2)))


def test_mixed_dtypes_give_one_that_holds_both_and_integers_are_copied(tmp_path, out):
    models = [
        save_model(tmp_path / str(n), {"w": np.ones(2, dtype), "ids": np.arange(2) * n}, config={})
        for n, dtype in ((3, BFLOAT16), (8, "f2"))
    ]
    result = merge(out, model=models)
    np.testing.assert_array_equal(result["w"], np.ones(2, "f4"), strict=True)
    np.testing.assert_array_equal(result["ids"], np.array([0, 3]), strict=True)


def test_dtype_rounds_the_inputs_and_out_dtype_only_the_result(family, out):
    result = merge(out, model=family.a, dtype="bfloat16", out_dtype="float32")[HEAD]
    expected = family.weights.a[HEAD].astype(BFLOAT16).astype("f4")
    np.testing.assert_array_equal(result, expected, strict=True)
    assert read_json(out / "config.json")["dtype"] == "float32"


@pytest.mark.parametrize("plus", [False, True])
def test_an_adapter_is_folded_into_its_own_base_or_the_one_before_the_plus(
    tmp_path, family, out, plus
):
    name, change = save_adapter(tmp_path / "lora", family.a)
    model = f"{family.b}+{tmp_path / 'lora'}" if plus else tmp_path / "lora"
    expected = (family.weights.b if plus else family.weights.a)[name] + change
    np.testing.assert_allclose(merge(out, model=model)[name], expected, atol=1e-7)


def test_the_config_keeps_no_local_path_and_no_quantisation_from_training(tmp_path, family, out):
    save_adapter(tmp_path / "lora", base := save_model(tmp_path / "base", family.weights.a))
    stale = {"_name_or_path": "/home/u1/base", "quantization_config": {"load_in_4bit": True}}
    write_json(tmp_path / "lora" / "config.json", stale)
    own = read_json(f"{base}/config.json") | {"_name_or_path": "/home/u1/base"}
    write_json(f"{base}/config.json", own)
    merge(out, model=tmp_path / "lora")
    config = read_json(out / "config.json")
    assert config["_name_or_path"] == "base" and "quantization_config" not in config


def test_a_checkpoint_takes_the_tokenizer_that_its_run_saved(tmp_path, out):
    checkpoint = save_model(tmp_path / "run" / "checkpoint-5", random_weights(), words=None)
    save_tokenizer(tmp_path / "run", WORDS)
    merge(out, model=checkpoint)
    assert list(read_json(out / "tokenizer.json")["model"]["vocab"]) == WORDS


def test_an_adapter_that_is_its_own_base_is_refused(tmp_path, out):
    save_adapter(tmp_path / "lora", tmp_path / "lora")
    with pytest.raises(UserError, match="leads back to itself"):
        merge(out, model=tmp_path / "lora")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (random_weights(inner=8), r"down_proj.weight is float32 \[16, 8\] in .*other, but"),
        (random_weights(layers=4), "other has 4 layers.*Use 'slices'"),
        ({n: w for n, w in random_weights().items() if n != NORM}, f"other has no tensor {NORM}"),
    ],
)
def test_models_that_do_not_fit_are_refused_before_any_writing(
    tmp_path, family, out, weights, message
):
    with pytest.raises(UserError, match=message):
        merge(out, model=[family.a, save_model(tmp_path / "other", weights)])
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_a_tensor_that_the_result_will_lack_is_warned_of(tmp_path, family, out, capsys):
    other = save_model(tmp_path / "b", {**family.weights.b, "v_head.weight": np.ones(4, "f4")})
    assert "v_head.weight" not in merge(out, model=[family.a, other])
    assert "1 tensor, such as v_head.weight" in capsys.readouterr().err


def test_each_stack_of_an_unknown_architecture_has_its_own_gradient(tmp_path, out):
    names = [f"{stack}.{n}.w" for stack, depth in (("eyes", 2), ("mind", 3)) for n in range(depth)]
    model = save_model(tmp_path / "m", {name: np.ones(1, "f4") for name in names}, config={})
    write_json(tmp_path / "m" / "config.json", {"model_type": "never_seen"})
    result = merge(out, method="passthrough", model=model, scale=[0, 2])
    assert [result[name][0] for name in names] == [0, 2, 0, 1, 2]
