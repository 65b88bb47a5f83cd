"""What a runtime needs to hold a chat with a model: its templates, stops and sampling defaults."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.companion_files import chat_template
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.stop_tokens import as_list, special_token
from gpudeck.backends.weights.vocabulary import token_batches
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

# GGUF has no list of stops. llama.cpp ends a reply at the token that has any of these roles.
_STOP_KEYS = [
    f"tokenizer.ggml.{role}_token_id"
    for role in ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
]


class Sampler(NamedTuple):
    """One sampling default's type, and its names outside transformers."""

    kind: type
    in_gguf: str
    in_ollama: str


SAMPLERS = {
    "temperature": Sampler(float, "temp", "temperature"),
    "top_k": Sampler(int, "top_k", "top_k"),
    "top_p": Sampler(float, "top_p", "top_p"),
    "min_p": Sampler(float, "min_p", "min_p"),
    "repetition_penalty": Sampler(float, "penalty_repeat", "repeat_penalty"),
}


class Chat(NamedTuple):
    """A model's ways in a chat."""

    templates: dict[str, str]  # by name; the usual one is "default"
    tokens: dict[str, str]  # bos_token and eos_token, which templates use
    stops: dict[int, str]  # the tokens that end a reply, the tokenizer's first; "" if unread
    stop_strings: list[str]
    sampling: dict[str, float]  # by the keys of `SAMPLERS`

    def metadata(self, present: Mapping[str, Any]) -> dict[str, Any]:
        """Return what must be set in a file that has this metadata already."""
        values: dict[str, Any] = {}
        for name, template in self.templates.items():
            key = "tokenizer.chat_template" + ("" if name == "default" else f".{name}")
            if key not in present:  # the converter mends the templates of some families
                values[key] = template
        named = {*self.templates, *present.get("tokenizer.chat_templates", ())} - {"default"}
        if named:
            values["tokenizer.chat_templates"] = sorted(named)
        values |= {f"general.sampling.{SAMPLERS[k].in_gguf}": v for k, v in self.sampling.items()}

        taken = [present[key] for key in _STOP_KEYS if key in present]
        free = [key for key in _STOP_KEYS if key not in present]
        missing = [token for token in self.stops if token not in taken]
        if len(missing) > len(free):
            raise _too_many_stops(len(self.stops), len(self.stops) - len(missing) + len(free))
        return values | dict(zip(free, missing, strict=False))


def read_chat(model: Model) -> Chat:
    """Read a model's ways in a chat from the files that any other export of it would have."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        model.write_companions(folder, None)
        generation = read_optional_json(folder / "generation_config.json")
        templates = _templates(folder)
        tokens = {f"{role}_token": special_token(folder, role) or "" for role in ("bos", "eos")}
    configs = generation, model.config, model.config.get("text_config") or {}
    listed = [token for config in configs for token in as_list(config.get("eos_token_id"))]
    stops = _stops(model.tokenizer, tokens["eos_token"], listed) if model.tokenizer else {}
    if len(stops) > len(_STOP_KEYS):
        raise _too_many_stops(len(stops), len(_STOP_KEYS))
    strings = generation.get("stop_strings")
    strings = [s for s in (strings if isinstance(strings, list) else [strings]) if type(s) is str]
    return Chat(templates, tokens, stops, strings, _sampling(generation))


def _templates(folder: Path) -> dict[str, str]:
    listed = read_optional_json(folder / "tokenizer_config.json").get("chat_template")
    entries = [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else []
    found = {str(entry.get("name")): entry.get("template") for entry in entries}
    for path in sorted(folder.glob("additional_chat_templates/*.jinja")):
        found[path.stem] = read_text(path)
    found["default"] = chat_template(folder)
    return {
        re.sub(r"[^A-Za-z0-9]", "_", name): template
        for name, template in found.items()
        if template and isinstance(template, str)
    }


def _stops(tokenizer: Path, eos: str, listed: list[int]) -> dict[int, str]:
    own: list[int] = []
    readable = False
    texts: dict[int, str] = {}
    for batch in token_batches(tokenizer):
        own, readable = [batch[eos]] if eos in batch else own, True
        texts |= {index: text for text, index in batch.items() if index in listed or text == eos}
    if not readable:  # as for a tiktoken file, which only the converter reads
        return dict.fromkeys((index for index in listed if index >= 0), "")
    return {index: texts[index] for index in (*own, *listed) if index in texts}


def _sampling(generation: Mapping[str, Any]) -> dict[str, float]:
    values = {
        key: sampler.kind(generation[key])
        for key, sampler in SAMPLERS.items()
        if type(generation.get(key)) in (int, float) and abs(generation[key]) < 1 << 31
    }
    if generation.get("do_sample") is False:
        values["temperature"] = 0.0  # which is how both runtimes are told to be greedy
    return values


def _too_many_stops(count: int, room: int) -> UserError:
    return UserError(
        f"The model has {count} stop tokens, and its GGUF file has room for {room}. "
        "Shorten eos_token_id in its generation_config.json and config.json."
    )
