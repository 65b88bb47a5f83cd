"""What surrounds the weights: configs, templates, stop tokens, modules and stages."""

import numpy as np
import pytest
import yaml

from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import (
    EMBEDDING,
    WORDS,
    llama_config,
    load_weights,
    random_weights,
    read_json,
    save_model,
    save_tokenizer,
    write_json,
)

UP = "model.layers.{}.mlp.up_proj.weight"
CHAT_WORDS = [*WORDS[:-1], "<done>"]
CHAT = "{% for m in messages %}{{ m.content }}<done>{% endfor %}"


@pytest.fixture
def saved(tmp_path):
    """Saves a Llama with further settings and tensors, and gives its folder."""

    def saved(name, seed=0, *, more=None, rename=str, words=WORDS, template=None, **settings):
        weights = random_weights(seed)
        config = llama_config({key: w.shape for key, w in weights.items()}) | settings
        weights = {rename(key): w for key, w in weights.items()} | (more or {})
        save_model(tmp_path / name, weights, config=config, words=words, template=template)
        return tmp_path / name

    return saved


def restacked(out, model, *ranges, **more):
    slices = [{"sources": [{"model": model, "layer_range": layers}]} for layers in ranges]
    weights = merge(out, method="passthrough", slices=slices, **more)
    return weights, read_json(out / "config.json")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_attention_heads": 4}, r"num_attention_heads \(2 and 4\)"),
        ({"model_type": "gemma"}, "model_type llama and gemma"),
        ({"hidden_act": "relu"}, "hidden_act.*--config-source"),
        ({"id2label": {"0": "good", "1": "bad"}}, "id2label"),
    ],
)
def test_models_whose_weights_mean_other_things_are_refused(saved, out, settings, message):
    first = saved("a", hidden_act="silu", id2label={"0": "bad", "1": "good"})
    with pytest.raises(UserError, match=message):
        merge(out, model=[first, saved("b", 1, **settings)])
    assert not out.exists()


def test_the_same_settings_from_other_versions_get_no_word(saved, out, capsys):
    old = {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 2}, "use_cache": False}
    new = {"rope_parameters": {"rope_theta": 500000, "rope_type": "linear", "factor": 2.0}}
    new |= {"model_type": "mistral", "sliding_window": None, "head_dim": 8, "mlp_bias": False}
    merge(out, model=[saved("a", **old), saved("b", 1, **new, transformers_version="5")])
    assert "warning" not in capsys.readouterr().err


def test_another_rotary_base_is_named_and_can_be_chosen(saved, out, capsys):
    models = [saved("a"), saved("b", 1, rope_parameters={"rope_theta": 1e6})]
    merge(out, model=models)
    said = capsys.readouterr().err
    assert "rope_theta (10000 and 1000000)" in said and "--config-source" in said
    assert "rope_parameters" not in read_json(out / "config.json")
    merge(out, model=models, config_source=models[1])
    assert read_json(out / "config.json")["rope_parameters"] == {"rope_theta": 1e6}
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 2},
            {"layer_types": ["sliding_attention", "full_attention"]},
        ),
        (
            {"model_type": "qwen3_moe", "decoder_sparse_step": 3},
            {"mlp_only_layers": [1], "decoder_sparse_step": 1},
        ),
        ({"model_type": "smollm3", "no_rope_layer_interval": 3}, {"no_rope_layers": [0, 1]}),
        (
            {"per_layer_config": {"2": {"head_dim": 8}}},
            {"per_layer_config": {"0": {"head_dim": 8}}},
        ),
    ],
)
def test_a_setting_moves_with_its_layer(saved, out, settings, expected):
    _, config = restacked(out, saved("m", **settings), [2, 3], [0, 1])
    assert config.items() >= {**expected, "num_hidden_layers": 2}.items()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cross_attention_layers": [1]}, "cross_attention_layers"),
        ({"scales": [1, 2, 3]}, "scales"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, "inverse_layer_idx"),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 1}, "dense layers must all come"),
        ({"vision_config": {"deepstack_visual_indexes": [5]}}, "must stay first"),
        ({"model_type": "diffllama"}, "--move-any-layers"),
    ],
)
def test_layers_do_not_move_where_that_is_not_known_to_be_safe(saved, out, settings, message):
    model = saved("m", **settings)
    with pytest.raises(UserError, match=message):
        restacked(out, model, [2, 3], [0, 1])
    assert restacked(out, model, [0, 1], [1, 3])[1].items() >= settings.items()


