"""Declares a key once, for its handler, hint, line of help and name in the settings."""

from __future__ import annotations

from collections.abc import Mapping

from textual.binding import Binding, BindingType
from textual.keys import format_key

Keys = list[BindingType]

_NAMES = {
    "enter": "Enter",
    "escape": "Esc",
    "space": "Space",
    "tab": "Tab",
    "shift+tab": "Shift+Tab",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "home": "Home",
    "end": "End",
}


def key(keys: str, id: str, help: str, hint: str = "", *, action: str = "") -> Binding:
    """Declare a key. The action defaults to the id's last part, and a hint shows in the bottom bar.

    Priority makes the app finish one key before it reads the next. Without it, what is typed ahead
    over a slow link, such as the `y` after `x`, goes to the screen that is being left.
    """
    action = action or id.rpartition(".")[2]
    return Binding(keys, action, hint, show=bool(hint), tooltip=help, id=id, priority=True)


def declared_by(*owners: type) -> list[Binding]:
    """Return the bindings that these classes declare, without those that they inherit."""
    return [binding for owner in owners for binding in vars(owner).get("BINDINGS", ())]


def labels(binding: Binding, keymap: Mapping[str, str]) -> list[str]:
    """Return a binding's keys as they are printed on a keyboard."""
    names = [name.strip() for name in keymap.get(binding.id or "", binding.key).split(",")]
    return [
        name.title() if name.startswith("ctrl+") else _NAMES.get(name) or format_key(name)
        for name in names
    ]
