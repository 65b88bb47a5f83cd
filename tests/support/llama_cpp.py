"""The real converter and llama.cpp, tokenizers that the converter takes, and a GGUF's answers."""

import io
import json
import shutil
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest

from gpudeck.backends.export.programs import CONVERTER_SCRIPT, converter_folder
from gpudeck.backends.export.verify.agreement import compare
from gpudeck.backends.export.verify.in_llama_cpp import serving, serving_embeddings
from tests.support.exports import CHATML, PATH_WITH_TOOLS, ROWS, TOOLS, edit_json, new_tokenizer
from tests.support.random_models import random_model

CONVERTER = TOOLS / "converter" / CONVERTER_SCRIPT
SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
SIZES |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
# llama.cpp needs a layer of full attention, which is the sixth, and scales by the head's size.
GEMMA3 = {**SIZES, "num_hidden_layers": 6, "head_dim": 16, "query_pre_attn_scalar": 16}

# The converter knows these by the ids that they give for a sample, so they cannot be made small.
_PUBLISHED = {
    "gpt2": ("openai-community/gpt2", 50257, ("tokenizer.json", "tokenizer_config.json")),
    "bert": ("google-bert/bert-base-uncased", 30522, ("tokenizer.json", "tokenizer_config.json")),
    "t5": ("google-t5/t5-small", 32128, ("tokenizer.json", "spiece.model")),
}
_TOKENIZERS = dict.fromkeys(("qwen3_moe", "gpt_oss", "deepseek_v3", "gpt2", "gpt_neox"), "gpt2")
_TOKENIZERS |= {"bert": "bert", "t5": "t5", "gemma4": "gemma4", "gemma4_text": "gemma4"}


@pytest.fixture
def converter(monkeypatch, tmp_path_factory):
    """Puts llama.cpp on the path, and its converter where the installer would have."""
    if not CONVERTER.exists() or not shutil.which("llama-server", path=PATH_WITH_TOOLS):
        pytest.skip("llama.cpp or its converter is absent; run scripts/tools/llama.cpp")
    monkeypatch.setenv("PATH", PATH_WITH_TOOLS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    converter_folder().parent.mkdir()
    converter_folder().symlink_to(CONVERTER.parent)
    return CONVERTER


def save_convertible_tokenizer(folder, model_type):
    """Save a tokenizer that the converter takes for this family, and return its `vocab_size`."""
    folder, kind = Path(folder), _TOKENIZERS.get(model_type, "pieces")
    folder.mkdir(parents=True, exist_ok=True)
    if kind in _PUBLISHED:
        from huggingface_hub import hf_hub_download

        repository, rows, names = _PUBLISHED[kind]
        try:
            for name in names:
                shutil.copyfile(hf_hub_download(repository, name), folder / name)
        except OSError:
            pytest.skip(f"{repository} cannot be downloaded")
        if kind == "gpt2":  # or transformers would split text as the model's own family does
            roles = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
            edit_json(
                folder / "tokenizer_config.json", tokenizer_class="TokenizersBackend", **roles
            )
        return rows
    tokenizer = _gemma4() if kind == "gemma4" else _from_pieces(folder, model_type)
    tokenizer.add_tokens([f"<extra{n}>" for n in range(ROWS - len(tokenizer))], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return ROWS


def logit_error(file, ids, logits):
    """How far llama.cpp's logits at each of `ids` are from these, as `--verify` measures it."""
    with serving(Path(file)) as server:
        predicted = server.predict([list(map(int, ids))])
    return compare(np.asarray(logits).reshape(len(predicted), -1), predicted)["logit_error"]


def embedding(file, ids):
    """llama.cpp's embedding of `ids`, pooled as the file says and of length 1."""
    with serving_embeddings(Path(file)) as server:
        return server.embed(list(map(int, ids)))[0]


def last_states(file, ids):
    """llama.cpp's counterpart of `last_hidden_state`: a row for each of `ids`."""
    with serving_embeddings(Path(file), POOLING="none") as server:
        return server.embed(list(map(int, ids)))


def save_convertible(folder, kind, *, text=None, **settings):
    """Save a random model of this class with a tokenizer that the converter takes, and return it.

    `text` is the `text_config` of a model that also reads images.
    """
    import transformers

    family = getattr(transformers, kind).config_class.model_type
    rows = {"vocab_size": save_convertible_tokenizer(folder, family)}
    model = random_model(kind, settings | ({"text_config": text | rows} if text else rows))
    model.save_pretrained(folder)
    if text:
        colours = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        (Path(folder) / "preprocessor_config.json").write_text(json.dumps(colours))
    return model.eval()


def save_gemma_with_eyes(folder):
    """Save a random Gemma 3 that reads images, and return it."""
    eyes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    eyes |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14, "vision_use_head": False}
    more = {"vision_config": eyes, "mm_tokens_per_image": 4, "image_token_index": ROWS - 1}
    return save_convertible(folder, "Gemma3ForConditionalGeneration", text=GEMMA3, **more)


def read_gguf(path):
    """The metadata and the tensors of a file, as the gguf package reads them."""
    reader = gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items()}
    return fields, {tensor.name: tensor for tensor in reader.tensors}


def save_modules(folder, pooling, *more, prompts=None):
    """Add what sentence-transformers saves. Each of `more` is a module's name or a Dense matrix."""
    from safetensors.numpy import save_file

    def write(name, value):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(value))

    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, step in enumerate(["Pooling", *more], 1):
        kind = step if isinstance(step, str) else "Dense"
        path = f"{number}_{kind}"
        modules.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
        (folder / path).mkdir(exist_ok=True)
        if kind == "Dense":
            sizes = dict(zip(("out_features", "in_features"), step.shape, strict=True))
            linear = {"bias": False, "activation_function": "torch.nn.modules.linear.Identity"}
            write(f"{path}/config.json", sizes | linear)
            save_file({"linear.weight": step}, folder / path / "model.safetensors")
    write("modules.json", modules)
    write("1_Pooling/config.json", {f"pooling_mode_{pooling}": True})
    write("config_sentence_transformers.json", {"prompts": prompts or {}})


def _gemma4():
    from tokenizers import decoders

    tokenizer = new_tokenizer("sentencepiece")
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([decoders.ByteFallback()])
    return tokenizer


def _from_pieces(folder, model_type):
    from transformers import LlamaTokenizer

    (folder / "tokenizer.model").write_bytes(_pieces())
    for stale in "tokenizer.json", "tokenizer_config.json":
        (folder / stale).unlink(missing_ok=True)
    spaced = not model_type.startswith("gemma")  # whether a text starts with a space
    tokenizer = LlamaTokenizer.from_pretrained(
        folder, add_bos_token=True, add_prefix_space=spaced, chat_template=CHATML
    )
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    return tokenizer


@cache
def _pieces():
    from pydoc_data.topics import topics

    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(topics["assignment"].splitlines()),
        model_writer=model,
        model_type="bpe",
        vocab_size=ROWS - 12,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()
