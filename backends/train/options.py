"""Checks and explains a train job before it is queued."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.data.tally import Tally
from gpudeck.backends.inference.model_options import modules_for
from gpudeck.backends.outputs.destination import check_output
from gpudeck.backends.protocol.asking import ask
from gpudeck.backends.protocol.backend import DRY_RUN, CheckContext, Recipe
from gpudeck.backends.sources.locating import check_model, lacks_only_weights
from gpudeck.backends.train import memory_check, reward_functions
from gpudeck.backends.train.arguments import translate
from gpudeck.backends.train.declared_options import DeclaredOptions
from gpudeck.backends.train.option_conflicts import refuse_idle_options
from gpudeck.backends.train.sample_prompts import read_prompts
from gpudeck.backends.train.settings import BATCH_KEYS, TRAIN_BATCH
from gpudeck.backends.train.signatures import trainer_arguments, trainer_knows
from gpudeck.common.errors import UserError
from gpudeck.common.options import spellings

_PATH_ARGUMENTS = ("deepspeed", "fsdp_config", "accelerator_config", "resume_from_checkpoint")
_RATINGS = {"chosen", "label"}


@dataclass(frozen=True, kw_only=True)
class Options(DeclaredOptions):
    """The options of a train job, with their checks."""

    @classmethod
    def with_recipe(cls, given: Mapping[str, Any], context: CheckContext) -> Recipe:
        own = dict(given)
        if not (name := own.pop("config", None)):
            return Recipe(own)
        if context.pending(name := str(name)):
            raise UserError("A recipe is read at submit, so it must exist by then.", key="config")
        from gpudeck.backends.train.recipes import read_recipe

        return read_recipe(context.path(name), own, spellings(cls))

    def arguments(
        self, python: str = sys.executable, warn: Callable[[str], None] = lambda message: None
    ) -> dict[str, Any]:
        """Return the Trainer arguments given, checked against that interpreter's libraries."""
        if not self.model:
            raise UserError("Training needs --model.", key="model")
        if not (self.dataset or self.datasets):
            raise UserError("Training needs --dataset.", key="dataset")
        if self.task == "grpo" and not (self.reward or self.reward_model):
            raise UserError("GRPO needs --reward FILE.py:FUNCTION.", key="reward")
        known, own = trainer_arguments(python, self.method), spellings(Options)
        arguments = translate(
            self.trainer, known, task=self.method, evaluates=self.evaluates, own=own, warn=warn
        )
        for key in BATCH_KEYS:
            if isinstance(value := arguments.get(key), int) and value < 1:
                raise UserError(f"{key}: must be 1 or more, not {value}.", key=key)
        if arguments.get(TRAIN_BATCH) == 1 and self.least_batch() > 1:
            raise UserError("KTO needs a batch of 2 or more.", key=TRAIN_BATCH)
        if arguments.get("packing_strategy") == "ffd":  # its name in older recipes
            arguments["packing_strategy"] = "bfd"
        losses = arguments.get("loss_type") or []
        for loss in [losses] if isinstance(losses, str) else losses:
            if "${" not in str(loss) and not trainer_knows(python, self.method, str(loss)):
                raise UserError(
                    f"loss_type: TRL has no loss '{loss}' for this task.", key="loss_type"
                )
        refuse_idle_options(self, arguments)
        return arguments

    def least_batch(self) -> int:
        """Return the smallest batch that works. KTO's own loss pairs each row with a neighbour."""
        return 2 if self.task == "kto" and self.trainer.get("loss_type", "kto") == "kto" else 1

    def check(self, context: CheckContext) -> None:
        def warn_once(message: str) -> None:
            if ("warned", message) not in context.memo:
                context.memo["warned", message] = True
                context.warn(message)

        super().check(context)
        arguments = self.arguments(context.python, warn_once)
        files = {key: arguments.get(key) for key in _PATH_ARGUMENTS}
        if (self.chat_template_path or "").endswith((".jinja", ".j2")):
            files["chat_template_path"] = self.chat_template_path
        for key, path in files.items():
            is_due = isinstance(path, str) and not context.pending(path)
            if is_due and not os.path.exists(path := context.path(str(path))):
                raise UserError(f"{key}: {path} does not exist.", key=key, cause="missing_file")
        if DRY_RUN in context.memo and lacks_only_weights(context.path(self.model_name)):
            warn_once(f"{self.model} has no weights, which training will need.")
        else:
            check_model(self.model_name, context, key="model")
        if self.reward_model:
            check_model(self.reward_model, context, key="reward_model")
        key = "datasets" if self.datasets else "dataset"
        tallies = [check_source(context, part.source, key) for part in self.train_parts()]
        for tally in filter(None, tallies):
            self.confirm_task(tally)
        key = "eval_dataset" if self.eval_dataset else "dataset_eval_split"
        key = "eval_datasets" if self.eval_datasets else key
        held_out = [check_source(context, part.source, key) for part in self.eval_parts()]
        if self.sample_prompts and not context.pending(self.sample_prompts):
            read_prompts(context.path(self.sample_prompts))
        for group in filter(None, (tallies, held_out)):
            self._check_rewards(context, group)
        check_output(self, context, "train", inputs=self.inputs(), in_place=True)

    def confirm_task(self, tally: Tally) -> None:
        """Raise if SFT was only assumed, and the data may be meant for another trainer."""
        if self.assumed_task and ("chosen" in tally.unused or _RATINGS & {*tally.columns.values()}):
            raise UserError(
                "The recipe does not say which trainer it is for, and its data has preferences. "
                "Give --task to `gpudeck train --config`, or --set task=dpo to `gpudeck submit`.",
                key="task",
            )

    def check_gpu_memory(self, context: CheckContext, memory: int) -> None:
        memory_check.warn_unless_it_fits(self, self.arguments(context.python), context, memory)

    def explain(self, context: CheckContext) -> dict[str, Any]:
        own = {key: value for key, value in self.params().items() if key not in self.trainer}
        arguments = self.arguments(context.python)
        plan = {"task": self.task, "weights": self.weights, **own, "arguments": arguments}
        plan["estimated_gpu_memory"] = memory_check.estimated_memory(self, arguments, context)
        if waiting := next(filter(context.pending, self.inputs()), None):
            return {**plan, "data": None, "no_data": f"{waiting} is made by an earlier job."}
        # The points of a sweep share one preview, unless they differ in what it depends on.
        shared = {key: value for key, value in self.params().items() if key != "learning_rate"}
        return {**plan, "data": None, **ask(context, "train", {"options": shared})}

    def requirements(self) -> dict[str, str]:
        needs = super().requirements() | modules_for(self.task) | {"datasets": "ml"}
        if self.method != "asr":
            needs["trl"] = "ml"
        if self.qlora:
            needs["bitsandbytes"] = ""  # alone: the `quant` extra would hold transformers back
        for argument, module in (("deepspeed", "deepspeed"), ("use_vllm", "vllm")):
            if self.trainer.get(argument):
                needs[module] = ""
        if "wandb" in str(self.trainer.get("report_to")):
            needs["wandb"] = ""
        if any(spec.endswith("accuracy_reward") and "." not in spec for spec in self.reward):
            needs["math_verify"] = ""
        return needs

    def _check_rewards(self, context: CheckContext, tallies: list[Tally | None]) -> None:
        read = [tally for tally in tallies if tally]
        names = sorted({name for tally in read for name in (*tally.columns, *tally.unused)})
        columns = names if len(read) == len(tallies) else None
        for spec in self.reward:
            path = reward_functions.file_of(spec)
            if "${" in spec or (path and context.pending(path)):
                continue
            if not (path and reward_functions.check_in_source(spec, context.path(path), columns)):
                ask(context, "train", {"reward": spec, "columns": columns})
        weights = self.trainer.get("reward_weights")
        count = len(self.reward) + (1 if self.reward_model else 0)
        if isinstance(weights, list) and len(weights) != count:
            raise UserError(
                f"Give one reward weight for each of the {count}.", key="reward_weights"
            )
