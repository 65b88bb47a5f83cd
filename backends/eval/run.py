"""Runs an eval job."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm  # type: ignore[import-untyped]

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.tokens import Truncation, batches, encode_and_count
from gpudeck.backends.eval.harness import Harness
from gpudeck.backends.eval.options import Options
from gpudeck.backends.inference import speech
from gpudeck.backends.inference.gpu_check import require_gpu
from gpudeck.backends.inference.language_scores import batch_sums, language_scores
from gpudeck.backends.inference.loading import (
    context_length,
    load_model,
    load_tokenizer,
    model_folders,
)
from gpudeck.backends.outputs.destination import building
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.protocol.stages import stage
from gpudeck.common import strict_json
from gpudeck.common.errors import UserError

T = TypeVar("T")
Scores = dict[str, float]
_COUNTS = ("examples", "tokens", "cut_examples", "cut_tokens")
_ROW = 1024  # the tokens that one place in a batch stands for; a longer example takes several


def run(options: Options) -> dict[str, Any]:
    """Score the model, and write scores.json if there is an output."""
    options.check_complete()
    require_gpu()
    inputs = [options.model, *options.dataset]
    with building(options, "eval", inputs=inputs) if options.output else nullcontext() as folder:
        try:
            result = _evaluate(options)
        except torch.OutOfMemoryError:
            raise UserError(
                "CUDA ran out of memory. Lower --max-length, try --dtype bfloat16, "
                "or give the job more GPUs.",
                cause="cuda_oom",
            ) from None
        if folder:
            (folder / "scores.json").write_text(strict_json.dumps(result, indent=2) + "\n")
    return result


def _evaluate(options: Options) -> dict[str, Any]:
    stage("loading")
    for source in options.sources():  # a bad row is found before a large model is loaded
        for _ in read_examples(source, options.limit):
            pass
    harness = Harness(options) if options.tasks else None
    folders = model_folders(options.model)
    asr = options.task == "asr"
    clips = _read_clips(folders, options) if asr else []
    gpu = torch.cuda.is_available()
    model = load_model(
        folders,
        options,
        speech=asr,
        dtype=options.dtype or ("auto" if gpu else "float32"),
        device_map="auto" if gpu else None,
    ).eval()
    tokenizer = load_tokenizer(folders, options, speech=asr)

    stage("evaluating")
    whole: Scores = {}
    parts: dict[str, dict[str, Scores]] = {}
    if options.dataset:
        score = partial(_score_speech, clips) if asr else _score_text
        whole, each = _at_largest_batch(
            lambda size: score(model, tokenizer, options, size), options
        )
        if len(each) > 1:
            parts["datasets"] = dict(zip(_labels(options.dataset), each, strict=True))
    if harness:
        parts["tasks"] = _at_largest_batch(
            lambda size: harness.scores(model, tokenizer, size), options
        )
    _report(whole, parts)
    dtype = str(model.dtype).removeprefix("torch.")
    return {"model": options.model, "dtype": dtype, **whole, **parts}


@torch.no_grad()  # type: ignore[untyped-decorator]
def _score_text(
    model: Any, tokenizer: Any, options: Options, size: int
) -> tuple[Scores, list[Scores]]:
    length = context_length(model, options.max_length)
    encoded = [
        encode_and_count(tokenizer, source, max_length=length, limit=options.limit)
        for source in options.sources()
    ]
    sets, cuts = [examples for examples, _ in encoded], [cut for _, cut in encoded]
    for examples in sets:  # longest first: little padding, and running out of memory comes early
        examples.sort(key=lambda example: -len(example.input_ids))
    sums = torch.zeros(len(sets), 4, dtype=torch.float64)
    for index, chunk in _chunks(sets, size, lambda first: math.ceil(len(first.input_ids) / _ROW)):
        sums[index] += batch_sums(model, next(batches(chunk, size)), size * _ROW)

    def scores(sums: Any, examples: int, cut: Truncation) -> Scores:
        counts = (examples, int(sums[0]), cut.examples, cut.tokens)
        return {**language_scores(sums), **dict(zip(_COUNTS, counts, strict=True))}

    all_cut = Truncation(sum(cut.examples for cut in cuts), sum(cut.tokens for cut in cuts))
    whole = scores(sums.sum(0), sum(map(len, sets)), all_cut)
    return whole, list(map(scores, sums, map(len, sets), cuts))


def _read_clips(folders: list[Path], options: Options) -> list[list[Example]]:
    check = speech.transcript_check(folders, options)
    return [
        [found.example for found in speech.read_clips(source, options.limit, check)]
        for source in options.sources()
    ]


def _score_speech(
    sets: list[list[Example]], model: Any, processor: Any, options: Options, size: int
) -> tuple[Scores, list[Scores]]:
    code = speech.set_language(model, processor, options.language)
    normalize = speech.normalizer(options, processor, code)
    batcher = speech.SpeechBatcher(processor, model.config.max_target_positions, model.dtype)
    pairs: list[list[tuple[str, str]]] = [[] for _ in sets]
    for index, chunk in _chunks(sets, size):
        batch = {key: value.to(model.device) for key, value in batcher(chunk).items()}
        del batch["labels"]
        heard = processor.batch_decode(model.generate(**batch), skip_special_tokens=True)
        pairs[index] += zip((clip["text"] for clip in chunk), heard, strict=True)

    def scores(pairs: list[tuple[str, str]]) -> Scores:
        said, heard = map(list, zip(*pairs, strict=True))
        return {"wer": speech.word_error_rate(said, heard, normalize), "examples": len(pairs)}

    return scores([pair for part in pairs for pair in part]), list(map(scores, pairs))


def _chunks(
    sets: Sequence[list[T]], size: int, places: Callable[[T], int] = lambda first: 1
) -> Iterator[tuple[int, list[T]]]:
    """Yield each set's number with each of its batches, reporting progress on the way.

    Every example in a batch takes as many of its `size` places as the first.
    """
    chunks = []
    for index, items in enumerate(sets):
        at = 0
        while at < len(items):
            count = max(1, size // places(items[at]))
            chunks.append((index, items[at : at + count]))
            at += count
    for done, chunk in enumerate(tqdm(chunks, unit="batch", disable=None), 1):
        yield chunk
        emit(step=done, total=len(chunks))


def _at_largest_batch(score: Callable[[int], T], options: Options) -> T:
    """Call `score` with the batch size asked for, halving it until it fits in GPU memory."""
    size = options.batch_size
    while size > 1:
        try:
            return score(size)
        except torch.OutOfMemoryError:
            size //= 2
        print(f"CUDA ran out of memory; trying again with a batch of {size}.", file=sys.stderr)
        torch.cuda.empty_cache()
    return score(1)


def _labels(names: Sequence[str]) -> list[str]:
    """Return the shortest of the usual ways to name these data sets that tells them apart."""
    paths = [Path(name) for name in names]
    for labels in (
        [path.stem for path in paths],
        [path.parent.name for path in paths],
        [f"{path.parent.name}_{path.stem}" for path in paths],
    ):
        if len(set(labels)) == len(labels) and all(labels):
            return labels
    return [f"{path.stem}{number}" for number, path in enumerate(paths, 1)]


def _report(whole: Scores, parts: dict[str, dict[str, Scores]]) -> None:
    named = {name: scores for part in parts.values() for name, scores in part.items()}
    metrics = {
        "_".join(filter(None, ("eval", part, name))): value
        for part, scores in {"": whole, **named}.items()
        for name, value in scores.items()
        if name not in _COUNTS
    }
    emit(metrics=metrics, select="eval_wer:min" if "wer" in whole else None)
    _print_table({"all": whole, **parts.get("datasets", {})} if whole else {})
    _print_table(parts.get("tasks", {}))


def _print_table(rows: dict[str, Scores]) -> None:
    """Print the scores as a table.

    Names stand apart from values, or the log's readers would take `loss` for a training loss.
    """
    names = list(dict.fromkeys(name for scores in rows.values() for name in scores))
    if not names:
        return
    lines = [["", *names]]
    for label, scores in rows.items():
        lines.append([label, *(f"{scores[n]:.6g}" if n in scores else "" for n in names)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip(), file=sys.stderr)
