"""Asks for a line until it is one that can be used."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gpudeck.common.errors import UserError
from gpudeck.common.options import Completer
from gpudeck.console.tui.completing_field import CompletingField
from gpudeck.console.tui.screens.prompt import Prompt

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp


def ask(
    app: BaseApp,
    label: str,
    then: Callable[[str], object],
    usual: str = "",
    *,
    completer: Completer = (),
    example: str = "",
    offered: str = "",
) -> None:
    """Ask for a line, where none means the usual one. After a mistake, ask again with it.

    Typing replaces the text that is `offered`.
    """

    def show(text: str, *, select: bool) -> None:
        field = CompletingField(text, example or usual, completer=completer, repeat=True)
        field.select_on_focus = select
        app.push_screen(Prompt(f"{label}: ", accept=accept, field=field))

    def accept(typed: str) -> None:
        try:
            if answer := typed.strip() or usual:
                then(answer)
        except (ValueError, UserError) as error:
            app.tell(f"{str(error).rstrip('.')}.", severity="error")
            show(typed, select=False)

    show(offered, select=True)
