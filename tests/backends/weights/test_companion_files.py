import pytest

from gpudeck.backends.weights.companion_files import copy_companions
from gpudeck.backends.weights.dtypes import FLOAT16
from gpudeck.backends.weights.vocabulary import read_vocabulary
from tests.support.weights import TEMPLATE, random_weights, read_json, save_model, write_json


@pytest.fixture
def model(tmp_path):
    (tmp_path / "out").mkdir()
    save_model(tmp_path / "model", random_weights())
    return tmp_path / "model"


def test_what_a_model_needs_travels_and_training_leftovers_do_not(model):
    for name in ("preprocessor_config.json", "trainer_state.json", "train.py"):
        write_json(model / name, {})
    config = {"torch_dtype": "float32", "text_config": {"dtype": None}, "n": 1}
    copy_companions([model], out := model.with_name("out"), dtype=FLOAT16, config=config)
    assert {path.stem for path in out.iterdir()} == {
        *("config", "generation_config", "preprocessor_config"),
        *("tokenizer", "tokenizer_config", "chat_template"),
    }
    dtypes = {"dtype": "float16", "torch_dtype": "float16", "text_config": {"dtype": "float16"}}
    assert read_json(out / "config.json") == {**dtypes, "n": 1}
    assert (out / "chat_template.jinja").read_text() == TEMPLATE


def test_the_tokenizer_comes_whole_from_the_first_folder_that_has_one(model):
    (adapter := model.with_name("adapter")).mkdir()
    write_json(adapter / "vocab.json", {"a": 0})
    (adapter / "chat_template.jinja").write_text("{{ é }}", encoding="utf-8")
    copy_companions([adapter, model], out := model.with_name("out"))
    assert not (out / "tokenizer.json").exists()
    assert read_json(out / "tokenizer_config.json") == {"chat_template": "{{ é }}"}


def test_named_chat_templates_all_survive(model):
    named = [{"name": "default", "template": "{{ 1 }}"}, {"name": "tools", "template": "{{ 2 }}"}]
    write_json(model / "tokenizer_config.json", {"chat_template": named})
    copy_companions([model], out := model.with_name("out"))
    assert read_json(out / "tokenizer_config.json")["chat_template"] == named
    assert (out / "additional_chat_templates" / "tools.jinja").read_text() == "{{ 2 }}"


ADDED = {"added_tokens": [{"id": 2, "content": "<c>"}]}


@pytest.mark.parametrize(
    "tokenizer",
    [
        {**ADDED, "model": {"vocab": {"a": 0, "merges": 1}, "merges": [["m", "erges"]]}},
        {"model": {"vocab": {"a": 0, "merges": 1}, "merges": []}, **ADDED},
        {**ADDED, "model": {"vocab": [["a", -1.0], ["merges", -2.0]]}},
    ],
)
def test_each_layout_of_tokenizer_json_gives_the_same_tokens(tmp_path, tokenizer):
    write_json(tmp_path / "tokenizer.json", tokenizer)
    assert read_vocabulary(tmp_path) == {"a": 0, "merges": 1, "<c>": 2}


def test_a_sentencepiece_model_is_read_with_its_added_tokens(tmp_path):
    score, long = b"\x15\0\0\0\0", "x" * 200
    pieces = (
        b"\n\x0b\n\x04" + "▁a".encode() + score + b"\n\xd0\x01\n\xc8\x01" + long.encode() + score
    )
    (tmp_path / "tokenizer.model").write_bytes(pieces + b"\x12\x00")
    write_json(tmp_path / "added_tokens.json", {"[PAD]": 2})
    assert read_vocabulary(tmp_path) == {"▁a": 0, long: 1, "[PAD]": 2}


@pytest.mark.parametrize("joint_on_top", [False, True])
def test_processors_in_two_layouts_are_not_mixed(model, joint_on_top):
    (other := model.with_name("other")).mkdir()
    write_json(model / "processor_config.json", {"feature_extractor": {"dither": 0}, "n": 1})
    write_json(other / "preprocessor_config.json", {"dither": 1})
    copy_companions(
        [model, other] if joint_on_top else [other, model], out := model.with_name("out")
    )
    assert (out / "preprocessor_config.json").exists() != joint_on_top
    joint = read_json(out / "processor_config.json")
    assert joint["n"] == 1 and ("feature_extractor" in joint) == joint_on_top
