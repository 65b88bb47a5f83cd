"""DPO, KTO, reward models and GRPO: what they learn, and how they stop, resume and heal."""

import json

import pytest

from gpudeck.common.errors import UserError
from tests.support.tiny import (
    TEST_ROWS,
    TRAIN_ROWS,
    read_events,
    run_backend,
    start_backend,
    weights_apart,
    write_rows,
)
from tests.support.training import logged, out_of_memory_above, starts, stop, trouble

TASKS = ("dpo", "kto", "reward", "grpo")
BEST = {
    "dpo": "eval_loss:min",
    "kto": "eval_loss:min",
    "reward": "eval_accuracy:max",
    "grpo": "eval_reward:max",
}
REWARDS = """
def vowels(completions, **kwargs):
    return [float(sum(map(text.count, "aeiou"))) for text in completions]

def close(completions, answer, **kwargs):
    return [float(len(set(text) & set(right))) for text, right in zip(completions, answer)]
"""


def rows_for(task, rows):
    wrong = " no no no"
    if task == "grpo":
        return [{"prompt": row["prompt"], "answer": row["completion"]} for row in rows]
    if task == "kto":
        bad = [{**row, "completion": wrong, "label": False} for row in rows[1::2]]
        return [{**row, "label": True} for row in rows[::2]] + bad
    return [{"prompt": r["prompt"], "chosen": r["completion"], "rejected": wrong} for r in rows]


@pytest.fixture
def recipe_for(recipe, tmp_path):
    def recipe_for(task):
        write_rows(tmp_path / "data/train.jsonl", rows_for(task, TRAIN_ROWS[:16]))
        write_rows(tmp_path / "data/test.jsonl", rows_for(task, TEST_ROWS[:7]))
        own = {"task": task, "dataset": tmp_path / "data", "logging_steps": 1}
        if task == "grpo":
            (rewards := tmp_path / "rewards.py").write_text(REWARDS)
            own["reward"] = [f"{rewards}:vowels", f"{rewards}:close"]
            own |= {"num_generations": 4, "max_completion_length": 4}
        return recipe | own

    return recipe_for


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_a_stopped_run_ends_as_an_unbroken_one(recipe_for, tmp_path, events, task, lora):
    recipe = recipe_for(task) | {"lora": lora} | ({"beta": 0.1} if task == "grpo" else {})
    stop(recipe, 0)
    stop(recipe, 3, "prediction_step")
    resumed = run_backend("train", **recipe)
    assert starts(events) == [0, 1, 3]
    assert {event["select"] for event in read_events(events) if "select" in event} == {BEST[task]}

    calm = run_backend("train", **recipe | {"output": tmp_path / "calm"})
    assert weights_apart(recipe["output"], tmp_path / "calm") == 0
    metric, direction = BEST[task].split(":")
    scores = logged(recipe["output"], metric)
    assert scores == logged(tmp_path / "calm", metric) and len(scores) == 3
    best = {"min": min, "max": max}[direction](value for step, value in scores if step)
    assert resumed["best"]["value"] == calm["best"]["value"] == best
    live = [event["metrics"] for event in read_events(events) if "metrics" in event]
    assert any(metric in metrics for metrics in live) and any("loss" in each for each in live)


@pytest.mark.parametrize("more", [{"num_iterations": 2}, {"steps_per_generation": 3}])
def test_grpo_resumes_between_two_steps_that_share_their_answers(recipe_for, tmp_path, more):
    recipe = recipe_for("grpo") | more
    stop(recipe, 0)
    stop(recipe, 3, "prediction_step")
    run_backend("train", **recipe)
    run_backend("train", **recipe | {"output": tmp_path / "calm"})
    assert weights_apart(recipe["output"], tmp_path / "calm") == 0


@pytest.mark.parametrize("task", TASKS)
def test_the_losses_are_those_of_bare_trl(recipe_for, tmp_path, task):
    import trl
    from datasets import Dataset
    from transformers import set_seed

    recipe = recipe_for(task)
    del recipe["dataset_eval_split"], recipe["eval_steps"]
    run_backend("train", **recipe)

    name = "Reward" if task == "reward" else task.upper()
    ours = ("model", "dataset", "output", "task", "reward", "gradient_checkpointing")
    settings = {key: value for key, value in recipe.items() if key not in ours}
    config = getattr(trl, f"{name}Config")
    switch = "activation" if hasattr(config, "activation_checkpointing") else "gradient"
    settings |= {"use_cpu": True, "bf16": False, f"{switch}_checkpointing": False}
    args = config(output_dir=str(tmp_path / "bare"), **settings)
    exec(REWARDS, functions := {})
    parts = {"reward_funcs": [functions["vowels"], functions["close"]]} if task == "grpo" else {}
    table = Dataset.from_list(rows_for(task, TRAIN_ROWS[:16]))
    set_seed(args.seed)
    bare = getattr(trl, f"{name}Trainer")(
        model=str(recipe["model"]), args=args, train_dataset=table, **parts
    )
    bare.train()
    for metric in "loss", "grad_norm":
        theirs = [entry[metric] for entry in bare.state.log_history if metric in entry]
        assert [v for _, v in logged(recipe["output"], metric)] == pytest.approx(theirs, abs=1e-5)
    assert max(theirs) > 0