def test_a_draft_layer_follows_the_last_and_passes_through_a_fine_tune_without_it(saved, out):
    draft = {UP.format(3): np.full((24, 16), 0.3, "f4")}
    base = saved("base", more=draft, num_nextn_predict_layers=1)
    weights, config = restacked(out, base, [0, 2])
    assert config["num_hidden_layers"] == 2 and (weights[UP.format(2)] == np.float32(0.3)).all()
    weights = merge(out, method="ties", base=base, model=[saved("a", 1), saved("b", 2)])
    assert (weights[UP.format(3)] == np.float32(0.3)).all()


@pytest.fixture
def seeing(saved):
    def seeing(name, seed):
        parts = ["blocks.0.w", "blocks.1.w", "patch_embed.w", "merger.mlp.0.w", "merger.mlp.2.w"]
        eyes = {f"visual.{part}": np.full(4, seed, "f4") for part in parts}
        folder = saved(name, seed, more=eyes, rename="language_model.{}".format)
        write_json(folder / "preprocessor_config.json", {"size": seed})
        return folder

    return seeing


def eyes_of(weights):
    return {name.removeprefix("visual."): w[0] for name, w in weights.items() if "visual" in name}


def test_an_image_encoder_passes_through_a_text_fine_tune(saved, seeing, out):
    weights = merge(out, method="task_arithmetic", base=seeing("base", 7), model=saved("text", 1))
    assert set(eyes_of(weights).values()) == {7}
    np.testing.assert_allclose(
        weights[f"language_model.{EMBEDDING}"], random_weights(1)[EMBEDDING], atol=1e-6
    )
    assert read_json(out / "preprocessor_config.json") == {"size": 7}


def test_a_model_that_lacks_only_some_of_a_part_is_refused(saved, seeing, out):
    partial = saved(
        "b", more={"visual.blocks.0.w": np.ones(4, "f4"), "visual.blocks.1.w": np.ones(4, "f4")}
    )
    with pytest.raises(UserError, match="has no tensor visual"):
        merge(out, model=[seeing("a", 1), partial])


def test_slices_take_the_image_encoder_whole_and_its_projector_has_no_layers(seeing, out):
    parts = (seeing("a", 1), [0, 2]), (seeing("b", 2), [1, 3])
    slices = [{"sources": [{"model": m, "layer_range": layers}]} for m, layers in parts]
    eyes = eyes_of(merge(out, method="passthrough", slices=slices, scale=[1, 5]))
    assert eyes == dict.fromkeys(eyes, 1) | {"blocks.1.w": 5}


def test_each_module_has_its_own_models_and_one_left_out_is_copied(seeing, out):
    a, b = seeing("a", 1), seeing("b", 3)
    sources = [{"model": model, "layer_range": [1, 3]} for model in (a, b)]
    modules = {
        "vision_tower": {"models": [a, {"model": b, "parameters": {"weight": 3}}]},
        "text_decoder": {"slices": [{"sources": sources}]},
    }
    weights = merge(out, method="linear", modules=modules, weight=1)
    eyes = eyes_of(weights)
    assert (eyes["blocks.1.w"], eyes["merger.mlp.2.w"]) == (2.5, 1)
    mean = (random_weights(1)[UP.format(2)] + random_weights(3)[UP.format(2)]) / 2
    np.testing.assert_allclose(weights[f"language_model.{UP.format(1)}"], mean, atol=1e-6)
    assert read_json(out / "config.json")["num_hidden_layers"] == 2
    with pytest.raises(UserError, match=r"no module audio_tower. It has: text_decoder"):
        merge(out, method="linear", modules={"audio_tower": {"models": [a, b]}}, weight=1)


@pytest.fixture
def chatting(saved):
    def chatting(name, seed, words=CHAT_WORDS, template=CHAT):
        folder = saved(name, seed, words=words, template=template)
        write_json(folder / "generation_config.json", {"eos_token_id": [words.index("<done>"), 2]})
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
        return folder

    return chatting


def test_chat_models_on_a_plain_base_keep_their_templates_and_stop(saved, chatting, out):
    base, models = saved("base", words=CHAT_WORDS), [chatting("a", 1), chatting("b", 2)]
    merge(out, method="ties", base=base, model=models)
    assert read_json(out / "generation_config.json") == {"eos_token_id": [39, 2], "max_length": 33}
    assert (out / "chat_template.jinja").read_text() == CHAT
    assert (out / "additional_chat_templates/tool_use.jinja").read_text() == "{{ tools }}"


