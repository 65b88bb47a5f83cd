"""Writing a model of 1.1 GB as GGUF `q8_0`, beside llama.cpp's converter.

Every figure is a whole process, with the input in the page cache. It needs scripts/tools/llama.cpp.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.support.cost import cost
from benchmarks.table import Row
from gpudeck.backends import launch
from gpudeck.backends.export.gguf.header import Header
from gpudeck.backends.weights.dtypes import BFLOAT16, cast
from gpudeck.backends.weights.shards import write_shards
from gpudeck.backends.weights.tensors import TensorInfo, spans
from tests.support.llama_cpp import CONVERTER
from tests.support.weights import llama_config, llama_shapes, write_json

REPEATS = 3
TOKENIZER, VOCABULARY = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    49_152,
)  # the converter knows it


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        model, first, second = (Path(name, part) for part in ("model", "ours", "theirs"))
        size = _save_model(model)
        options = json.dumps({"model": str(model), "output": str(first), "quant": "q8_0"})
        # With no llama-server on the path, so that neither side loads its file.
        ours = [shutil.which("env"), "PATH=", sys.executable, launch.__file__, "export", options]
        theirs = [sys.executable, CONVERTER, model, "--outtype", "q8_0"]
        theirs += ["--outfile", second / "model-q8_0.gguf"]
        pairs = [(cost(first, *ours), cost(second, *theirs)) for _ in range(REPEATS)]
        if _tensors(first) != _tensors(second):
            raise RuntimeError("The two files do not hold the same tensors in the same types.")
    own, converter = (min(costs) for costs in zip(*pairs, strict=True))
    ratio = converter.seconds / own.seconds
    return [
        Row(
            f"GGUF `q8_0` of {size / 1e9:.1f} GB",
            f"{own.seconds:.2f} s, {ratio:.1f} times faster",
            f"llama.cpp's converter {converter.seconds:.1f} s",
            "3 times",
            ratio >= 3,
        ),
        Row(
            "Peak RSS",
            f"{own.memory / 1e6:.0f} MB",
            f"llama.cpp's converter {converter.memory / 1e9:.1f} GB",
            "200 MB",
            own.memory < 200e6,
        ),
    ]


def _tensors(folder: Path) -> set[tuple[object, ...]]:
    return {(t.name, t.shape, t.kind) for t in Header(folder / "model-q8_0.gguf").tensors}


def _save_model(folder: Path) -> int:
    """Save a Llama with random weights and a real tokenizer, and return the size of its weights."""
    folder.mkdir()
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(hf_hub_download(TOKENIZER, name), folder / name)
    shapes = llama_shapes(layers=7, hidden=2048, inner=5632, rows=VOCABULARY)
    tensors = [TensorInfo(name, shape, BFLOAT16) for name, shape in shapes.items()]
    write_json(folder / "config.json", {**llama_config(shapes), "num_attention_heads": 16})
    pool = np.random.default_rng(0).standard_normal(1 << 20, np.float32) * 0.02
    with write_shards(folder, tensors) as writer:
        for info in tensors:
            for start, stop in spans(info.size):
                writer.write(info.name, start, cast(pool[: stop - start], BFLOAT16))
    return sum(info.nbytes for info in tensors)
