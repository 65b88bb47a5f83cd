"""Each Trainer argument takes effect, is refused or, if it is harmless, is warned of."""

import pytest

from gpudeck.backends.train.idle_arguments import effective
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.settings import Hardware, settings
from gpudeck.common.errors import UserError
from gpudeck.common.options import build

NO_DATA = {"eval_dataset": None}


def judge(**values):
    """Return the arguments that are passed on, and the names of those that are warned of."""
    said = []
    options = build(Options, {"model": "m", "dataset": "d", "eval_dataset": "e", **values})
    return options.arguments(warn=said.append), {message.split("'")[1] for message in said}


def chosen(task="sft", **given):
    return settings(given, task=task, evaluates=True, hardware=Hardware(False, False))


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"do_train": False}, "gpudeck eval"),
        ({"do_predict": True}, "gpudeck eval"),
        ({**NO_DATA, "do_eval": True}, "--eval-dataset"),
        ({**NO_DATA, "eval_steps": 5}, "--eval-dataset"),
        ({**NO_DATA, "metric_for_best_model": "loss"}, "--eval-dataset"),
        ({**NO_DATA, "save_strategy": "best"}, "--eval-dataset"),
        ({"eval_strategy": "no", "load_best_model_at_end": True}, "--eval-strategy"),
        ({"max_prompt_length": 64}, "--max-length"),
        ({"task": "dpo", "max_prompt_length": 0}, "or more"),
        ({"lora_task_type": "SEQ_CLS"}, "CAUSAL_LM"),
        ({"bf16_full_eval": True}, "--bf16"),
        ({"save_on_each_node": True}, "share the output"),
        ({"task": "dpo", "label_smoothing_factor": 0.1}, "--label-smoothing"),
        ({"task": "dpo", "label_smoothing": 0.1}, "robust"),
        ({"task": "dpo", "ref_model_sync_steps": 8}, "--sync-ref-model"),
        ({"task": "asr", "predict_with_generate": False}, "word error rate"),
        ({"task": "asr", "sortish_sampler": True}, "Leave it out"),
    ],
)
def test_an_argument_that_asks_for_what_would_not_happen_is_refused(given, fix):
    with pytest.raises(UserError, match=fix) as raised:
        judge(**given)
    assert raised.value.key == list(given)[-1]


@pytest.mark.parametrize(
    "given",
    [
        {"hub_strategy": "every_save"},
        {"hub_always_push": True},
        {"logging_dir": "logs"},
        {"overwrite_output_dir": True},
        {"enable_jit_checkpoint": False},
        {"save_strategy": "no", "save_steps": 100},
        {**NO_DATA, "per_device_eval_batch_size": 4},
        {**NO_DATA, "eval_strategy": "no", "eval_steps": 100},
        {**NO_DATA, "eval_strategy": "no", "do_eval": True},
        {"eval_strategy": "epoch", "do_eval": False},
    ],
)
def test_bookkeeping_that_does_nothing_is_only_warned_of(given):
    assert judge(**given)[1] == {list(given)[-1]}


@pytest.mark.parametrize(
    "given",
    [
        {"do_train": True, "do_eval": True, "do_predict": False, "hub_strategy": "end"},
        {"task": "dpo", "max_length": 1024, "max_prompt_length": 512},
        {"task": "dpo", "label_smoothing": 0, "ref_model_sync_steps": 512},
        {"task": "dpo", "loss_type": ["robust"], "label_smoothing": 0.1},
        {"task": "dpo", "loss_type": "${sweep.loss}", "label_smoothing": 0.1},
    ],
)
def test_what_takes_effect_or_happens_anyway_passes_in_silence(given):
    assert judge(**given) == ({key: given[key] for key in given.keys() - {"task"}}, set())


def test_vllm_options_without_vllm_are_warned_of_and_grpo_keeps_its_own_limit():
    said, given = [], {"vllm_mode": "server", "max_completion_length": None}
    assert effective(given, task="grpo", evaluates=False, warn=said.append) == given
    assert said == ["'vllm_mode' is ignored: it needs --use-vllm."]


def test_do_eval_can_turn_evaluation_off():
    assert chosen()["eval_on_start"] and "eval_on_start" not in chosen(do_eval=False)


@pytest.mark.parametrize(
    ("task", "given", "metric", "greater"),
    [
        ("kto", None, "loss", False),
        ("reward", None, "accuracy", True),
        ("grpo", None, "reward", True),
        ("grpo", "eval_kl", "eval_kl", False),
        ("grpo", "right_answer", "right_answer", True),
        ("dpo", "rewards/margins", "rewards/margins", True),
        ("dpo", "rewards/rejected", "rewards/rejected", False),
    ],
)
def test_the_best_metric_has_the_right_direction(task, given, metric, greater):
    result = chosen(task, metric_for_best_model=given, greater_is_better=None)
    assert (result["metric_for_best_model"], result["greater_is_better"]) == (metric, greater)