def test_a_merge_that_could_never_end_a_turn_is_refused(saved, chatting, out):
    job = {"method": "ties", "base": saved("base"), "model": [chatting("a", 1), chatting("b", 2)]}
    with pytest.raises(UserError, match=r"ends its turns with <done>.*union"):
        merge(out, **job)
    merge(out, **job, tokenizer_source="union")
    assert read_json(out / "generation_config.json")["eos_token_id"] == [40, 2]


def test_a_template_keeps_the_end_token_that_it_was_written_for(saved, chatting, out):
    model = chatting("a", 1, template="{{ messages[0].content + eos_token }}")
    own = read_json(model / "tokenizer_config.json")
    write_json(model / "tokenizer_config.json", own | {"eos_token": "<done>"})
    merge(out, method="ties", base=saved("base", words=CHAT_WORDS), model=model)
    assert read_json(out / "tokenizer_config.json")["eos_token"] == "<done>"


def test_a_named_template_stops_at_its_own_token(saved, out, capsys):
    merge(out, model=saved("a", words=[*WORDS[:-1], "<|im_end|>"]), chat_template="chatml")
    assert read_json(out / "generation_config.json")["eos_token_id"] == [39, 2]
    merge(out, model=saved("b"), chat_template="chatml")
    assert "replies will not stop" in capsys.readouterr().err


def test_token_ids_in_the_config_follow_the_tokenizer(saved, out):
    models = [saved("a", image_token_id=5), saved("b", 1)]
    save_tokenizer(models[1], [*WORDS[:3], *reversed(WORDS[3:])])
    merge(out, model=models, tokenizer_source=models[1])
    assert read_json(out / "config.json")["image_token_id"] == 37


@pytest.fixture
def embedding(saved):
    def embedding(name, seed, pooling=None, prompt="Find: "):
        folder = saved(name, seed, architectures=["LlamaModel"])
        paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
        steps = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in paths.items()]
        write_json(folder / "modules.json", steps)
        write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": prompt}})
        (folder / "1_Pooling").mkdir()
        write_json(folder / "1_Pooling/config.json", pooling or {"pooling_mode_mean_tokens": True})
        dense = {"linear.weight": np.full((40, 16), seed, "f4")}
        save_model(folder / "2_Dense", dense, config={"bias": False}, words=None)
        return folder

    return embedding


def test_embedding_models_keep_their_modules_and_merge_the_weights_in_them(embedding, out, capsys):
    models = [embedding("a", 1), embedding("b", 2, {"pooling_mode": "mean"}, "Seek: ")]
    assert "2_Dense/linear.weight" not in merge(out, model=models)
    assert (load_weights(out / "2_Dense")["linear.weight"] == 1.5).all()
    for name in ("modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"):
        assert read_json(out / name) == read_json(models[0] / name)
    assert "other prompts" in capsys.readouterr().err


def test_embedding_models_that_pool_differently_need_a_choice(embedding, out):
    models = [embedding("a", 1), embedding("b", 2, {"pooling_mode_cls_token": True})]
    with pytest.raises(UserError, match="Pooling mean, Dense; and Pooling cls"):
        merge(out, model=models)
    merge(out, model=models, config_source=models[1])
    assert read_json(out / "1_Pooling/config.json") == {"pooling_mode_cls_token": True}


def linear(*models, **more):
    return {
        "merge_method": "linear",
        "models": list(map(str, models)),
        "parameters": {"weight": 1},
        **more,
    }


def test_stages_use_each_other_by_name_in_any_order(saved, out, tmp_path):
    a, b, c = (saved(name, seed) for seed, name in enumerate("abc"))
    stages = [linear("ab", c, name="abc"), linear("abc", "ab"), linear(a, b, name="ab")]
    (tmp_path / "multi.yml").write_text(yaml.safe_dump_all(stages))
    weights = merge(out, config=tmp_path / "multi.yml")
    shares = zip((3 / 8, 3 / 8, 1 / 4), map(random_weights, range(3)), strict=True)
    expected = sum(share * each[EMBEDDING] for share, each in shares)
    np.testing.assert_allclose(weights[EMBEDDING], expected, atol=1e-6)
    assert len(list(out.parent.rglob("*.safetensors"))) == 4
    again = merge(tmp_path / "again", config=out / "mergekit_config.yml")
    np.testing.assert_array_equal(again[EMBEDDING], weights[EMBEDDING])


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([linear("x", "y", name="x"), linear("x", "z")], "needs its own result"),
        ([linear("y", "z", name="x"), linear("y", "z")], "no later merge uses"),
        ([linear("y", "z"), linear("y", "z")], "may lack a 'name'"),
        ([linear("y", "z", name="x")] * 2 + [linear("x", "z")], "two stages are named"),
    ],
)
def test_stages_that_do_not_lead_to_one_model_are_refused(out, tmp_path, stages, message):
    (tmp_path / "multi.yml").write_text(yaml.safe_dump_all(stages))
    with pytest.raises(UserError, match=rf"multi.yml:\d+: .*{message}"):
        merge(out, config=tmp_path / "multi.yml")


