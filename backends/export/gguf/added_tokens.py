"""A tokenizer's added tokens, and whether llama.cpp can match them in text as transformers does.

An added token may swallow the spaces beside it (`lstrip`, `rstrip`), or match only as a whole word
(`single_word`). GGUF stores none of that. llama.cpp has Phi-3's rule built in, and applies it to
any file with that model in its name.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.backends.export.gguf.chat import Chat
from gpudeck.backends.export.gguf.rendering import renderer
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.stop_tokens import special_token
from gpudeck.backends.weights.tokenizer_file import added_tokens
from gpudeck.common.errors import UserError

_FLAGS = ("lstrip", "rstrip", "single_word")
_PHI3_KEEPS_SPACES = {"<unk>", "<s>", "<|endoftext|>"}
_NAMES_WITH_RULES = re.compile(r"(phi)-?(3)|(modern)-(bert)", re.IGNORECASE)


class AddedTokens:
    """The added tokens of the tokenizer in a folder, each as tokenizer.json describes one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        listed = read_optional_json(folder / "tokenizer_config.json").get("added_tokens_decoder")
        try:
            self.by_id: dict[int, dict[str, Any]] = {
                token["id"]: token for token in added_tokens(folder / "tokenizer.json")
            }
            for index, token in (listed or {}).items():
                self.by_id[int(index)] = {**self.by_id.get(int(index), {}), **token}
            self._flags = {
                str(token["content"]): [flag for flag in _FLAGS if token.get(flag)]
                for token in self.by_id.values()
            }
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(f"The tokenizer in {folder} is malformed. Save it again.") from None
        self._as_phi3 = {*_PHI3_KEEPS_SPACES, "</s>"} <= self._flags.keys() and all(
            flags == ([] if text in _PHI3_KEEPS_SPACES else ["rstrip"])
            for text, flags in self._flags.items()
        )
        mask = special_token(folder, "mask")  # which is for training, and is in no real text
        self._unmatched = {
            text: flags
            for text, flags in self._flags.items()
            if flags and text != mask and not self._as_phi3
        }

    def model_name(self, title: str) -> str:
        """Return a name for the model under which llama.cpp applies the right rule, or none."""
        if self._as_phi3:
            return title if re.search("phi-?3", title.lower()) else f"{title} (Phi-3)"
        return _NAMES_WITH_RULES.sub(lambda found: " ".join(filter(None, found.groups())), title)

    def difference(self) -> str | None:
        """Return a sentence on the tokens that llama.cpp will match in another way, if any."""
        if not self._unmatched:
            return None
        (text, flags), *others = self._unmatched.items()
        more = f", nor for {len(others)} more" if others else ""
        return (
            f"GGUF cannot store {' and '.join(flags)} for the token {text}{more}, "
            "so llama.cpp splits the text beside it differently."
        )

    def check_template(self, chat: Chat) -> None:
        """Refuse the model if llama.cpp would split every one of its chats differently."""
        sample = ""
        if self._unmatched and "default" in chat.templates:
            with suppress(ValueError):
                render = renderer(chat.templates["default"], chat.tokens)
                sample = render(["user", "assistant", "user"])
        for text, flags in self._unmatched.items():
            spaced = {"lstrip": rf"\s{re.escape(text)}", "rstrip": rf"{re.escape(text)}\s"}
            for flag in spaced:
                if flag in flags and re.search(spaced[flag], sample):
                    raise UserError(
                        f"The token {text} has {flag}, which drops the whitespace that the chat "
                        "template puts beside it. Neither gpudeck nor llama.cpp's converter can "
                        "store that, so every prompt would differ. Take that whitespace out of "
                        f"the template in {self._folder}."
                    )
