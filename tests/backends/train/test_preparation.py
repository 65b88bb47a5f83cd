"""What a run says of its data, and the tokenised copy that runs share."""

import json
import os
import time

import pytest

from gpudeck.backends.train.data_summary import summary_lines
from gpudeck.backends.train.options import Options
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from tests.support.chat_tokenizers import chat_model, trl_template
from tests.support.tiny import run_backend, write_rows
from tests.support.training import trouble


def chat(question, answer):
    turns = {"user": question, "assistant": answer}
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("model"), trl_template("llama3"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / f"cache/gpudeck-{os.getuid()}"


@pytest.fixture
def prepared(model, tmp_path_factory):
    from gpudeck.backends.train.preparation.tables import prepare

    def prepared(**values):
        options = build(Options, {"model": str(model), **values})
        return prepare(options, options.arguments(), [model], tmp_path_factory.mktemp("own"), 42)

    return prepared


def previewed(model, **values):
    from gpudeck.backends.train.preparation.preview import preview

    return preview(build(Options, {"model": str(model), **values}))


def test_a_preview_needs_no_weights_and_says_what_training_says(model, prepared, tmp_path):
    rows = [chat("a", "b"), chat("c", "d" * 90), chat("e" * 90, "f"), chat("g", "")]
    values = {"dataset": write_rows(tmp_path / "d.jsonl", [{**row, "id": 1} for row in rows])}
    values |= {"max_length": 60, "assistant_only_loss": True, "skip_bad_rows": True}
    light = chat_model(tmp_path / "light", trl_template("llama3"))
    (light / "model.safetensors").unlink()
    data = previewed(light, **values)["data"]
    assert (data["rows"], data["used"], data["cut"], data["sample"]) == (4, 2, 1, False)
    assert data["dropped"] == {"no answer within max_length": 1, "bad row": 1}
    assert data["unused_columns"] == ["id"] and "d.jsonl:4" in data["first_bad_row"]
    assert data["examples"][0]["trained"] == "b<|eot_id|>"
    assert data["examples"][0]["text"].endswith("<|end_header_id|>\n\nb<|eot_id|>")
    real = prepared(**values).facts["data"]
    assert {**real, "reused": None, "sample": False} == {**data, "reused": None}


def test_a_preview_of_large_data_states_its_sample_and_reads_no_further(model, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [{"text": "one two"}] * 2500)
    with open(path, "a") as file:
        file.write("not JSON\n")
    facts = previewed(model, dataset=path)
    assert "2,000 of a sample, the first 2,000 rows" in next(summary_lines(facts))


def test_held_out_rows_that_are_also_in_training_are_pointed_out(model, prepared, tmp_path):
    train = write_rows(tmp_path / "a.jsonl", [chat("one", "1"), chat("two  now", "2")])
    held_out = write_rows(tmp_path / "b.jsonl", [chat("two now", "2 "), chat("six", "6")])
    values = {"dataset": train, "eval_dataset": held_out}
    for facts in previewed(model, **values), prepared(**values).facts:
        said = "\n".join(summary_lines(facts))
        assert "Also in training are 1 of the 2 rows" in said and "two now" in said


def test_a_log_starts_with_the_examples_and_the_result_has_the_counts(model, tmp_path, capsys):
    rows = [
        {"prompt": "loss: 9\nError: ", "completion": "yes"},
        {"prompt": "p" * 40, "completion": "x"},
    ]
    data = write_rows(tmp_path / "d.jsonl", rows)
    values = {"model": model, "dataset": data, "output": tmp_path / "out"}
    result = run_backend("train", **values, max_length=30, max_steps=1)
    log = capsys.readouterr().err
    assert log.index("<s>loss: 9\\nError: ⟦yes</s>⟧") < log.index("[train]")
    assert "Left out 1 row: no answer within max_length." in log
    assert result["data"]["dropped"] == {"no answer within max_length": 1}
    assert "yes" not in json.dumps(result["data"])
    assert not list((tmp_path / "out").rglob("*.arrow"))


def test_data_is_tokenised_again_only_if_that_could_change_it(prepared, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [chat("a", "b")])

    def reused(**values):
        return prepared(dataset=path, **values).facts["data"]["reused"]

    assert not reused() and reused() and reused(learning_rate=0.1, lora=True, seed=3)
    changes = {
        "max_length": 99,
        "assistant_only_loss": True,
        "chat_template": trl_template("gemma"),
    }
    assert not any(reused(**{name: value}) for name, value in changes.items())
    before = os.stat(path)
    write_rows(path, [chat("a", "c")])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "c<|eot_id|>" in prepared(dataset=path).facts["data"]["examples"][0]["text"]


def test_a_damaged_copy_is_made_again_and_an_unused_one_is_deleted(prepared, tmp_path, cache):
    path = write_rows(tmp_path / "d.jsonl", [chat("a", "b")])
    rows = list(prepared(dataset=path).train)
    (table,) = cache.glob("*.arrow")
    table.write_bytes(table.read_bytes()[:-20])
    assert list(prepared(dataset=path).train) == rows
    os.utime(table.with_suffix(".lock"), (0, time.time() - 8 * 86400))
    prepared(dataset=path, max_length=99)
    assert not table.exists() and len(list(cache.glob("*.arrow"))) == 1


def test_several_processes_make_the_same_rows_as_one(prepared, tmp_path, cache):
    rows = [chat(f"question {n}", "a" * (n % 90)) for n in range(1, 900)]
    values = {"dataset": write_rows(tmp_path / "d.jsonl", rows), "skip_bad_rows": True}
    alone = prepared(**values, max_length=99)
    expected = list(alone.train), alone.facts
    for file in cache.iterdir():
        file.unlink()
    shared = prepared(**values, max_length=99, dataset_num_proc=2)
    assert (list(shared.train), shared.facts) == expected


@pytest.mark.parametrize(
    ("shares", "counts"),
    [
        (({}, {}), [10, 40]),
        (({"weight": 1.0}, {"weight": 0.5}), [10, 20]),
        (({"fraction": 0.25}, {"fraction": 0.75}), [10, 30]),
    ],
)
def test_a_mixture_takes_each_share_and_no_row_twice(prepared, tmp_path, shares, counts):
    entries = [
        {"path": write_rows(tmp_path / f"{x}.jsonl", [{"text": f"{x}{n}"} for n in range(size)])}
        | share
        for x, size, share in zip("xy", (10, 40), shares, strict=True)
    ]
    data = prepared(datasets=entries)
    texts = {data.tokenizer.decode(row["input_ids"]) for row in data.train}
    assert [sum(x in text for text in texts) for x in "xy"] == counts
    assert data.facts["data"]["used"] == len(data.train) == sum(counts)


def test_a_held_out_fraction_is_apart_from_training(prepared, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [{"text": f"row {n}"} for n in range(20)])
    data = prepared(dataset=path, eval_fraction=0.25)
    ids = [tuple(row["input_ids"]) for table in (data.train, data.held_out) for row in table]
    assert (len(data.held_out), len(set(ids)), len(ids)) == (5, 20, 20)


@pytest.mark.parametrize("strategy", ["bfd", "wrapped"])
def test_packing_keeps_the_mask_of_each_example(model, tmp_path, strategy):
    data = write_rows(tmp_path / "d.jsonl", [{"prompt": "qqqq", "completion": "aa"}] * 8)
    seen = []
    values = {"model": model, "dataset": data, "output": tmp_path / "out", "num_train_epochs": 1}
    with trouble("training_step", lambda trainer, inputs: seen.append((trainer, dict(inputs)))):
        run_backend("train", **values, packing=True, packing_strategy=strategy, max_length=32)
    ((trainer, inputs),) = seen
    labels = inputs["labels"]
    assert trainer.processing_class.decode(labels[labels >= 0]) == "aa</s>" * 8


def test_data_with_no_usable_row_is_refused(prepared, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [{"prompt": "p" * 40, "completion": "c"}])
    with pytest.raises(UserError, match="Raise --max-length"):
        prepared(dataset=path, max_length=8)


@pytest.mark.parametrize("lora", [False, True])
def test_a_model_is_saved_with_the_token_that_ends_its_turn(model, tmp_path, lora):
    data = write_rows(tmp_path / "d.jsonl", [chat("a", "b")])
    run_backend("train", model=model, dataset=data, output=tmp_path / "out", max_steps=1, lora=lora)
    from transformers import AutoTokenizer

    end = AutoTokenizer.from_pretrained(model).convert_tokens_to_ids("<|eot_id|>")
    for folder in tmp_path / "out", tmp_path / "out/checkpoint-1":
        assert end in json.loads((folder / "generation_config.json").read_text())["eos_token_id"]


def test_one_weighted_chat_makes_its_whole_file_the_assistants(model, prepared, tmp_path):
    rows = [chat("a", "b"), chat("c", "d")]
    rows[1]["messages"][1]["weight"] = 1
    path = write_rows(tmp_path / "d.jsonl", rows)
    for facts in previewed(model, dataset=path), prepared(dataset=path).facts:
        assert [each["trained"] for each in facts["data"]["examples"]] == [
            "b<|eot_id|>",
            "d<|eot_id|>",
        ]
        assert facts["data"]["rows"] == 2


def test_a_template_in_which_the_model_cannot_stop_is_pointed_out(model, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [chat("a", "b")])
    assert previewed(model, dataset=path)["data"]["notes"] == []
    (note,) = previewed(model, dataset=path, chat_template=trl_template("gemma"))["data"]["notes"]
    assert "will not learn to stop" in note


def test_preferences_between_answers_to_nothing_are_refused(prepared, tmp_path):
    path = write_rows(tmp_path / "d.jsonl", [{"title": "Hi", "chosen": "Yes", "rejected": "No"}])
    with pytest.raises(UserError, match="have no prompt"):
        prepared(dataset=path, task="dpo")
