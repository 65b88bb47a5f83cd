"""Extracting a LoRA beside mergekit, and folding one into experts beside PEFT.

Every figure is a whole process, with the inputs in the page cache. It needs about 5 GB of disk.
mergekit takes minutes, so it runs once.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.export import PEFT
from benchmarks.support.cost import Cost, cost
from benchmarks.table import Row
from gpudeck.backends import launch
from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.dtypes import BFLOAT16, FLOAT32, cast
from gpudeck.backends.weights.shards import write_shards
from gpudeck.backends.weights.tensors import TensorInfo, read_tensor
from tests.support.weights import llama_config, llama_shapes, save_tokenizer, write_json

MERGEKIT = Path(__file__).parents[1] / ".tools" / "mergekit" / "bin" / "mergekit-extract-lora"
RANK, REPEATS, VOCABULARY, HIDDEN = 32, 3, 32_000, 2048
PATIENCE = 20  # mergekit is stopped once it has taken this many times as long
EXPERTS, EXPERT_WIDTH, EXPERT_LAYERS, EXPERT_RANK = 32, 768, 3, 16
# The exponent by which the singular values of a layer's change fall, for each layer in turn.
DECAYS = (0.25, 0.5, 0.75, 1.0)


def measure() -> list[Row]:
    return [*extracting(), *folding()]


def extracting() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        base, tuned, output = (Path(name) / part for part in ("base", "tuned", "output"))
        size = _save_pair(base, tuned)
        command = _export(model=tuned, base=base, output=output, extract_lora=True, rank=RANK)
        ours = min(cost(output, *command) for _ in range(REPEATS))
        excess = _excess_error(base, tuned, output)
        models = "--model", tuned, "--base-model", base
        limit = round(PATIENCE * ours.seconds)
        capped = "/bin/sh", "-c", f'timeout {limit} "$@" || [ $? = 124 ]', "sh", MERGEKIT
        theirs = cost(output, *capped, *models, "--out-path", output, "--max-rank", RANK)
    speed = _speed(
        f"Extracting rank {RANK} from a pair of {size / 1e9:.1f} GB", ours, "mergekit", theirs
    )
    if theirs.seconds >= limit:
        figure = f"{ours.seconds:.2f} s, over {limit / ours.seconds:.0f} times faster"
        speed = speed._replace(ours=figure, peers=f"mergekit was stopped after {limit} s")
    return [
        speed,
        _memory("Peak RSS of extracting", ours, 300, "mergekit", theirs),
        Row(
            "Error above exact SVD's, in the worst matrix", f"{excess:.2%}", "", "2%", excess < 0.02
        ),
    ]


def folding() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        base, adapter, output = (Path(name) / part for part in ("base", "adapter", "output"))
        size = _save_mixture(base, adapter)
        commands = _export(model=adapter, output=output), [sys.executable, "-c", PEFT]
        commands[1].extend(map(str, (base, adapter, output)))
        pairs = [[cost(output, *command) for command in commands] for _ in range(REPEATS)]
    ours, theirs = (min(costs) for costs in zip(*pairs, strict=True))
    return [
        _speed(f"Folding a LoRA on experts into {size / 1e9:.1f} GB", ours, "PEFT", theirs),
        _memory("Peak RSS of folding", ours, 200, "PEFT", theirs),
    ]


def _export(**options: object) -> list[str]:
    return [sys.executable, launch.__file__, "export", json.dumps(options, default=str)]


def _speed(name: str, ours: Cost, other: str, theirs: Cost) -> Row:
    ratio = theirs.seconds / ours.seconds
    found = f"{ours.seconds:.2f} s, {ratio:.1f} times faster"
    return Row(name, found, f"{other} {theirs.seconds:.1f} s", "5 times", ratio >= 5)


def _memory(name: str, ours: Cost, limit: int, other: str, theirs: Cost) -> Row:
    found, beside = f"{ours.memory / 1e6:.0f} MB", f"{other} {theirs.memory / 1e9:.1f} GB"
    return Row(name, found, beside, f"{limit} MB", ours.memory < limit * 1e6)


def _save_base(folder: Path, shapes: dict[str, tuple[int, ...]], config: dict) -> list[TensorInfo]:
    folder.mkdir()
    tensors = [TensorInfo(name, shape, BFLOAT16) for name, shape in shapes.items()]
    write_json(folder / "config.json", config)
    save_tokenizer(folder, ["<unk>", "<s>", "</s>", *(f"w{n}" for n in range(3, VOCABULARY))])
    random = np.random.default_rng(0)
    with write_shards(folder, tensors) as writer:
        for info in tensors:
            values = 0.02 * random.standard_normal(info.size, np.float32)
            writer.write(info.name, 0, cast(values, BFLOAT16))
    return tensors


def _save_pair(base: Path, tuned: Path) -> int:
    """A Llama, and a full fine-tune whose changes have power-law spectra. Returns its size."""
    shapes = llama_shapes(layers=8, hidden=HIDDEN, inner=HIDDEN * 11 // 4, rows=VOCABULARY)
    tensors = _save_base(base, shapes, llama_config(shapes))
    shutil.copytree(base, tuned)
    stored, random = open_checkpoint(base), np.random.default_rng(1)
    with write_shards(tuned, tensors) as writer:
        for info in tensors:
            change = 0.1 * random.standard_normal(info.shape, np.float32)
            if info.name.endswith("_proj.weight"):
                decay = DECAYS[int(info.name.split(".")[2]) % len(DECAYS)]
                weights = np.arange(1, 257, dtype=np.float32) ** -decay
                left, right = (random.standard_normal((n, 256), np.float32) for n in info.shape)
                change += left * (weights / np.linalg.norm(weights)) @ right.T
            values = cast(read_tensor(stored, info.name), FLOAT32) + 0.002 * change
            writer.write(info.name, 0, cast(values, BFLOAT16))
    return sum(info.nbytes for info in tensors)


def _excess_error(base: Path, tuned: Path, adapter: Path) -> float:
    """The most by which a matrix's error exceeds the least possible, over a layer of each decay."""
    models = open_checkpoint(tuned), open_checkpoint(base)
    factors, ratios = load_file(adapter / "adapter_model.safetensors"), []
    for name in models[0].tensors:
        if name.endswith("_proj.weight") and int(name.split(".")[2]) < len(DECAYS):
            change = np.subtract(*(cast(read_tensor(model, name), FLOAT32) for model in models))
            module = f"base_model.model.{name.removesuffix('.weight')}"
            rest = change - factors[f"{module}.lora_B.weight"] @ factors[f"{module}.lora_A.weight"]
            wide = (change if len(change) == min(change.shape) else change.T).astype(np.float64)
            least = np.linalg.eigvalsh(wide @ wide.T)[:-RANK].sum()
            ratios.append(np.sqrt(np.square(rest, dtype=np.float64).sum() / least))
    return float(max(ratios)) - 1


