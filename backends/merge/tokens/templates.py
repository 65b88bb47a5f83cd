"""The `chat_template` of a merge config: `auto`, the name of a common format, or Jinja."""

from __future__ import annotations

from gpudeck.common.options import text


def _turns(turn: str, prompt: str, start: str = "") -> str:
    return (
        f"{start}{{% for message in messages %}}{{{{ {turn} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {prompt} }}}}{{% endif %}}"
    )


def _by_role(**forms: str) -> str:
    cases = ", ".join(f"'{role}': {form}" for role, form in forms.items())
    return f"{{{cases}}}[message.role]"


NAMED = {
    "chatml": _turns(
        r"'<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n'",
        r"'<|im_start|>assistant\n'",
    ),
    "llama3": _turns(
        r"'<|start_header_id|>' + message.role + '<|end_header_id|>\n\n'"
        r" + message.content | trim + '<|eot_id|>'",
        r"'<|start_header_id|>assistant<|end_header_id|>\n\n'",
        start="{{ bos_token }}",
    ),
    "alpaca": _turns(
        _by_role(
            system=r"message.content + '\n\n'",
            user=r"'### Instruction:\n' + message.content + '\n\n'",
            assistant=r"'### Response:\n' + message.content + eos_token + '\n\n'",
        ),
        r"'### Response:\n'",
    ),
    "mistral": _turns(
        _by_role(
            system=r"' [INST] ' + message.content + '\n\n'",
            user="('' if loop.index0 == 1 and messages[0].role == 'system' else ' [INST] ')"
            " + message.content + ' [/INST]'",
            assistant="' ' + message.content + eos_token",
        ),
        "''",
        start="{{ bos_token }}",
    ),
    "exaone": _turns(
        r"('[|system|][|endofturn|]\n' if loop.first and message.role != 'system' else '')"
        r" + '[|' + message.role + '|]' + message.content"
        r" + ('\n' if message.role == 'user' else '[|endofturn|]\n')",
        "'[|assistant|]'",
    ),
}


def parse_template(value: object) -> str:
    """Return `auto` or a Jinja template, looking up a named one. Raise ValueError otherwise."""
    template = NAMED.get(given := text(value), given)
    if template != "auto" and "{" not in template:
        raise ValueError(f"'{given}' is not auto, {', '.join(NAMED)} or a Jinja template")
    return template