def test_a_classifier_knows_its_padding(saved, out):
    model = saved("a", architectures=["LlamaForSequenceClassification"])
    own = read_json(model / "tokenizer_config.json")
    write_json(model / "tokenizer_config.json", own | {"pad_token": "</s>"})
    merge(out, model=model)
    assert read_json(out / "config.json")["pad_token_id"] == 2


def test_layers_that_stay_in_place_keep_the_settings_of_their_own_model(saved, out):
    full = saved("a", model_type="qwen3", use_sliding_window=False, sliding_window=None)
    windows = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2}
    parts = (full, [0, 1]), (saved("b", 1, model_type="qwen3", **windows), [1, 3])
    slices = [{"sources": [{"model": m, "layer_range": layers}]} for m, layers in parts]
    merge(out, method="passthrough", slices=slices)
    config = read_json(out / "config.json")
    assert config["layer_types"] == ["full_attention", "full_attention", "sliding_attention"]
    assert (config["use_sliding_window"], config["sliding_window"]) == (True, 4)


def test_mistrals_window_comes_with_the_class_that_reads_it(saved, out):
    mistral = {
        "model_type": "mistral",
        "architectures": ["MistralForCausalLM"],
        "sliding_window": 4,
    }
    models = [saved("a"), saved("b", 1, **mistral)]
    merge(out, model=models, config_source=models[1])
    assert read_json(out / "config.json").items() >= mistral.items()


def test_defaults_that_a_later_version_writes_out_are_no_difference(saved, out, capsys):
    old = saved("a", model_type="gemma3_text", transformers_version="4.50")
    written = {
        "rope_parameters": {"full_attention": {"rope_theta": 1e6}},
        "query_pre_attn_scalar": 8,
    }
    merge(out, model=[old, saved("b", 1, model_type="gemma3_text", **written)])
    assert "warning" not in capsys.readouterr().err


def test_another_models_image_encoder_brings_its_settings_and_its_processor(seeing, out):
    a, b = seeing("a", 1), seeing("b", 3)
    for folder, activation in (a, "gelu"), (b, "relu"):
        text = read_json(folder / "config.json")
        write_json(
            folder / "config.json", {"text_config": text, "projector_hidden_act": activation}
        )
    modules = {"text_decoder": {"models": [a]}, "vision_tower": {"models": [b]}}
    with pytest.raises(UserError, match="projector_hidden_act"):
        merge(out, method="passthrough", modules=modules)
    merge(out, method="passthrough", modules=modules, config_source=b)
    assert read_json(out / "config.json") == read_json(b / "config.json") | {"dtype": "float32"}
    assert read_json(out / "preprocessor_config.json") == {"size": 3}


def test_classifiers_are_not_merged_onto_a_base_that_would_lose_their_head(saved, out):
    head = {"score.weight": np.ones((2, 16), "f4")}
    models = [saved(name, seed, more=head) for seed, name in enumerate("ab", 1)]
    with pytest.raises(UserError, match=r"score\.weight.*could not do what they do"):
        merge(out, method="ties", base=saved("base"), model=models)
    assert "score.weight" in merge(out, model=[models[0], saved("base")])


@pytest.mark.parametrize("end", ["<|im_end|>", "<|end|>"])
def test_the_end_of_a_turn_counts_though_no_config_names_it(saved, out, end):
    model = saved("a", 1, words=[*WORDS[:-1], end], template=CHAT.replace("<done>", end))
    with pytest.raises(UserError, match="would never stop"):
        merge(out, method="ties", base=saved("base"), model=model)
    merge(out, model=model)
    assert read_json(out / "generation_config.json")["eos_token_id"] == [39, 2]


def test_a_new_default_template_leaves_the_named_ones(chatting, out):
    merge(out, model=chatting("a", 1), chat_template="{{ messages }}")
    assert (out / "chat_template.jinja").read_text() == "{{ messages }}"
    assert (out / "additional_chat_templates/tool_use.jinja").read_text() == "{{ tools }}"
