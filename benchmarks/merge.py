"""Merging three checkpoints of 1.1 GB, beside mergekit and beside only reading and writing them.

Every figure is a whole process. It needs about 20 GB of disk.
"""

import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import yaml

from benchmarks.support.cost import Cost, cost
from benchmarks.support.models import save_family, save_large_vocabularies
from benchmarks.table import Row
from gpudeck.backends.protocol.paths import LAUNCHER
from tests.support.merging import MERGEKIT

LAYERS = 8
REPEATS = 3  # of our runs and the floor's; the best counts
DISK_ROUNDS = 7  # the median counts, as a disk's speed varies
TARGETS = {"linear": 8, "task_arithmetic": 8, "slerp": 8, "ties": 12, "dare_ties": 12}
MERGEKIT_FLAGS = ["--quiet", "--no-write-model-card", "--lazy-unpickle"]

# Reads every input and writes as much as one of them, on as many threads as a merge has.
FLOOR = """
import mmap, os, sys, threading
*inputs, output = [os.open(path, os.O_RDWR | os.O_CREAT) for path in sys.argv[1:]]
size, step, count = os.fstat(inputs[0]).st_size, 1 << 19, min(len(os.sched_getaffinity(0)), 8)
os.posix_fallocate(output, 0, size)
def copy(part):
    buffer = mmap.mmap(-1, step)  # aligned: on some CPUs the kernel copies to a bytearray slowly
    for offset in range(part * step, size, count * step):
        for fd in inputs:
            os.preadv(fd, [buffer], offset)
        os.pwrite(output, buffer, offset)
for part in range(count):
    threading.Thread(target=copy, args=(part,)).start()
"""


def config_for(method: str, family: list[Path]) -> dict:
    base, first, second = map(str, family)
    config = {"merge_method": method, "dtype": "bfloat16", "base_model": base}
    if method == "slerp":
        return {**config, "models": [{"model": first}], "parameters": {"t": 0.4}}
    weights = {first: 0.5, second: 0.3, **({base: 0.4} if method == "linear" else {})}
    models = [{"model": name, "parameters": {"weight": w}} for name, w in weights.items()]
    thinned = {"parameters": {"density": 0.5}} if "ties" in method else {}
    return {**config, "models": models, **thinned}


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.output = folder, folder / "output"

    def ours(self, repeats: int = REPEATS, **options: object) -> Cost:
        values = json.dumps({"output": self.output, **options}, default=str)
        return min(
            cost(self.output, sys.executable, LAUNCHER, "merge", values) for _ in range(repeats)
        )

    def mergekit(self, config: Path) -> Cost:
        return cost(self.output, MERGEKIT, config, self.output, *MERGEKIT_FLAGS)

    def floor(self, family: list[Path], repeats: int = REPEATS) -> Cost:
        files = [*(model / "model.safetensors" for model in family), self.output / "copy"]
        return min(cost(self.output, sys.executable, "-c", FLOOR, *files) for _ in range(repeats))

    def config(self, method: str, family: list[Path]) -> Path:
        path = self.folder / "config.yaml"
        path.write_text(yaml.safe_dump(config_for(method, family)))
        return path


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name))
        family = save_family(bench.folder / "full", layers=LAYERS)
        rows, peaks = _beside_mergekit(bench, family)
        return [*_beside_the_floor(bench, family), *rows, *_memory(bench, peaks), *_tokens(bench)]


def _beside_the_floor(bench: Bench, family: list[Path]) -> list[Row]:
    lambdas = bench.folder / "lambdas.json"
    lambdas.write_text(json.dumps({"lambdas": [[1.009, 0.397]]}))
    runs = {
        "floor": partial(bench.floor, family),
        "`linear`": partial(bench.ours, config=bench.config("linear", family)),
        "AdaMerge": partial(bench.ours, lambdas_path=lambdas, base=family[0], model=family[1:]),
    }
    cached = {name: run().seconds for name, run in runs.items()}
    uncached = {name: [] for name in runs}
    for _ in range(DISK_ROUNDS):
        for name, run in runs.items():
            _evict(family)
            uncached[name].append(run(1).seconds)
    from_disk = {name: median(times) for name, times in uncached.items()}
    return [
        *_floor_rows("the page cache", None, **cached),
        *_floor_rows("the disk", 1.2, **from_disk),
    ]


def _evict(family: list[Path]) -> None:
    for model in family:
        with open(model / "model.safetensors") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _floor_rows(source: str, target: float | None, floor: float, **merges: float) -> list[Row]:
    return [
        Row(
            f"{name} against the floor, from {source}",
            f"{seconds:.2f} s, {seconds / floor:.2f} times",
            f"reading and writing {floor:.2f} s",
            f"{target} times at most" if target else "",
            seconds <= target * floor if target else None,
        )
        for name, seconds in merges.items()
    ]


def _beside_mergekit(bench: Bench, family: list[Path]) -> tuple[list[Row], list[tuple]]:
    rows, peaks = [], []
    bench.floor(family, 1)  # brings the inputs into the page cache
    if MERGEKIT:  # start-up is a whole merge of a model of a few kB
        tiny = bench.config("linear", save_family(bench.folder / "tiny", layers=1, hidden=16))
        starts = bench.ours(config=tiny).seconds, min(bench.mergekit(tiny) for _ in "ab").seconds
    for method, target in TARGETS.items():
        config = bench.config(method, family)
        ours = bench.ours(config=config)
        if not MERGEKIT:
            rows.append(Row(f"`{method}`", f"{ours.seconds:.2f} s", "no mergekit", "", None))
            peaks.append((ours.memory, None))
            continue
        theirs = bench.mergekit(config)
        peaks.append((ours.memory, theirs.memory))
        rows.append(_faster(f"`{method}`", ours.seconds, theirs.seconds, target))
        if target == 8:
            work = ours.seconds - starts[0], theirs.seconds - starts[1]
            rows.append(_faster(f"`{method}` without start-up", *work, 3))
    return rows, peaks


def _faster(name: str, ours: float, theirs: float, target: int) -> Row:
    figure = f"{ours:.2f} s, {theirs / ours:.1f} times faster"
    return Row(name, figure, f"mergekit {theirs:.1f} s", f"{target} times", theirs / ours >= target)


def _memory(bench: Bench, peaks: list[tuple]) -> list[Row]:
    ours, theirs = zip(*peaks, strict=True)
    beside = f"mergekit {min(theirs) / 1e9:.1f} to {max(theirs) / 1e9:.1f} GB" if MERGEKIT else ""
    rows = [Row("Peak RSS", f"{max(ours) / 1e6:.0f} MB", beside, "150 MB", max(ours) <= 150e6)]
    shutil.rmtree(bench.folder / "full")
    family = save_family(bench.folder / "large", layers=LAYERS * 3, hidden=4096, hollow=True)
    size = (family[0] / "model.safetensors").stat().st_size
    peak = max(bench.ours(1, config=bench.config(m, family)).memory for m in ("linear", "ties"))
    name = f"Peak RSS, inputs of {size / 1e9:.0f} GB"
    return [*rows, Row(name, f"{peak / 1e6:.0f} MB", "", "150 MB", peak <= 150e6)]


def _tokens(bench: Bench) -> list[Row]:
    models = save_large_vocabularies(bench.folder / "tokens")
    peak = max(bench.ours(1, model=models, tokenizer_source=s).memory for s in (None, "union"))
    name = "Peak RSS, three tokenizers of 260,000 tokens, compared or joined"
    return [Row(name, f"{peak / 1e6:.0f} MB", "", "150 MB", peak <= 150e6)]
