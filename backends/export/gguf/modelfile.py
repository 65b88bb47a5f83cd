"""An Ollama Modelfile, with the model's Jinja chat template restated as a Go template."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Render = Callable[[Sequence[str]], str]  # a chat with these roles, to which a reply is due

_HEADING = "# Written by gpudeck. Load it with: ollama create NAME -f THIS_FILE\n"
_SAMPLING = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "repeat_penalty",
}
_SLOT = "\ue000"  # stands for a message's text


def modelfile(
    file: str,
    template: str | None,
    tokens: Mapping[str, str],
    stops: Sequence[str],
    generation: Mapping[str, Any],
) -> str:
    """Return the text of a Modelfile for this GGUF file.

    `tokens` has bos_token and eos_token, and as `added_bos` one that Ollama adds by itself.
    """
    lines = [_from(file)]
    if template and (translated := go_template(template, tokens)):
        lines.append(f'TEMPLATE """{translated}"""')
    elif template:
        lines.append("# The chat template has no simple Go form, so Ollama picks its nearest own.")
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if not re.search(r'["\n]', stop)]
    for key, name in _SAMPLING.items():
        if isinstance(value := generation.get(key), int | float):
            lines.append(f"PARAMETER {name} {value}")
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
    from jinja2 import TemplateError

    with suppress(TemplateError, ValueError, TypeError):
        return _translate(_renderer(template, tokens))
    return None


def _translate(render: Render) -> str | None:
    opening, to_reply, to_user, closing = render(["user", "assistant", "user"]).split(_SLOT)
    longer = render(["user", "assistant"] * 2 + ["user"]).split(_SLOT)
    if longer != [opening, *[to_reply, to_user] * 2, closing]:
        return None
    if render(["user"]).split(_SLOT) != [opening, closing]:
        return None
    start = _literal(opening)
    with suppress(ValueError):  # many templates refuse a system message, or drop it
        before, after, *rest = render(["system", "user", "assistant", "user"]).split(_SLOT)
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


def _renderer(template: str, tokens: Mapping[str, str]) -> Render:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> None:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers' own tag marks the text that is trained on, and adds none.
    template = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", template)
    compiled = environment.from_string(re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", template))

    def render(roles: Sequence[str]) -> str:
        messages = [{"role": role, "content": _SLOT} for role in roles]
        text = compiled.render(
            messages=messages, add_generation_prompt=True, raise_exception=refuse, **tokens
        )
        return text.removeprefix(tokens.get("added_bos", ""))

    return render


def _literal(text: str) -> str:
    """Return text for a Go template, escaped if it would end the quotes or open an action."""
    if not re.search(r'"|\{\{|\{$|\r', text):
        return text
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    escaped = re.sub(r"\\.", lambda match: r"\x22" if match[0] == '\\"' else match[0], quoted)
    return f'{{{{ "{escaped}" }}}}'


def _from(file: str) -> str:
    return f"FROM ./{file}"
