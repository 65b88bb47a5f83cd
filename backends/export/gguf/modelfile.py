"""An Ollama Modelfile, with the model's Jinja chat template restated as a Go template."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.backends.export.gguf.chat import SAMPLERS, Chat
from gpudeck.backends.export.gguf.rendering import SLOT, Render, renderer

_HEADING = "# Written by gpudeck. Load it with: ollama create NAME -f THIS_FILE\n"


def modelfile(files: Sequence[str], chat: Chat, metadata: Mapping[str, Any]) -> str:
    """Return the text of a Modelfile for a GGUF file with this metadata, and any projector."""
    lines = [_from(file) for file in files]
    template, tokens = chat.templates.get("default"), dict(chat.tokens)
    texts = metadata.get("tokenizer.ggml.tokens", [])
    by_default = metadata.get("tokenizer.ggml.model") == "llama"  # which means SentencePiece
    if metadata.get("tokenizer.ggml.add_bos_token", by_default):
        first = metadata.get("tokenizer.ggml.bos_token_id", len(texts))
        tokens["added_bos"] = texts[first] if first < len(texts) else tokens["bos_token"]
    if template and (translated := go_template(template, tokens)):
        lines.append(f'TEMPLATE """{translated}"""')
    elif template:
        lines.append("# The chat template has no simple Go form, so Ollama picks its nearest own.")
    stops = [text or "".join(texts[index : index + 1]) for index, text in chat.stops.items()]
    for stop in dict.fromkeys([*stops, *chat.stop_strings]):
        if stop and '"' not in stop:  # a Modelfile has no way to escape one
            lines.append(f'PARAMETER stop "{stop}"')
    lines += [f"PARAMETER {SAMPLERS[key].in_ollama} {v}" for key, v in chat.sampling.items()]
    return _HEADING + "\n".join(lines) + "\n"


def modelfile_beside(file: Path) -> Path:
    """Return the path for a file's Modelfile: `Modelfile`, unless that is someone else's."""
    usual, ours = file.with_name("Modelfile"), f"{_HEADING}{_from(file.name)}\n".encode()
    if not usual.exists() or (usual.is_file() and usual.read_bytes().startswith(ours)):
        return usual
    return file.with_name(f"{file.name}.Modelfile")


def go_template(template: str, tokens: Mapping[str, str]) -> str | None:
    """Translate a Jinja chat template to Go, by rendering sample chats.

    Return None if that does not reproduce other chats. Tools and reasoning are not translated.
    """
    with suppress(ValueError):
        return _translate(renderer(template, tokens))
    return None


def _translate(render: Render) -> str | None:
    opening, to_reply, to_user, closing = render(["user", "assistant", "user"]).split(SLOT)
    longer = render(["user", "assistant"] * 2 + ["user"]).split(SLOT)
    if longer != [opening, *[to_reply, to_user] * 2, closing]:
        return None
    if render(["user"]).split(SLOT) != [opening, closing]:
        return None
    start = _literal(opening)
    with suppress(ValueError):  # many templates refuse a system message, or drop it
        before, after, *rest = render(["system", "user", "assistant", "user"]).split(SLOT)
        if rest == [to_reply, to_user, closing]:
            system = f"{_literal(before)}{{{{ .System }}}}{_literal(after)}"
            start = f"{{{{ if .System }}}}{system}{{{{ else }}}}{start}{{{{ end }}}}"
    # Qwen3, for one, opens the reply that is due differently from the earlier ones.
    shared = to_reply if closing.startswith(to_reply) else ""
    earlier, due = (_literal(text.removeprefix(shared)) for text in (to_reply, closing))
    last = "eq (len (slice $.Messages $i)) 1"
    ending = (
        f"{{{{ if {last} }}}}{due}{{{{ else }}}}{earlier}{{{{ end }}}}" if earlier or due else ""
    )
    return (
        f"{start}{{{{ range $i, $_ := .Messages }}}}"
        f'{{{{ if eq .Role "user" }}}}{{{{ .Content }}}}{_literal(shared)}{ending}'
        f'{{{{ else if eq .Role "assistant" }}}}{{{{ .Content }}}}'
        f"{{{{ if not ({last}) }}}}{_literal(to_user)}{{{{ end }}}}"
        "{{ end }}{{ end }}"
    )


def _literal(text: str) -> str:
    """Return text for a Go template, escaped if it would end the quotes or open an action."""
    if not re.search(r'"|\{\{|\{$|\r', text):
        return text
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    escaped = re.sub(r"\\.", lambda match: r"\x22" if match[0] == '\\"' else match[0], quoted)
    return f'{{{{ "{escaped}" }}}}'


def _from(file: str) -> str:
    return f"FROM ./{file}"