def _save_mixture(base: Path, adapter: Path) -> int:
    """A Qwen3-MoE with its experts apart, and a LoRA on them and on attention. Returns its size."""
    dense = llama_shapes(layers=EXPERT_LAYERS, hidden=HIDDEN, inner=EXPERT_WIDTH, rows=VOCABULARY)
    config = llama_config(dense) | {"architectures": ["Qwen3MoeForCausalLM"]}
    config |= {"model_type": "qwen3_moe", "num_experts": EXPERTS, "num_experts_per_tok": 2}
    config |= {"moe_intermediate_size": EXPERT_WIDTH, "head_dim": 128}
    config |= {"num_attention_heads": HIDDEN // 128, "num_key_value_heads": HIDDEN // 128}
    shapes, sizes = {}, {}  # of the base's tensors; and each LoRA's outputs, inputs and matrices
    for name, shape in dense.items():
        if ".mlp." in name:
            shapes |= {name.replace(".mlp.", f".mlp.experts.{n}."): shape for n in range(EXPERTS)}
        elif name.endswith("_proj.weight"):
            shapes[name], sizes[name.removesuffix(".weight")] = (
                (HIDDEN, HIDDEN),
                (HIDDEN, HIDDEN, 1),
            )
        else:
            shapes[name] = shape
    for layer in (f"model.layers.{n}" for n in range(EXPERT_LAYERS)):
        shapes[f"{layer}.mlp.gate.weight"] = EXPERTS, HIDDEN
        shapes |= {f"{layer}.self_attn.{side}_norm.weight": (128,) for side in "qk"}
        sizes[f"{layer}.mlp.experts.base_layer"] = 2 * EXPERT_WIDTH, HIDDEN, EXPERTS
        sizes[f"{layer}.mlp.experts"] = HIDDEN, EXPERT_WIDTH, EXPERTS
    tensors = _save_base(base, dict(sorted(shapes.items())), config)

    random, factors = np.random.default_rng(1), {}
    for module, (outputs, inputs, matrices) in sizes.items():
        rank = EXPERT_RANK * matrices
        for part, shape in ("A", (rank, inputs)), ("B", (outputs, rank)):
            values = 0.02 * random.standard_normal(shape, np.float32)
            factors[f"base_model.model.{module}.lora_{part}.weight"] = values
    adapter.mkdir()
    save_file(factors, adapter / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": EXPERT_RANK, "lora_alpha": 2 * EXPERT_RANK}
    settings |= {"target_modules": [f"{side}_proj" for side in "qkvo"]}
    settings |= {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
    write_json(adapter / "adapter_config.json", {**settings, "base_model_name_or_path": str(base)})
    return sum(info.nbytes for info in tensors)
