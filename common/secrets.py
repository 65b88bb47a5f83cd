"""Finds tokens and passwords, and keeps them out of everything that is shown or published."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")
MASK = "***"

_SHORTEST = 8  # masking a shorter value everywhere would garble ordinary text

_VARIABLE = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|APIKEY|AUTHORIZATION|(^|_)(KEY|PASS|PAT)(_|$)"
)
# Narrower: among a model's arguments, `eos_token`, `max_tokens` and `text_key` are harmless.
_ARGUMENT = re.compile(
    r"(^|_)(secret|password|passwd|credentials?|api_?key|access_key|authorization)(_|$)"
    r"|^token$|(hub|hf|auth|access|api|session)_token$|wandb_key$"
)
_TOKEN = re.compile(r"\b(?:hf_|ghp_|github_pat_|sk-)([A-Za-z0-9_-]{20,})")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# A notification's URL is all that it takes to send, or to listen. These are the common services;
# the URLs in the user's settings are masked whatever their service.
_SERVICE_URL = re.compile(
    r"(?:\b(?:ntfys?|slack|discord|tgram|mailtos?|pover|pbul|gotifys?|msteams|workflows|gchat"
    r"|matrixs?|mmosts?|rockets?|zulip|signals?|barks?|feishu|lark|dingtalk|wecombot|apprises?)://"
    r"|://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/)"
    r"""[^\s"',;\])}]+"""
)
_URL = re.compile(r"(\w+://)(?:[^/\s@]*@)?([^\s?]*)(?:\?\S*)?")
# What comes before the value in `--name value`, `name=value`, `"name": "value"` and `Bearer value`.
_LEAD = re.compile(r"""(?<![\w.-])(--[\w.-]+ |[\w.-]+=|\w+": |Bearer )["']*""")
_VALUE = re.compile(r"""(?![$`/]|--|~/)[^\s"';&|]+""")  # but no variable, path or next flag
_ASSIGNED = re.compile(  # `name = "value"`, `name: str = "value"`, `"name": value` and the like
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80})["'\]]{0,2}(?:: *\w+ *=| *[:=,]) *"""
    r"""(?:["'](?P<quoted>[^\s"']{8,})["']|(?P<bare>[^\s"',;]{8,})(?= *(?:#|$)))""",
    re.MULTILINE,
)
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)[^-]*(?:\n-(?!-)[^-]*)*")


class Secrets:
    """A set of secret values to mask.

    They are found in environments and in `texts` that a user typed, or are `known` from before.
    """

    def __init__(
        self, *environments: Mapping[str, str], texts: Iterable[str] = (), known: Iterable[str] = ()
    ) -> None:
        values = {*known, *_secrets_in_text(" ".join(texts))}
        for environment in environments:
            values.update(_secrets_in_variables(tuple(environment.items())))
        self.values = sorted((v for v in values if len(v) >= _SHORTEST), key=len, reverse=True)

    def mask(self, value: T) -> T:
        """Return the same value, however nested, without the secrets."""
        return cast(T, self._mask(value)) if self.values else value

    def _mask(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret in self.values:
                value = value.replace(secret, MASK)
            return self._mask_cut_ending(value) if value.endswith("...") else value
        if isinstance(value, dict):
            return {key: self._mask(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))([self._mask(item) for item in value])
        return value

    def _mask_cut_ending(self, text: str) -> str:
        """Mask the start of a secret at the end of a line that was shortened."""
        starts = (n for s in self.values for n in range(4, len(s)) if text.endswith(f"{s[:n]}..."))
        return f"{text[: -3 - length]}{MASK}..." if (length := max(starts, default=0)) else text


def without_secrets(text: str) -> str:
    """Mask our environment's secrets in prose, and whatever looks like one, and cut URLs."""
    text = _TOKEN.sub(MASK, Secrets(os.environ).mask(text))
    return _URL.sub(r"\1\2", text) if "://" in text else text


@lru_cache(maxsize=8)
def masked_code(text: str) -> str:
    """Mask the secrets that are written in source code or a config, as in a diff of it."""

    def hide(found: re.Match[str]) -> str:
        name, value = found["name"], found["quoted"] or found["bare"]
        secret = is_secret_argument(name) or (name.isupper() and is_secret_variable(name, value))
        secret = secret or (name == "key" and len(value) >= 32)  # `wandb.login(key="...")`
        is_code = found["bare"] and re.search(r"[(\[{$]|^[A-Za-z_.]+\.[A-Za-z_]+$", value)
        return found[0].replace(value, MASK) if secret and not is_code else found[0]

    text = _PRIVATE_KEY.sub(MASK, text)
    return _ASSIGNED.sub(hide, Secrets(texts=[text]).mask(text))


def masked_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of an environment with its secrets masked."""
    secrets = Secrets(environment)
    return {
        name: MASK if is_secret_variable(name, value) else secrets.mask(value)
        for name, value in environment.items()
    }


def is_secret_variable(name: str, value: str) -> bool:
    """Say whether an environment variable's name marks its value as a secret."""
    name = name.upper()
    names_a_file = value.startswith(("/", "~/")) and name.endswith(("PATH", "FILE", "DIR", "S"))
    counts_tokens = "TOKENS" in name and value.isdigit()
    return bool(_VARIABLE.search(name)) and not names_a_file and not counts_tokens


@lru_cache(maxsize=1024)
def is_secret_argument(name: str) -> bool:
    """Say whether a key or flag names a secret, as `hub_token` and `--api-key` do."""
    return bool(_ARGUMENT.search(re.sub(r"\W", "_", name[-100:]).strip("_").lower()))


@lru_cache(maxsize=64)
def _secrets_in_variables(variables: tuple[tuple[str, str], ...]) -> list[str]:
    named = [value for name, value in variables if is_secret_variable(name, value)]
    # A line break in a value is printed as an escape, and a stray one is a common cause of errors.
    lines = [line.strip() for value in named for line in value.splitlines()]
    return [*lines, *_secrets_by_shape(" ".join(value for _, value in variables))]


def _secrets_in_text(text: str) -> Iterator[str]:
    yield from _secrets_by_shape(text)
    for lead in _LEAD.finditer(text):
        name = lead[1].rstrip('=": ')
        named = _VARIABLE.search(name) if name.isupper() else is_secret_argument(name)
        value = _VALUE.match(text, lead.end()) if named or name == "Bearer" else None
        if value and (not name.isupper() or is_secret_variable(name, value[0])):
            yield from (value[0], value[0].partition(",")[0])  # it may be one of a list


def _secrets_by_shape(text: str) -> Iterator[str]:
    """Yield the passwords in URLs, notifications' URLs, and the words that look like tokens."""
    yield from _URL_PASSWORD.findall(text)
    if "://" in text:
        yield from (match[0].removeprefix("://") for match in _SERVICE_URL.finditer(text))
    for match in _TOKEN.finditer(text):
        is_a_name = match[1].islower() and not match[1].isalnum()  # hf_finetune_whisper_large.py
        if not is_a_name:
            yield match[0]
