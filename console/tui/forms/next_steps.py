"""Fills in a form that goes on from some runs. It reads the deck, so it may block."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpudeck.backends.data.source import DataOptions
from gpudeck.common.errors import UserError
from gpudeck.common.options import declared
from gpudeck.common.secrets import MASK
from gpudeck.console.tui.forms.fields import FOR_SLURM, declared_fields
from gpudeck.console.tui.forms.filled import Start, argument_texts, option_texts
from gpudeck.console.tui.forms.values import swept_text, text_of
from gpudeck.engine.model.job import Job

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_FOR_ANY_STEP = ("group", "cwd", "target", "partition")
_FOR_TRAINING = (
    *("gpus", "gpu_memory", "gpu_type", "cpus", "memory", "time", "env", "venv", "select"),
    *FOR_SLURM,
)
# The beginnings of the options that were about the first run's own start, adapter or result.
_NOT_AGAIN = (
    *("model", "resume_from", "overwrite", "run_name", "push_to_hub", "hub_", "private"),
    *("lora_", "use_dora", "use_rslora"),
)
_FOR_SCORING = (*declared(DataOptions), "trust_remote_code", "language", "normalizer")
_TEST_WORDS = ("test", "validation", "valid", "val", "eval", "dev")
_ENDINGS = {"merge": "merged", "export": "export", "eval": "eval", "train": "further"}


def next_step(deck: Deck, kind: str, refs: Sequence[str], *, sound_only: bool) -> Start:
    """Return the form of this kind for the runs' best weights.

    With `sound_only`, runs that failed, diverged or were stopped are left out.
    """
    runs = deck.jobs(refs)
    if sound_only:
        runs = [run for run in runs if _is_sound(run) and run.kind != "eval"]
    if not runs:
        raise UserError("None of these runs is done or still to finish.")
    texts = _shared([_carried(deck, kind, run) for run in runs])
    cwd = texts.pop("cwd", ".")
    if not os.path.samefile(cwd, "."):
        texts["cwd"] = cwd
    models = [_seen_from(cwd, deck.best_weights(run.ref)) for run in runs]
    field = declared_fields(kind)["model"]
    texts["model"] = text_of(field, models) if kind == "merge" else swept_text(field, models)
    if kind == "train" and all(_is_adapter(os.path.join(cwd, model)) for model in models):
        texts.setdefault("lora", "true")
    stems = {run.name if len(runs) == 1 else run.sweep or "" for run in runs}
    name = f"{min(stems) if len(stems) == 1 else ''}-{_ENDINGS[kind]}".lstrip("-").replace("/", "_")
    if kind == "eval":
        texts["name"] = name
        if "dataset" not in texts:
            texts |= _last_scored_on(deck, os.path.abspath(cwd))
    else:
        texts["output"] = deck.fresh_output(f"runs/{name}", cwd)
    return Start(kind, texts, runs=tuple(run.ref for run in runs))


def _is_sound(run: Job) -> bool:
    return not run.diagnosis if run.state == "done" else not run.ended and run.state != "blocked"


def _carried(deck: Deck, kind: str, run: Job) -> dict[str, str]:
    """Return the texts that a step takes over from one run."""
    options, trained = option_texts(run), run.kind == "train"
    names = _FOR_ANY_STEP + (_FOR_TRAINING if trained and kind == "train" else ())
    names += ("venv",) if trained else ()
    texts = {name: options[name] for name in names if name in options}
    if texts.get("target") == deck.settings.target:
        del texts["target"]
    if not os.path.isdir(texts.get("cwd", ".")):
        del texts["cwd"]
    own = argument_texts(deck, run) if trained else {}
    if kind == "train":
        texts |= {name: text for name, text in own.items() if not name.startswith(_NOT_AGAIN)}
    elif kind == "eval":
        texts |= _held_out(own, run.cwd)
    return {name: text for name, text in texts.items() if MASK not in text}


def _held_out(trained: Mapping[str, str], cwd: str) -> dict[str, str]:
    """Return data that a run did not train on, as what it trained on would flatter it."""
    split, source = trained.get("dataset_eval_split"), trained.get("dataset", "")
    if not (data := trained.get("eval_dataset")):
        if split or not os.path.isfile(os.path.join(cwd, source)):
            data, split = source, split or "test"
        else:
            data = _test_file_beside(source, cwd)
    if not data:
        return {}
    texts = {name: trained[name] for name in _FOR_SCORING if name in trained}
    texts |= {"task": "asr"} if trained.get("task") == "asr" else {}
    texts["dataset"] = data if data.startswith('"') else shlex.quote(data)
    return texts | ({"split": split} if split else {})


def _test_file_beside(path: str, cwd: str) -> str | None:
    """Find `test.jsonl`, or the like, for `train.jsonl`."""
    folder, name = os.path.split(path)
    others = (os.path.join(folder, name.replace("train", word)) for word in _TEST_WORDS)
    return next((p for p in others if p != path and os.path.isfile(os.path.join(cwd, p))), None)


def _last_scored_on(deck: Deck, cwd: str) -> dict[str, str]:
    """Return the data and options of the latest evaluation that was done in this folder."""
    for row in reversed(deck.rows(state="done", recent=True)):
        if row.kind == "eval" and (job := deck.job(row.ref)).cwd == cwd:
            return {
                name: text for name, text in argument_texts(deck, job).items() if name != "model"
            }
    return {}


def _shared(each: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {k: text for k, text in each[0].items() if all(other.get(k) == text for other in each)}


def _seen_from(cwd: str, path: str) -> str:
    folder = os.path.join(os.path.abspath(cwd), "")
    return path.removeprefix(folder)


def _is_adapter(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "adapter_config.json"))