@pytest.mark.parametrize("task", TASKS)
def test_out_of_memory_halves_the_batch_and_goes_on(recipe_for, events, task):
    with out_of_memory_above(2, from_step=4, task=task):
        result = run_backend("train", **recipe_for(task))
    assert starts(events) == [0, 3] and result["steps"] == 6
    assert result["batches"]["gradient_accumulation_steps"] == 2


@pytest.mark.parametrize(("task", "metric"), [("dpo", "logps/chosen"), ("grpo", "reward")])
def test_a_score_does_not_depend_on_the_evaluations_batch(recipe_for, tmp_path, task, metric):
    recipe = recipe_for(task) | {"max_steps": 1}
    if task == "grpo":
        (tmp_path / "size.py").write_text("def size(answer, **_): return list(map(len, answer))")
        recipe["reward"] = [f"{tmp_path}/size.py:size"]
    scores = [
        run_backend("train", **recipe, per_device_eval_batch_size=size)["metrics"][f"eval_{metric}"]
        for size in ((4, 24) if task == "grpo" else (1, 6))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


def test_kto_does_not_heal_to_a_batch_that_its_loss_cannot_use(recipe_for):
    with out_of_memory_above(1, task="kto"), pytest.raises(UserError, match="batch of 2"):
        run_backend("train", **recipe_for("kto"))


def test_a_reward_model_loads_as_one_and_its_accuracy_counts_each_pair_once(recipe_for):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    recipe = recipe_for("reward") | {"per_device_eval_batch_size": 4}
    metrics = run_backend("train", **recipe)["metrics"]
    model = AutoModelForSequenceClassification.from_pretrained(recipe["output"])
    tokenizer = AutoTokenizer.from_pretrained(recipe["output"])

    def score(text):
        return model(**tokenizer(text + tokenizer.eos_token, return_tensors="pt")).logits.item()

    pairs = rows_for("reward", TEST_ROWS[:7])
    margins = [score(p["prompt"] + p["chosen"]) - score(p["prompt"] + p["rejected"]) for p in pairs]
    assert metrics["eval_margin"] == pytest.approx(sum(margins) / 7, abs=1e-4)
    assert metrics["eval_accuracy"] == sum(margin > 0 for margin in margins) / 7 == 1


@pytest.mark.parametrize("lora", [False, True])
def test_grpo_takes_a_reward_model_that_was_trained_here(recipe_for, tmp_path, lora):
    judge = tmp_path / "judge"
    run_backend("train", **recipe_for("reward") | {"output": judge, "lora": lora})
    recipe = recipe_for("grpo") | {"reward": [], "reward_model": judge, "max_steps": 2}
    assert run_backend("train", **recipe)["metrics"]["reward_std"] > 0


def test_a_model_that_was_never_taught_to_score_is_no_reward_model(recipe_for, model):
    with pytest.raises(UserError, match="is no reward model"):
        run_backend("train", **recipe_for("grpo") | {"reward_model": model})


def test_reward_functions_get_each_rows_own_values(recipe_for, tmp_path):
    recipe = recipe_for("grpo") | {"max_steps": 1, "per_device_train_batch_size": 8}
    rows = [{"prompt": "The", "answer": "007", "tests": {"a": 0.3}}, {"prompt": "is", "answer": 7}]
    write_rows(tmp_path / "data/train.jsonl", rows)
    (tmp_path / "spy.py").write_text(
        "import json\n"
        "def spy(prompts, answer, tests, **kwargs):\n"
        "    json.dump(sorted(zip(prompts, answer, tests))[::4], open(__file__ + '.json', 'w'))\n"
        "    return [0.0] * len(prompts)\n"
    )
    del recipe["dataset_eval_split"], recipe["eval_steps"]
    run_backend("train", **recipe | {"reward": [f"{tmp_path}/spy.py:spy"]})
    seen = json.loads((tmp_path / "spy.py.json").read_text())
    assert seen == [["The", "007", {"a": 0.3}], ["is", 7, None]]


@pytest.mark.parametrize("task", ["dpo", "kto", "grpo"])
def test_prompts_and_answers_keep_to_their_own_limits(recipe_for, task):
    lengths = set()

    def measure(trainer, inputs):
        if task == "grpo":
            prompts = trainer._tokenize_prompts([row["prompt"] for row in inputs])[0]
            lengths.update(len(ids) + 1 for ids in prompts)
        else:
            lengths.update(inputs["attention_mask"].sum(1).tolist())

    limits = {"max_prompt_length": 2, "max_completion_length": 1, "max_steps": 1}
    with trouble("training_step", measure, task):
        result = run_backend("train", **recipe_for(task) | limits)
    assert lengths == {3} and result["data"]["cut"] == 16


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_two_processes_train_each_task(recipe_for, tmp_path, task):
    recipe = recipe_for(task) | {"processes": 2, "max_steps": 3}
    if task in ("dpo", "kto"):
        recipe["precompute_ref_log_probs"] = True
    log = tmp_path / "log"
    assert start_backend("train", recipe, log).wait(300) == 0, log.read_text()
    assert len(logged(recipe["output"], BEST[task].split(":")[0])) == 2
    assert log.read_text().count("To train on: 16 of 16 rows") == 1
