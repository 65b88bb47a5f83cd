"""Trains in one process, from reading the data to saving the model."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import datasets
import torch
from transformers import set_seed

from gpudeck.backends.inference.loading import model_folders
from gpudeck.backends.outputs.cards import write_card
from gpudeck.backends.outputs.manifest import read_record
from gpudeck.backends.outputs.staging import STAGING
from gpudeck.backends.protocol.requirements import require
from gpudeck.backends.sources.checkpoints import STATE, checkpoint_step, has_weights
from gpudeck.backends.train import deepspeed_zero, reporting
from gpudeck.backends.train.allocator import keep_freed_memory
from gpudeck.backends.train.checkpoints import resume_point
from gpudeck.backends.train.data_summary import summary_lines
from gpudeck.backends.train.healing import with_batches
from gpudeck.backends.train.idle_arguments import PART_LIMITS
from gpudeck.backends.train.interruptions import OutOfMemory
from gpudeck.backends.train.model_setup import ModelSetup
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.output_folder import publish
from gpudeck.backends.train.preparation.tables import prepare
from gpudeck.backends.train.resumable import ResumableTrainer
from gpudeck.backends.train.sampling import Sampler, encoded_prompts
from gpudeck.backends.train.settings import BATCH_KEYS, Hardware, saves_by_the_clock, settings
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

_DATA_SEED = 42  # the Trainer's default seed


def train(options: Options) -> dict[str, Any]:
    """Train in this process, and return the result.

    It raises Stopped or OutOfMemory where a further try can go on from the output folder.
    """
    output = Path(options.output or "").resolve()
    record = read_record(output)
    given = with_batches(options.arguments(), record.get("batches", {}), options.task)
    checkpoint = resume_point(output, given.pop("resume_from_checkpoint", None))
    given.pop("enable_jit_checkpoint", None)  # every run saves at SIGTERM
    if given.get("use_liger_kernel"):  # the Trainer would find out only after loading the model
        require("train", {"liger_kernel": ""})
    # Each method is a module with the `Config` that it takes and a `build` for its trainer.
    method = import_module(f"gpudeck.backends.train.{options.method}")
    chosen = settings(given, task=options.method, evaluates=options.evaluates, hardware=_hardware())
    # The prepared rows keep to these limits, which TRL no longer has.
    for key in PART_LIMITS.keys() - {field.name for field in fields(method.Config)}:
        chosen.pop(key, None)
    with _as_user_errors():
        args = method.Config(**chosen, output_dir=str(output))
    deepspeed_zero.gather_when_saving(args)
    if args.use_cpu:
        keep_freed_memory()
    if "wandb" in args.report_to:
        reporting.join_wandb_run(record["wandb_id"], str(output))
    if not sys.stderr.isatty():
        datasets.disable_progress_bars()

    with _wandb_closed():
        # Only the tokenizer is needed to find a bad row, which is worth knowing before a download.
        with args.main_process_first():
            folders = model_folders(options.model_name, weights=False)
        scratch = output / STAGING / "tables"
        scratch.mkdir(parents=True, exist_ok=True)
        # Not the run's own seed, or runs with different seeds would be scored on different rows.
        seed = next(s for s in (options.mixture_seed, args.data_seed, _DATA_SEED) if s is not None)
        data = prepare(options, given, folders, scratch, seed)
        for line in summary_lines(data.facts):
            reporting.say(line)
        prompts = encoded_prompts(options, data) if options.sample_prompts else []
        with args.main_process_first():
            setup = ModelSetup(options, model_folders(options.model_name), args)
        set_seed(args.seed)
        with _as_user_errors():
            trainer: ResumableTrainer = method.build(setup, data)
        setup.name_base(trainer.model)
        setup.widen_trained(trainer.model)
        trainer.add_callback(reporting.Reporter())
        if prompts:
            trainer.add_callback(Sampler(trainer, prompts, options.sample_tokens))
        try:
            trainer.train_from(checkpoint, by_the_clock=saves_by_the_clock(given))
        except RuntimeError as error:
            if _is_out_of_memory(error):
                tried = {key: getattr(args, key) for key in BATCH_KEYS}
                raise OutOfMemory(tried, trainer.evaluation_owed) from None
            if "Failed to find C compiler" in str(error):
                raise UserError(
                    "On a GPU, TRL's loss uses Triton, which needs a C compiler where the job "
                    "runs. Install gcc there, or set CC.",
                    cause="missing_file",
                ) from None
            raise
        counts = {name: _counts(facts) for name, facts in data.facts.items()}
        return _finish(trainer, setup, output) | counts


def _counts(facts: dict[str, Any]) -> dict[str, Any]:
    """Return what the result says of some data, which is none of its text."""
    names = (
        "rows",
        "used",
        "dropped",
        "cut",
        "cut_tokens",
        "lengths",
        "held_out",
        "unused_columns",
    )
    counts = {name: facts[name] for name in names if name in facts}
    return counts | ({"also_in_training": facts["overlap"]["rows"]} if "overlap" in facts else {})


def _finish(trainer: ResumableTrainer, setup: ModelSetup, output: Path) -> dict[str, Any]:
    reporting.announce("saving")
    options, state = setup.options, trainer.state
    if trainer.is_fsdp_enabled:  # checkpoints are sharded, but the result must load anywhere
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    new = output / STAGING / "final"
    trainer.save_model(str(new))
    metrics = {
        name: v for entry in state.log_history for name, v in reporting.scores(entry).items()
    }
    metrics.pop("step", None)
    if trainer.is_world_process_zero():
        state.save_to_json(str(new / STATE))
        write_card(
            new,
            "train",
            title=output.name,
            models={options.model_name: setup.folders[0]},
            datasets=options.inputs()[1:],
            arguments=options.params(),
            scores=_card_scores(state, metrics),
            tags=[options.method],
        )
        publish(new, output)
        trainer.drop_spare_checkpoint()
    best = {
        "metric": reporting.best_metric(trainer.args),
        "value": state.best_metric,
        "step": state.best_global_step,
        "checkpoint": state.best_model_checkpoint,
    }
    return {
        "output": str(output),
        "steps": state.global_step,
        "metrics": metrics,
        "best": best if state.best_model_checkpoint else None,
        "batches": read_record(output).get("batches"),
    }


def _card_scores(state: Any, last: dict[str, float]) -> dict[str, float]:
    """Return the scores of the weights that the folder stands for, which are those uploaded."""
    step, metrics = state.global_step, last
    if state.best_model_checkpoint and has_weights(Path(state.best_model_checkpoint)):
        step = checkpoint_step(Path(state.best_model_checkpoint))
        entries = (entry for entry in state.log_history if entry["step"] == step)
        metrics = {name: v for entry in entries for name, v in reporting.scores(entry).items()}
    return {"step": step} | {k: v for k, v in metrics.items() if k.startswith(("eval_", "loss"))}


def _hardware() -> Hardware:
    cuda = torch.cuda.is_available()
    # Asked of this process's own GPU, or every process would take memory on the first.
    own = int(os.environ.get("LOCAL_RANK", 0))
    if cuda and own >= (count := torch.cuda.device_count()):
        raise UserError(f"--processes is more than this job's {plural(count, 'GPU')}.")
    return Hardware(cuda, cuda and torch.cuda.get_device_capability(own)[0] >= 8)


def _is_out_of_memory(error: BaseException) -> bool:
    signs = ("CUDA out of memory", "CUDA error: out of memory", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def _as_user_errors() -> Iterator[None]:
    """Turn what the libraries raise while they set up into errors that a user can act on."""
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"The trainer refuses these settings: {error}") from None
    except ImportError as error:
        raise UserError(
            f"These settings need a package that is missing: {str(error).strip()} Install it, or "
            "turn off what asks for it, such as --attn-implementation.",
            cause="missing_module",
        ) from None
    except torch.OutOfMemoryError:
        raise UserError(
            "CUDA ran out of memory while the model was loaded. Use --qlora, --dtype bfloat16 or "
            "a larger GPU, or spread the model over several with --fsdp.",
            cause="cuda_oom",
        ) from None


@contextmanager
def _wandb_closed() -> Iterator[None]:
    """End the W&B run with the right status, as a worker may exit with no clean-up."""
    status = 1
    try:
        yield
        status = 0
    finally:
        if getattr(wandb := sys.modules.get("wandb"), "run", None):
            with suppress(Exception):  # its service may have had the same SIGTERM
                wandb.finish(exit_code=status)  # type: ignore[union-attr]
