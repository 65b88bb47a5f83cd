"""Finds the Trainer arguments that would have no effect on a run.

One that asks for another result is refused. One that is only about bookkeeping or speed gets a
warning, since published recipes are full of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError

# The Trainer has lost these, with nothing in their place.
RETIRED = (
    "overwrite_output_dir",
    "logging_dir",
    "save_safetensors",
    "dataset_batch_size",
    "half_precision_backend",
    "fp16_opt_level",
    "lora_task_type",
)
# TRL has lost these too, and the prepared rows keep to them for these tasks.
PART_LIMITS = {
    "max_prompt_length": ("dpo", "kto", "grpo"),
    "max_completion_length": ("dpo", "kto", "grpo"),
}
_NEEDS_DATA = (
    "needs data to evaluate on. Give --eval-dataset, --dataset-eval-split or --eval-fraction."
)
_ADAPTER_KINDS = {"reward": "SEQ_CLS", "asr": "SEQ_2_SEQ_LM"}
_SMOOTHED_LOSSES = ("robust", "exo_pair", "aot", "aot_unpaired", "udpo")
# For each argument that only one loss reads: its default, and that loss.
_OF_ONE_LOSS = {
    "discopop_tau": (0.05, "discopop"),
    "sapo_temperature_neg": (1.05, "sapo"),
    "sapo_temperature_pos": (1.0, "sapo"),
    "vespo_k_pos": (2.0, "vespo"),
    "vespo_lambda_pos": (3.0, "vespo"),
    "vespo_k_neg": (3.0, "vespo"),
    "vespo_lambda_neg": (2.0, "vespo"),
}
# For each argument that tunes something that is off unless asked for: its default, and the switch.
_OF_A_SWITCH = {
    "ref_model_mixup_alpha": (0.6, "sync_ref_model"),
    "ref_model_sync_steps": (512, "sync_ref_model"),
    "entropy_coef_min": (0.0, "use_adaptive_entropy"),
    "entropy_coef_max": (1.0, "use_adaptive_entropy"),
    "entropy_coef_delta": (0.005, "use_adaptive_entropy"),
    "entropy_target": (0.2, "use_adaptive_entropy"),
    "vllm_structured_outputs_regex": (None, "use_vllm"),
}
# The same, where it cannot change the result.
_BESIDE_A_SWITCH = {
    "vllm_*": "use_vllm",
    "liger_kernel_config": "use_liger_kernel",
    "precompute_ref_batch_size": "precompute_ref_log_probs",
    "num_completions_to_print": "log_completions",
    "log_unique_prompts": "log_completions",
    "log_completions_hub_repo": "log_completions",
    "transformers_continuous_batching_config": "use_transformers_continuous_batching",
    "fsdp_config": "fsdp",
}
_OF_EVALUATION = (
    *("eval_steps", "eval_delay", "eval_accumulation_steps", "per_device_eval_batch_size"),
    *("do_eval", "num_generations_eval", "generation_max_length", "generation_num_beams"),
)


class _Idle(NamedTuple):
    """An argument that has no effect if it is given with a value other than `usual`."""

    key: str
    why: str  # follows the argument's name
    usual: Any = None


def effective(
    given: Mapping[str, Any], *, task: str, evaluates: bool, warn: Callable[[str], None]
) -> dict[str, Any]:
    """Return the arguments to pass on, having refused or warned of those that would do nothing.

    `evaluates` says whether the run has held-out data.
    """
    pending = {key for key, value in given.items() if "${" in str(value)}  # on an earlier job

    def asked(idle: _Idle) -> bool:
        return idle.key not in pending and given.get(idle.key) not in (None, idle.usual)

    refused = [*_unsupported(given, task, evaluates), *_without_evaluation(given, evaluates)]
    if pending.isdisjoint(("loss_type", "f_divergence_type", "optim")):
        refused += _without_their_method(given, task)
    if first := next(filter(asked, refused), None):
        raise UserError(f"{first.key} {first.why}", key=first.key)
    for idle in filter(asked, _harmless(given, task, evaluates)):
        warn(f"'{idle.key}' is ignored: {idle.why}")
    unset = [key for key in PART_LIMITS if task != "grpo" or key == "max_prompt_length"]
    left_out = {*RETIRED, *(key for key in unset if given.get(key) is None)}
    return {key: value for key, value in given.items() if key not in left_out}


def _unsupported(given: Mapping[str, Any], task: str, evaluates: bool) -> Iterator[_Idle]:
    yield _Idle("do_train", "cannot be turned off. To only score a model, use gpudeck eval.", True)
    yield _Idle("do_predict", "is not supported. Score the result with gpudeck eval.", False)
    yield _Idle("sortish_sampler", "is no longer read by the Trainer. Leave it out.", False)
    yield _Idle(
        "save_on_each_node", "is not supported, as all nodes share the output. Leave it out.", False
    )
    if given.get("half_precision_backend") == "apex":
        yield _Idle("half_precision_backend", "cannot be apex any more. Use --bf16 or --fp16.")
    kind = _ADAPTER_KINDS.get(task, "CAUSAL_LM")
    yield _Idle("lora_task_type", f"is {kind} for --task {task}. Leave it out.", kind)
    for key, tasks in PART_LIMITS.items():
        if task not in tasks:
            fix = "Leave it out." if task == "asr" else "Use --max-length."
            yield _Idle(key, f"does nothing for --task {task}. {fix}")
    for precision in ("bf16", "fp16"):
        if not given.get(precision):
            why = f"does nothing during training. Use --{precision}."
            yield _Idle(f"{precision}_full_eval", why, False)
    if task == "asr":
        needed = {"predict_with_generate": True, "eval_do_concat_batches": True}
        needed |= {"prediction_loss_only": False, "batch_eval_metrics": False}
        for key, usual in needed.items() if evaluates else ():
            yield _Idle(key, "would leave no word error rate to judge by. Leave it out.", usual)
        yield _Idle("remove_unused_columns", "would remove the audio. Leave it out.", False)
        if given.get("train_sampling_strategy") == "group_by_length":
            why = "cannot group clips, as Whisper pads all to 30 s. Leave it out."
            yield _Idle("train_sampling_strategy", why)


def _without_evaluation(given: Mapping[str, Any], evaluates: bool) -> Iterator[_Idle]:
    if not evaluates:
        yield _Idle("eval_strategy", _NEEDS_DATA, "no")
        yield _Idle("eval_on_start", _NEEDS_DATA, False)
    if _evaluates_in_training(given, evaluates):
        return
    why = "needs evaluations. Give --eval-strategy steps or epoch." if evaluates else _NEEDS_DATA
    yield _Idle("load_best_model_at_end", why, False)
    if given.get("save_strategy") == "best":
        yield _Idle("save_strategy", f"best {why}")
    if not _turns_evaluation_off(given):
        for key in ("do_eval", "eval_steps", "eval_delay", "metric_for_best_model"):
            yield _Idle(key, why, False)


def _without_their_method(given: Mapping[str, Any], task: str) -> Iterator[_Idle]:
    losses = given.get("loss_type") or []
    losses = {losses} if isinstance(losses, str) else set(losses)
    if task not in ("sft", "asr") or "dft" in losses:
        fix = "Use --label-smoothing." if task == "dpo" else "Leave it out."
        yield _Idle("label_smoothing_factor", f"is not read by this loss. {fix}", 0)
    if losses.isdisjoint(_SMOOTHED_LOSSES):
        yield _Idle("label_smoothing", f"needs a --loss-type of {', '.join(_SMOOTHED_LOSSES)}.", 0)
    for key, (usual, loss) in _OF_ONE_LOSS.items():
        if loss not in losses:
            yield _Idle(key, f"needs --loss-type {loss}.", usual)
    for key, (default, switch) in _OF_A_SWITCH.items():
        if not given.get(switch):
            yield _Idle(key, f"needs {_flag(switch)}.", default)
    if given.get("f_divergence_type") != "alpha_divergence":
        yield _Idle("f_alpha_divergence_coef", "needs --f-divergence-type alpha_divergence.", 0.5)
    if not str(given.get("optim")).startswith(("galore", "apollo")):
        yield _Idle("optim_target_modules", "needs a GaLore or APOLLO --optim.")


def _harmless(given: Mapping[str, Any], task: str, evaluates: bool) -> Iterator[_Idle]:
    for key in RETIRED:
        if key != "lora_task_type":
            yield _Idle(key, "it is no longer a Trainer argument.")
    once = "--push-to-hub uploads once, when training has ended."
    yield _Idle("hub_strategy", once, "end")
    yield _Idle("hub_always_push", once, False)
    yield _Idle("enable_jit_checkpoint", "every run saves when it is told to stop.", True)
    yield _Idle("local_rank", "gpudeck numbers the processes itself.", -1)
    yield _Idle("length_column_name", "lengths are counted from the tokens.", "length")
    yield _Idle("include_for_metrics", "no metric reads it.", [])
    for key in ("bf16_full_eval", "fp16_full_eval"):
        yield _Idle(key, "evaluations run in the mixed precision of training.", False)
    if task != "asr":
        yield _Idle("batch_eval_metrics", "scores are always summed batch by batch.", False)
    for pattern, switch in _BESIDE_A_SWITCH.items():
        for key in () if given.get(switch) else given:
            if fnmatch(key, pattern):
                yield _Idle(key, f"it needs {_flag(switch)}.", False)
    if given.get("activation_checkpointing") is False:
        yield _Idle("activation_checkpointing_kwargs", "activation checkpointing is off.")
    if not any(name in str(given.get("report_to")) for name in ("trackio", "all")):
        for key in ("trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"):
            yield _Idle(key, "it needs --report-to trackio.")
    for kind in ("logging", "save", "eval"):
        if (strategy := given.get(f"{kind}_strategy", "steps")) != "steps":
            yield _Idle(f"{kind}_steps", f"{kind}_strategy is '{strategy}'.")
    if _evaluates_in_training(given, evaluates):
        yield _Idle("do_eval", "eval_strategy asks for evaluations.", True)
    elif not (evaluates and (given.get("do_eval") or given.get("eval_on_start"))):
        for key in (*_OF_EVALUATION, "metric_for_best_model", "greater_is_better"):
            if key != "eval_steps" or "eval_strategy" not in given:
                yield _Idle(key, "this run does not evaluate.", False)


def _turns_evaluation_off(given: Mapping[str, Any]) -> bool:
    if "eval_strategy" in given:
        return bool(given["eval_strategy"] == "no")
    return given.get("do_eval") is False


def _evaluates_in_training(given: Mapping[str, Any], evaluates: bool) -> bool:
    return evaluates and not _turns_evaluation_off(given)


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
