import pytest

from gpudeck.backends.train.sample_prompts import read_prompts
from gpudeck.common.errors import UserError
from tests.support.tiny import TRAIN_ROWS, read_events, run_backend, tiny_model, weights_apart


@pytest.fixture
def prompts(tmp_path):
    (path := tmp_path / "prompts.txt").write_text(f"{TRAIN_ROWS[0]['prompt']}\n\nThe capital\n")
    return path


def answers(events):
    return [event["answer"] for event in read_events(events) if "answer" in event]


@pytest.mark.parametrize("lora", [False, True])
def test_each_evaluation_shows_the_answers_of_that_steps_weights(
    recipe, prompts, events, tmp_path, capsys, lora
):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    recipe |= {"model": tiny_model(tmp_path / "model", attention_dropout=0.3), "lora": lora}
    run_backend("train", **recipe, sample_prompts=prompts, sample_tokens=5)
    found = answers(events)
    assert [(a["step"], a["number"]) for a in found] == [(s, n) for s in (0, 3, 6) for n in (0, 1)]

    model = AutoModelForCausalLM.from_pretrained(recipe["output"])
    tokenizer = AutoTokenizer.from_pretrained(recipe["output"])
    ids = tokenizer("The capital", return_tensors="pt").input_ids
    written = model.generate(ids, max_new_tokens=5, do_sample=False)[0, ids.shape[1] :]
    assert found[-1]["text"] == tokenizer.decode(written, skip_special_tokens=True)
    assert f"The capital ⟦{found[-1]['text']}⟧" in capsys.readouterr().err

    run_backend("train", **recipe | {"output": tmp_path / "silent"})
    assert weights_apart(recipe["output"], tmp_path / "silent") == 0


def test_a_run_with_no_evaluation_answers_after_each_fifth(recipe, prompts, events):
    del recipe["dataset_eval_split"], recipe["eval_steps"]
    run_backend("train", **recipe | {"max_steps": 9}, sample_prompts=prompts, sample_tokens=2)
    assert [answer["step"] for answer in answers(events)[::2]] == [0, 2, 4, 6, 8, 9]


def test_too_many_prompts_are_refused(prompts):
    prompts.write_text("Hello\n" * 101)
    with pytest.raises(UserError, match="more than 100 prompts"):
        read_prompts(str(prompts))
