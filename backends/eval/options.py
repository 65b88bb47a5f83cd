"""Declares and checks the options of an eval job."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.data.files import READERS, suffix
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.model_options import ModelOptions, modules_for
from gpudeck.backends.outputs.destination import check_output
from gpudeck.backends.protocol.backend import BackendOptions, CheckContext
from gpudeck.backends.sources.locating import check_model
from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least, choice, option, text


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions, BackendOptions):
    """The options of an eval job, with their checks."""

    dataset: tuple[str, ...] = option(
        text,
        "A data file or folder, or a Hub id; several are scored apart and together",
        metavar="DATA",
        aliases=("dataset_name",),
        repeat=True,
        completer="dataset",
    )
    split: str | None = option(
        text, "The split to score (default: test, else validation)", aliases=("dataset_split",)
    )
    task: str = option(choice("lm", "asr"), "lm for text, or asr for speech", "lm")
    tasks: tuple[str, ...] = option(
        text, "lm-evaluation-harness tasks, like hellaswag,arc_easy", metavar="NAMES", repeat=True
    )
    num_fewshot: int | None = option(at_least(0), "Solved examples before each question of --tasks")
    include_path: str | None = option(
        text, "A folder of your own task files", metavar="DIR", completer="folder"
    )
    limit: int | None = option(
        at_least(1), "Score only the first N of each", metavar="N", aliases=("max_samples",)
    )
    batch_size: int = option(
        at_least(1), "Examples at a time", 8, aliases=("per_device_eval_batch_size",)
    )
    max_length: int | None = option(
        at_least(2),
        "Cut each example to this many tokens (default: the model's context)",
        aliases=("max_seq_length",),
    )

    def check(self, context: CheckContext) -> None:
        self.check_complete()
        check_model(self.model, context, key="model")
        for source in self.sources():
            check_source(context, source, "dataset")
        check_output(self, context, "eval", inputs=[self.model, *self.dataset])

    def check_complete(self) -> None:
        if not self.model:
            raise UserError("Name the model to score.", key="model")
        if not self.dataset and not self.tasks:
            raise UserError("Say what to score it on, with --dataset or --tasks.", key="dataset")
        if self.tasks and self.task == "asr":
            raise UserError("--tasks scores language models; leave out --task asr.", key="tasks")

    def requirements(self) -> dict[str, str]:
        return modules_for(self.task) | ({"lm_eval": "eval"} if self.tasks else {})

    def sources(self) -> list[DataSource]:
        splits = (self.split,) if self.split else ("test", "validation")
        sources = [
            # A file is scored whole, but a folder must have a split that was asked for.
            self.source(
                name, splits, self.task, strict=bool(self.split) and suffix(name) not in READERS
            )
            for name in self.dataset
        ]
        files = [source for source in sources if suffix(source.name) in READERS]
        if len(files) == len(sources):
            return sources
        # --dataset-config is then meant for the others.
        return [replace(source, config=None) if source in files else source for source in sources]
