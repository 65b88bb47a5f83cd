"""Tiny real models of each family, their tokenizers and adapters, and their runtimes."""

import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest

from gpudeck.backends.export.options import Options
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.options import build
from tests.support.random_models import save_random_adapter
from tests.support.tiny import run_backend

TOOLS = Path(__file__).parents[2] / ".tools"
QUANT_PYTHON = TOOLS / "quant" / "bin" / "python"
PATH_WITH_TOOLS = f"{TOOLS}/llama.cpp/bin:{TOOLS}/ollama/bin:{os.environ['PATH']}"

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ROWS = 512  # of each embedding: a few more than each tokenizer has
_CORPUS = (
    "The river rises in the hills and flows to the sea. I'll say WE'VE paid 1234567 in 2024, "
    "and 30 or 42 in 1234.\n\n\n  def mean(values):\r\n        return sum(values)  +  12 ... "
    "Question: what is the answer? naïve façade Привет 你好"
)
_PATTERNS = {
    "qwen2": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "llama3": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "unknown": r"\w+|\W",
}


def export(model, output, **values):
    return run_backend("export", model=model, output=output, **values)


def check(cwd, **values):
    """Check options as a submit does, and return its warnings."""
    said = []
    options = build(Options, json.loads(json.dumps(values, default=str)))
    options.check(CheckContext(str(cwd), "/nowhere/python", warn=said.append))
    return said


@pytest.fixture
def llama_cpp(monkeypatch):
    """Puts llama.cpp's programs on the path."""
    if not shutil.which("llama-server", path=PATH_WITH_TOOLS):
        pytest.skip("llama.cpp is absent; run scripts/tools/llama.cpp")
    monkeypatch.setenv("PATH", PATH_WITH_TOOLS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def save_family(folder, family="llama", *, tokenizer="gpt2", head="CausalLM", seed=0, **settings):
    """A two-layer model with every weight random, and large enough that a misplaced one shows."""
    import torch
    import transformers

    sizes = {"vocab_size": ROWS, "hidden_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "max_position_embeddings": 512}
    sizes |= {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0}
    if family != "gpt2":
        sizes["intermediate_size"] = 96
    if family not in ("gpt2", "gpt_neox", "bert"):
        sizes["num_key_value_heads"] = 2
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(weight.ndim == 1 and name.endswith("weight"), 0.12)
    model.save_pretrained(folder)
    new_tokenizer(tokenizer).save_pretrained(folder)
    return Path(folder)


def new_tokenizer(style="gpt2"):
    """Splits text as that family's does: gpt2, smollm, qwen2, llama3, tekken or sentencepiece."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained(style)),
        bos_token="<s>",
        eos_token="<|im_end|>",
        chat_template=CHATML,
    )


@cache
def _trained(style):
    from tokenizers import Regex, Tokenizer, decoders, models, processors, trainers
    from tokenizers import pre_tokenizers as steps

    pieces = style == "sentencepiece"
    tokenizer = Tokenizer(models.BPE(ignore_merges=style in ("llama3", "tekken")))
    # Trained without a splitter, merges cross every boundary, so that a wrong splitter shows.
    unsplit = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = steps.Metaspace(prepend_scheme="first") if pieces else unsplit
    trainer = trainers.BpeTrainer(
        vocab_size=ROWS - 12 - (256 if pieces else 0),
        special_tokens=["<s>", "<|im_start|>", "<|im_end|>", "<unk>"],
        initial_alphabet=[] if pieces else steps.ByteLevel.alphabet(),
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator([_CORPUS], trainer)
    tokenizer.decoder = decoders.Metaspace() if pieces else decoders.ByteLevel()
    words = steps.ByteLevel(add_prefix_space=False)
    if style in _PATTERNS:
        split = steps.Split(Regex(_PATTERNS[style]), "isolated")
        tokenizer.pre_tokenizer = steps.Sequence([split, unsplit])
    elif style == "smollm":
        tokenizer.pre_tokenizer = steps.Sequence([steps.Digits(individual_digits=True), words])
    elif not pieces:
        tokenizer.pre_tokenizer = words
    if style in ("llama3", "tekken", "sentencepiece"):
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    document = json.loads(tokenizer.to_str())
    if pieces:
        vocabulary = document["model"]["vocab"]
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
        document["model"] |= {"byte_fallback": True, "unk_token": "<unk>"}
        document["pre_tokenizer"]["split"] = False
    return json.dumps(document)


def save_adapter(base, folder, *, rows=None, head="CausalLM", load=None, **settings):
    """Adapt a model as if by training, save the adapter, and return the live PEFT model."""
    import torch
    import transformers

    torch.manual_seed(1)
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(base, **load or {})
    if rows:
        model.resize_token_embeddings(rows)
    return save_random_adapter(model, folder, {"r": 4, "lora_alpha": 6, **settings}, noise=0.05)


def logits(model):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.arange(3, 43).reshape(2, 20)).logits


def edit_json(path, **changes):
    Path(path).write_text(json.dumps({**json.loads(Path(path).read_text()), **changes}))
