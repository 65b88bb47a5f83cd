"""Renders sample chats with a Jinja chat template, as transformers would."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

Render = Callable[[Sequence[str]], str]  # a chat with these roles, to which a reply is due

SLOT = "\ue000"  # stands for a message's text


def renderer(template: str, tokens: Mapping[str, str]) -> Render:
    """Compile a template. It, and what it returns, raise ValueError where the template fails.

    `tokens` has bos_token and eos_token, and as `added_bos` one that the runtime adds by itself.
    """
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> None:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers' own tag marks the text that is trained on, and adds none.
    template = re.sub(r"(\{%-?\s*)generation\b", r"\1if true", template)
    template = re.sub(r"(\{%-?\s*)endgeneration\b", r"\1endif", template)
    try:
        compiled = environment.from_string(template)
    except TemplateError as error:
        raise ValueError(error) from None

    def render(roles: Sequence[str]) -> str:
        messages = [{"role": role, "content": SLOT} for role in roles]
        try:
            text = compiled.render(
                messages=messages, add_generation_prompt=True, raise_exception=refuse, **tokens
            )
        except (TemplateError, TypeError) as error:
            raise ValueError(error) from None
        return text.removeprefix(tokens.get("added_bos", ""))

    return render
