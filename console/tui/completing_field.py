"""A form's field that suggests values as it is typed in, and recalls earlier commands.

A list that merely shows takes none of the form's keys. The user enters it, and from then on the
chosen row is always what the field holds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from textual.actions import SkipAction
from textual.binding import Binding
from textual.message import Message

from gpudeck.common.options import Completer
from gpudeck.console.tui.background import EXPECTED_ERRORS, Feed
from gpudeck.console.tui.offers import Asking, Offer, Suggest
from gpudeck.engine.model.suggestion import Suggestion
from gpudeck.widgets.field import Field
from gpudeck.widgets.keys import Keys, key, labels
from gpudeck.widgets.suggestions import SuggestionList

if TYPE_CHECKING:
    from gpudeck.console.tui.base_app import BaseApp

Mode = Literal["closed", "showing", "choosing", "searching", "recalling"]
Answer = tuple[Asking, list[Offer], str]  # the last says why there are none

_NEXT = key("ctrl+n", "field.next", "Take the next suggestion; → takes the first", action="next(1)")
_HINT = "↑↓ choose  Enter keep  Esc undo"


class CompletingField(Field):
    """Takes the text of one option. `texts` returns those of the whole form, by name."""

    app: BaseApp
    BINDINGS: ClassVar[Keys] = [
        _NEXT,
        key("ctrl+p", "field.previous", "Take the previous suggestion", action="next(-1)"),
        key("ctrl+r", "field.search", "Search earlier commands; ↑ recalls them one by one"),
        Binding("down", "arrow(1)", priority=True),
        Binding("up", "arrow(-1)", priority=True),
        Binding("enter", "keep", priority=True),
        Binding("escape", "undo", priority=True),
    ]

    @dataclass
    class Listing(Message):
        """Says that the list below the field has opened or closed."""

        shows: bool

    def __init__(
        self,
        text: str,
        example: str,
        *,
        name: str | None = None,
        completer: Completer = (),
        repeat: bool = False,
        texts: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self._mode: Mode = "closed"
        super().__init__(text, example, name=name, select_on_focus=False)
        self.completer, self._repeat, self._texts = completer, repeat, texts
        self._asking: Asking | None = None
        self._offers: list[Offer] | None = None  # None until the answer comes
        self._why_none = ""
        self._chosen = -1  # the text as it was typed
        self._keeps_answer = False  # Enter came before it
        self._writing = False
        self._suggest: Suggest | None = None
        self._feed = Feed(self, self._find, self._found, None)
        self._list: SuggestionList | None = None
        self._lists = False

    # Keys

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return self._takes(key) or super().check_consume_key(key, character)

    def _takes(self, key: str) -> bool:
        """Say whether one of the form's keys belongs to the field just now."""
        searching = self._mode == "searching"
        in_list = searching or (self._mode == "choosing" and self._offers != [])
        return {
            "up": in_list or self.completer == "command",
            "down": in_list or self._mode == "recalling",
            "enter": searching or (in_list and self._chosen >= 0),
            "escape": searching or self._mode == "choosing",
        }.get(key, False)

    def action_cursor_right(self, select: bool = False) -> None:
        if select or not (self.completer and self.cursor_at_end and self.selection.is_empty):
            super().action_cursor_right(select)
        elif self._mode == "showing" or (self._mode == "closed" and not self.value):
            self.action_next(1)
        elif self._mode == "choosing" and self._chosen >= 0:
            self._keep()
        elif self._mode == "closed":  # the key may only have been held too long, so write nothing
            self._ask("choosing")

    def action_next(self, step: int) -> None:
        if not self.completer:
            raise SkipAction
        if self._mode == "showing" and self._offers != []:
            self._mode = "choosing"
        elif self._mode not in ("choosing", "searching"):
            self._ask("choosing")
        self._move(step)

    def action_search(self) -> None:
        if self.completer != "command":
            raise SkipAction
        if self._mode == "searching":
            self._move(1)
        else:
            self._ask("searching")

    def action_arrow(self, step: int) -> None:
        if not self._takes("down" if step > 0 else "up"):
            raise SkipAction
        if not self._takes("down"):
            self._ask("recalling")
        self._move(-step if self._mode == "recalling" else step)

    async def action_keep(self) -> None:
        """Leave the list with what the field now holds. Outside a list, submit the form."""
        if self._takes("enter"):
            self._keep()
        else:
            self._close()
            await self.action_submit()

    def _keep(self) -> None:
        self._chosen = max(0, self._chosen)
        if (offers := self._offers) is None:
            self._keeps_answer = True
            return
        self._write_chosen()
        is_folder = self._mode == "choosing" and offers[self._chosen].suggestion.value.endswith("/")
        self._close()
        if is_folder:
            self._ask("showing")

    def action_undo(self) -> None:
        if not self._takes("escape"):
            raise SkipAction
        self._chosen = -1
        self._write_chosen()
        self._close()

    # Edits

    def replace(self, text: str, start: int, end: int) -> None:
        """Make an edit, as typing, pasting and deleting all do, and ask what may follow."""
        searching = self._mode == "searching" and self._chosen < 0
        self._writing = True
        super().replace(text, start, end)
        self._writing = False
        if self.completer and self._is_focused:
            self._ask("searching" if searching else "showing")

    def watch_value(self) -> None:
        if self._mode != "closed" and not self._writing:
            self._close()

    watch_selection = watch_value

    @property
    def _is_focused(self) -> bool:
        """Whether keys come here now. `has_focus` learns of that only after those typed ahead."""
        return self.is_attached and self.screen.focused is self

    def on_mount(self) -> None:
        self._deck = self.app.deck  # a thread cannot look the app up

    def on_blur(self) -> None:
        if not (self._is_focused and self.screen.is_active):
            self._close()
            self._suggest = None  # what it keeps may be out of date by the next visit

    def on_unmount(self) -> None:
        self._feed.stop()
        if self._list:
            self._list.remove()

    # Suggestions

    def _ask(self, mode: Mode) -> None:
        self._mode, self._offers, self._chosen, self._keeps_answer = mode, None, -1, False
        self._asking = Asking(
            self.completer,
            self._repeat,
            self.value,
            self.cursor_position,
            dict(self._texts()),
            earlier=mode in ("searching", "recalling"),
            unbidden=mode == "showing",
        )
        self._feed.poke()
        self._feed.start()
        self._show()

    def _find(self) -> Answer | None:
        if not (asking := self._asking):
            return None
        try:
            suggest = self._suggest = self._suggest or self._deck.suggester().suggest
            return asking, asking.offers(suggest), "Nothing fits"
        except EXPECTED_ERRORS as error:
            return asking, [], str(error)

    def _found(self, answer: Answer) -> None:
        asking, offers, self._why_none = answer
        if asking is self._asking and self._offers is None and self._is_focused:
            self._offers = offers
            self._move(0)

    def _move(self, step: int) -> None:
        """Choose another row. Steps that come before the answer are taken when it does."""
        self._chosen = max(-1, self._chosen + step)
        if self._offers is not None:
            self._chosen = min(self._chosen, len(self._offers) - 1)
            self._write_chosen()
        count = len(self._offers or ())
        is_the_one = self._mode == "choosing" and self._chosen == 0 and count == 1
        if self._mode == "recalling" and self._chosen < 0:
            self._close()
        elif is_the_one or (count and self._keeps_answer):
            self._keep()
        else:
            self._show()

    def _write_chosen(self) -> None:
        typed = self._asking
        assert typed
        offer = self._offers[self._chosen] if self._offers and self._chosen >= 0 else typed
        self._writing = True
        self.value, self.cursor_position = offer.text, offer.cursor
        self._writing = False

    def _close(self) -> None:
        self._mode, self._asking, self._offers = "closed", None, None
        self._show()

    def _show(self) -> None:
        mode, offers = self._mode, self._offers
        if mode == "showing" and offers is None:
            return  # the last list stays for the moment, and so does not flicker
        lists = mode in ("choosing", "searching") or (mode == "showing" and bool(offers))
        if lists != self._lists:
            self._lists = lists
            self.post_message(self.Listing(lists))
        if not lists:
            if self._list:
                self._list.display = False
            return
        if not self._list:
            self._list = SuggestionList()
            self.screen.mount(self._list)
            # A mistake that shows above the field moves it, and the list must follow.
            self.screen.screen_layout_refresh_signal.subscribe(self, lambda _: self._show())
        if not offers:
            notice = Suggestion("Looking…" if offers is None else self._why_none)
            self._list.show(self.region, [notice], None, "Esc back", cuts_start=False)
            return
        hint = f"→ or {labels(_NEXT, self.app.keymap)[0]} take" if mode == "showing" else _HINT
        self._list.show(
            self.region,
            [offer.suggestion for offer in offers],
            self._chosen if self._chosen >= 0 else None,
            hint,
            cuts_start=mode != "searching",
        )
