"""A dry run on 1 GB of chats, and the preparation of data for two points of a sweep."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.table import Row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 5
SWEPT_ROWS = 30_000
_TOKENIZER_ALONE = (
    "import sys, transformers; transformers.AutoTokenizer.from_pretrained(sys.argv[1])"
)
_PREPARE = """
import sys, tempfile, time, pathlib
from gpudeck.backends.train import sft
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.preparation.tables import prepare
options = Options(model=sys.argv[1], dataset=sys.argv[2], trainer={"learning_rate": sys.argv[3]})
given, started = options.arguments(), time.perf_counter()
with tempfile.TemporaryDirectory() as scratch:
    prepare(options, given, [pathlib.Path(sys.argv[1])], pathlib.Path(scratch), 42)
print(time.perf_counter() - started)
"""
# A new process measures the peak, so that no earlier child of the benchmark counts.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def measure() -> list[Row]:
    from huggingface_hub import snapshot_download

    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt"])
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"GPUDECK_HOME": f"{scratch}/deck", "HF_DATASETS_CACHE": f"{scratch}/cache"}
        chats = _chats()
        large, small = Path(scratch, "large.jsonl"), Path(scratch, "small.jsonl")
        with open(large, "w") as file:
            while file.tell() < 10**9:
                file.writelines(chats)
        small.write_text("".join(islice(cycle(chats), SWEPT_ROWS)))
        return [*_dry_run(model, large), _two_points(model, small)]


def _dry_run(model: str, data: Path) -> list[Row]:
    plain = ["-m", "gpudeck", "train", "--model", model, "--dataset", str(data), "--dry-run"]
    commands = {
        "alone": ["-c", _TOKENIZER_ALONE, model],
        "`--dry-run` on 1 GB": plain,
        "The same with `--assistant-only-loss`": [*plain, "--assistant-only-loss"],
    }
    rounds = [{name: _timed(words) for name, words in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: median(each[name][0] for each in rounds) for name in commands}
    peaks = {name: max(each[name][1] for each in rounds) / 1e6 for name in commands}
    return [
        Row(
            name,
            f"{seconds[name]:.1f} s, {peaks[name]:.0f} MB",
            f"loading the tokenizer {seconds['alone']:.1f} s, {peaks['alone']:.0f} MB",
            "2 s more; 500 MB",
            seconds[name] <= seconds["alone"] + 2 and peaks[name] < 500,
        )
        for name in list(commands)[1:]
    ]


def _two_points(model: str, data: Path) -> Row:
    first, second = (float(_python("-c", _PREPARE, model, str(data), rate)) for rate in "12")
    return Row(
        "Preparing data for a sweep's second point",
        f"{second:.2f} s",
        f"the first point {first:.1f} s",
        "a tenth",
        second < first / 10,
    )


def _timed(words: list[str]) -> tuple[float, int]:
    started = time.perf_counter()
    peak = int(_python("-c", _PEAK, sys.executable, *words))
    return time.perf_counter() - started, peak


def _python(*words: str) -> str:
    return subprocess.check_output([sys.executable, *words], text=True)


def _chats() -> list[str]:
    """Return lines of JSON, each a chat of four turns and about 1 kB."""
    generator = random.Random(0)
    words = Path(__file__).parents[1].joinpath("README.md").read_text().split()

    def turn(role: str) -> dict[str, str]:
        return {"role": role, "content": " ".join(generator.choices(words, k=32))}

    chats = ([turn(role) for role in ("user", "assistant") * 2] for _ in range(5000))
    return [json.dumps({"messages": chat}) + "\n" for chat in chats]
