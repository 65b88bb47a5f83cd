"""Tells whether two attempts are the same run, by their job, options, model and data."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpudeck.backends.data.digests import content_digest
from gpudeck.backends.inference.loading import model_folders
from gpudeck.backends.inference.speech import read_clips
from gpudeck.backends.sources.checkpoints import is_model_file
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.reward_functions import file_of

_NOT_THE_RECIPE = ("push_to_hub", "hub_repo_id", "hub_revision", "private", "processes")
_FILE_ARGUMENTS = ("deepspeed", "fsdp_config", "accelerator_config")
_SAMPLES, _SAMPLE_SIZE = 256, 1 << 16


def identify(options: Options) -> dict[str, Any]:
    """Describe this attempt. Inputs are known by content, so touching them changes nothing."""
    params = {k: v for k, v in options.params().items() if k not in _NOT_THE_RECIPE}
    named = [options.trainer.get(key) for key in _FILE_ARGUMENTS]
    named += [options.chat_template_path, *map(file_of, options.reward)]
    configs = [_sampled(name) for name in named if isinstance(name, str) and os.path.isfile(name)]
    job, events = os.environ.get("GPUDECK_JOB_ID"), os.environ.get("GPUDECK_EVENTS")
    data = hashlib.sha256()
    for piece in _data(options):
        data.update(piece)
    folders = model_folders(options.model_name)
    files = [file for folder in folders for file in sorted(folder.iterdir())]
    return {
        "job": job,
        # Ids repeat across decks, but the folder that holds a job's attempts does not.
        "job_folder": str(Path(events).resolve().parent.parent) if job and events else None,
        "attempt": _digest(os.environ.get("GPUDECK_TOKEN")),
        "recipe": _digest(params),
        "configs": configs,
        "model": _digest([_sampled(f) for f in files if is_model_file(f.name) and f.is_file()]),
        "data": data.hexdigest()[:16],
    }


def difference(earlier: dict[str, Any], now: dict[str, Any], options: Options) -> str | None:
    """Say why this attempt may not go on from the earlier one, or return None if it may."""
    if "inputs" in earlier:  # recorded by 0.1.0, which knew its inputs by their times
        same = earlier["inputs"] == _digest(_times(options))
        earlier = {**now, "attempt": None, "data": now["data"] if same else None, **earlier}
    # Ids also start again when the state folder is deleted, and a first attempt has no past.
    first = os.environ.get("GPUDECK_ATTEMPT") == "1" and earlier.get("attempt") != now["attempt"]
    if first or any(earlier.get(key) != now[key] for key in ("job", "job_folder")):
        return "it is another job's"
    for key, why in (
        ("recipe", "it had other options"),
        ("configs", "a config file has changed"),
        ("model", "the model has changed"),
        ("data", "the data has changed"),
    ):
        if earlier.get(key) != now[key]:
            return why
    return "of --overwrite" if options.overwrite and now["job"] is None else None


def _data(options: Options) -> Iterator[bytes]:
    for parts, limit in (
        (options.train_parts(), options.max_train_samples),
        (options.eval_parts(), options.max_eval_samples),
    ):
        for part in parts:
            if options.task != "asr":
                yield content_digest(part.source).encode()
                continue
            for _, example, _ in read_clips(part.source, limit):
                clip = dict(example["audio"])
                sound, path = clip.pop("bytes"), clip.pop("path")
                yield sound or _sampled(path).encode()
                yield ascii((clip, example["text"])).encode()
        yield b"\n"


def _sampled(path: str | Path) -> str:
    """Digest all of a file of up to 16 MiB, and evenly spread pieces of a larger one."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            digest = hashlib.sha256(str(size).encode())
            for start in range(0, size, max(_SAMPLE_SIZE, size // _SAMPLES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_SIZE))
    except OSError:  # the worker names the file, if it needs it
        return ""
    return digest.hexdigest()[:16]


def _times(options: Options) -> list[tuple[str, int, int]]:
    paths = [Path(name).expanduser() for name in options.inputs()]
    files = [file for path in paths for file in (path, *sorted(path.glob("*"))) if file.is_file()]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
