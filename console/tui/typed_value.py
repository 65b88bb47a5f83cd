"""Finds the value that is being typed in a field, and writes a suggestion in its place."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

# How a field's text is read: as it stands, as words that `shlex` splits, or by a shell.
Syntax = Literal["plain", "words", "shell"]

_QUOTED = r"""\\.?|'[^']*'?|"(?:\\.?|[^"\\])*"?"""
_WORDS = {
    "words": re.compile(rf"""(?:{_QUOTED}|[^\s\\'"])+""", re.DOTALL),
    "shell": re.compile(rf"""(?:{_QUOTED}|[^\s\\'";&|<>()])+""", re.DOTALL),
}


class TypedValue(NamedTuple):
    """Holds the start of a value, and the text of the field on each side of it."""

    before: str
    lead: str  # the part of its word that stays, such as `--data=` or a sweep's `a,`
    start: str  # without quotes
    after: str
    syntax: Syntax

    def written(self, value: str) -> tuple[str, int]:
        """Return the field's text with this value in it, and the place for the cursor."""
        if self.syntax == "plain":
            head = self.before + self.lead + value
        else:
            if self.lead:  # a shell expands `~` only at the start of a word
                value = os.path.expanduser(value)
            head = self.before + _quoted(self.lead) + _quoted(value)
        return head + self.after, len(head)


def readings(text: str, cursor: int, syntax: Syntax) -> Iterator[TypedValue]:
    """Yield what the value at the cursor may be: its whole word, then what follows `=` or `,`.

    The whole word comes first, since a name such as `lr=0.1,seed=2` may hold either.
    """
    begin, end = _word_at(text, cursor, syntax)
    word = text[begin:cursor] if syntax == "plain" else _unquoted(text[begin:cursor])
    for cut in dict.fromkeys((0, word.find("=") + 1, word.rfind(",") + 1)):
        yield TypedValue(text[:begin], word[:cut], word[cut:], text[end:], syntax)


def _word_at(text: str, cursor: int, syntax: Syntax) -> tuple[int, int]:
    """Return the span that a suggestion replaces. What follows the cursor is kept if it can be."""
    if syntax == "plain":
        return 0, cursor
    spans = (word.span() for word in _WORDS[syntax].finditer(text))
    begin, end = next((span for span in spans if span[0] < cursor <= span[1]), (cursor, cursor))
    return begin, end if re.search(r"""['"]""", text[cursor:end]) else cursor


def _unquoted(word: str) -> str:
    for closing in ("", "'", '"', " "):
        try:
            return "".join(shlex.split(word + closing))
        except ValueError:
            continue
    return word


def _quoted(text: str) -> str:
    """Quote text for a shell, but leave it a leading `~/` or `~name/` to expand."""
    home = found[0] if (found := re.match(r"~[\w.-]*/", text)) else ""
    rest = text.removeprefix(home)
    return home + (rest if re.fullmatch(r"[\w@%+=:,./-]*", rest) else shlex.quote(rest))
