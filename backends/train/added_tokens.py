"""Lets a new adapter learn the tokens that a chat template adds to a model with a tied head."""

from __future__ import annotations

from typing import Any


def add_tied_tokens(model: Any, tokenizer: Any, args: Any, adapter: Any) -> Any:
    """Add the tokens of `chat_template_path` to such a model, and return the adapter's config.

    TRL would train the new rows and also a copy of the head, which PEFT cannot do for a tied one.
    Here the one shared table is trained whole, and TRL finds nothing left to add.
    """
    path, head = getattr(args, "chat_template_path", None), model.get_output_embeddings()
    if not adapter or not path or path.endswith((".jinja", ".j2")):
        return adapter
    if head is not None and head.weight is model.get_input_embeddings().weight:
        from trl import clone_chat_template

        _, _, added = clone_chat_template(model, tokenizer, path)
        if added:
            embedding = model.get_input_embeddings()
            name = next(name for name, module in model.named_modules() if module is embedding)
            adapter.modules_to_save = sorted(
                {*(adapter.modules_to_save or ()), name.split(".")[-1]}
            )
            adapter.ensure_weight_tying = True
    return adapter
