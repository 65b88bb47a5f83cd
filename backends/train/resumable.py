"""Makes a Trainer stop at SIGTERM, and go on later as if it never had.

The Trainer's own `enable_jit_checkpoint` can save in the middle of a step, lets each process
decide alone when to stop, and exits as if it had finished.
"""

from __future__ import annotations

import json
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer, TrainerCallback

from gpudeck.backends.outputs.staging import STAGING
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.sources.checkpoints import STATE, checkpoint_step
from gpudeck.backends.train.checkpoints import RESUME_MARK, place_checkpoint, rotate
from gpudeck.backends.train.interruptions import Stopped
from gpudeck.backends.train.reporting import announce, best_metric, say, staged
from gpudeck.backends.train.saved_weights import (
    restore_reference,
    restore_weights,
    save_generation_config,
    save_reference,
)
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import write_atomic

SAVE_INTERVAL = 15 * 60  # the seconds of work that a crash may cost
_WORK_PER_SAVE = 20  # where saving is slow, the interval grows to this many times a save


class _NothingLeft(Exception):
    """Raised when the checkpoint is of the last step.

    Resumed from it, the Trainer would take one more.
    """


class ResumableTrainer(Trainer):  # type: ignore[misc]
    """A Trainer that saves when it is told to stop, and resumes to the same result."""

    stop_requested = False
    evaluation_owed = False  # whether this step is due an evaluation that it has not had
    _saved_step = 0
    _save_due = math.inf  # on the monotonic clock
    _by_the_clock = False
    _resumed: Path | None = None
    _training_random: Sequence[Any] = ()  # the generators and their states, during an evaluation

    def train_from(self, checkpoint: Path | None, *, by_the_clock: bool) -> None:
        """Train to the end, or raise Stopped."""
        self._resumed, self._by_the_clock = checkpoint, by_the_clock
        self._save_due = time.monotonic() + SAVE_INTERVAL
        if checkpoint:
            if not (checkpoint / STATE).is_file():
                raise UserError(
                    f"{checkpoint} has no {STATE}, so it cannot be resumed. Name a checkpoint-N "
                    "folder, or start from these weights with --model.",
                    key="resume_from_checkpoint",
                )
            say(f"Resuming from {checkpoint}.")
            self.args.eval_on_start = False
            self._saved_step = checkpoint_step(checkpoint) or 0
            if (checkpoint / RESUME_MARK).is_file():
                self.evaluation_owed = json.loads((checkpoint / RESUME_MARK).read_bytes())["owed"]
        if self.args.dataloader_num_workers:
            _shield_data_loaders()
        self.add_callback(_ResumeCallback(self))
        try:
            with self._catching_signals():
                self.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        except _NothingLeft:
            if self.args.load_best_model_at_end and self.state.best_model_checkpoint:
                self._load_best_model()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        self.evaluation_owed = True
        # Every evaluation draws the same random numbers, and none of those that training would.
        self._training_random = [(each, each.get_state()) for each in self._generators()]
        for generator in self._generators():
            generator.manual_seed(self.args.seed + self.args.process_index)
        with staged("evaluating"):
            metrics = super().evaluate(*args, **kwargs)
        self._restore_random_state()
        self.evaluation_owed = False
        if (name := best_metric(self.args)) and name not in metrics:
            known = [key for key in metrics if key.startswith("eval_")]
            hint = suggest(name.removeprefix("eval_"), [key[len("eval_") :] for key in known])
            raise UserError(
                f"metric_for_best_model: the evaluation has no '{name}'.{hint}",
                key="metric_for_best_model",
            )
        return metrics

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)
        if self.args.should_save:
            save_generation_config(self.model, Path(output_dir or self.args.output_dir))

    def save_own_state(self, checkpoint: Path) -> None:
        """Save what a resumed run needs and the Trainer leaves out. Every process calls it."""
        if self._reference_has_changed():
            save_reference(self.ref_model, checkpoint, self.args.process_index)

    def restore_own_state(self, checkpoint: Path) -> None:
        if self._reference_has_changed():
            restore_reference(self.ref_model, checkpoint, self.args.process_index)

    def finish_resuming(self) -> None:
        """Restore what the Trainer does not, and make up an evaluation that was broken off."""
        if not self._resumed:
            return
        self.restore_own_state(checkpoint := self._resumed.resolve())
        # The best is looked for beside this checkpoint, as their folder may have moved.
        beside = checkpoint.with_name(f"checkpoint-{self.state.best_global_step}")
        if not self.state.best_model_checkpoint and beside.is_dir():
            self.state.best_model_checkpoint = str(beside)
        if self.evaluation_owed:
            self._determine_best_metric(self.evaluate(), trial=None)
            if self.state.best_global_step == self.state.global_step:
                self.state.best_model_checkpoint = str(checkpoint)

    def drop_spare_checkpoint(self) -> None:
        """Leave only the best under a limit of 1, now that none is needed to resume."""
        if self.args.save_total_limit == 1 and self._best():
            rotate(Path(self.args.output_dir), 1, self._best())

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        """Write nothing, where TRL would write over README.md at every save."""

    def between_steps(self) -> bool:
        """Stop if asked to, or else say whether the clock calls for a save.

        Call it in every process: they must all do the same at the same step.
        """
        wishes = [self.stop_requested, self._by_the_clock and time.monotonic() >= self._save_due]
        if self.args.world_size > 1:
            votes = torch.tensor(wishes, dtype=torch.float32, device=self.args.device)
            wishes = self.accelerator.reduce(votes, "sum").tolist()
        stop, save = wishes
        if not stop:
            return bool(save)
        if self.state.global_step != self._saved_step:
            self._restore_random_state()
            self.args.save_only_model = False
            self._save_checkpoint(self.model_wrapped, trial=None)
        say(f"Stopped at step {self.state.global_step}, from which the next attempt goes on.")
        raise Stopped

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """Have the best step saved, whether or not the strategy for saving falls on it."""
        best: bool = super()._determine_best_metric(metrics, trial)
        self.control.should_save |= best and self.args.save_strategy != "no"
        return best

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if self.is_fsdp_enabled:  # it keeps a copy of its own, under the loaded names
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            restore_weights(self.model, Path(resume_from_checkpoint))

    def _load_best_model(self) -> None:
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            super()._load_best_model()
        else:
            restore_weights(self.model, Path(self.state.best_model_checkpoint))

    def _reference_has_changed(self) -> bool:
        synced = getattr(self.args, "sync_ref_model", False)
        if not synced or getattr(self, "ref_model", None) is None:
            return False
        return bool(self.state.global_step >= self.args.ref_model_sync_steps)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        announce("saving")
        started, folder = time.monotonic(), self._checkpoint_folder()
        new = Path(self._get_output_dir(trial), folder.name)
        super()._save_checkpoint(model, trial)
        if not self.args.save_only_model:
            self.save_own_state(new)
        if self.state.best_global_step == self.state.global_step:
            self.state.best_model_checkpoint = str(folder)
        self.accelerator.wait_for_everyone()
        if self.is_world_process_zero():
            self.state.save_to_json(str(new / STATE))  # the Trainer's names the staging folder
            # Without the optimizer's state, a run that went on from here would not be the same.
            if not self.args.save_only_model:
                write_atomic(new / RESUME_MARK, json.dumps({"owed": self.evaluation_owed}))
            place_checkpoint(new, folder.parent)
            emit(step=self.state.global_step, checkpoint=str(folder))
            rotate(folder.parent, self.args.save_total_limit, [folder, *self._best()])
        now = time.monotonic()
        self._save_due = now + max(SAVE_INTERVAL, _WORK_PER_SAVE * (now - started))
        self._saved_step = self.state.global_step
        self.accelerator.wait_for_everyone()
        announce("train")

    def _get_output_dir(self, trial: Any) -> str:
        """Return where the Trainer writes checkpoints, and where alone it may delete them."""
        return os.path.join(self.args.output_dir, STAGING)

    def _best(self) -> list[Path]:
        return [Path(best)] if (best := self.state.best_model_checkpoint) else []

    def _checkpoint_folder(self) -> Path:
        return Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")

    def _restore_random_state(self) -> None:
        for generator, state in self._training_random:
            generator.set_state(state)
        self._training_random = ()

    def _generators(self) -> list[torch.Generator]:
        if (device := self.args.device).type != "cuda":
            return [torch.default_generator]
        return [torch.default_generator, torch.cuda.default_generators[device.index or 0]]

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        def request_stop(number: int, frame: object) -> None:
            self.stop_requested = True
            signal.signal(signal.SIGINT, before[signal.SIGINT])  # a second Ctrl+C does not wait

        before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
        for number in before:
            signal.signal(number, request_stop)
        try:
            yield
        finally:
            if not self.stop_requested:  # torchrun repeats the signal to workers that are leaving
                for number, handler in before.items():
                    signal.signal(number, handler)


class _ResumeCallback(TrainerCallback):  # type: ignore[misc]
    """Resumes, saves and stops the trainer, at the moments when its state is whole."""

    def __init__(self, trainer: ResumableTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.finish_resuming()
        if state.global_step >= state.max_steps:
            raise _NothingLeft

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        last = state.global_step >= state.max_steps
        if last and args.do_eval and args.eval_strategy == "no":  # as in transformers' scripts
            control.should_evaluate = self._trainer.eval_dataset is not None
        ends_epoch = float(state.epoch).is_integer() or last
        due = control.should_evaluate or (args.eval_strategy == "epoch" and ends_epoch)
        self._trainer.evaluation_owed = bool(due)
        control.should_save |= self._trainer.between_steps()

    def on_prediction_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.between_steps()


@cache
def _shield_data_loaders() -> None:
    """Have forked processes heed SIGTERM only from their parent.

    The whole tree gets the signal, and torch raises in the trainer as soon as a loader dies.
    """

    def obey_parent() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    def shield() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=obey_parent, daemon=True).start()

    os.register_at_fork(after_in_child=shield)
