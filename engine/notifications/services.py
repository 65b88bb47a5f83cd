"""Hands messages to Apprise, and reports its troubles without the URLs, which are secrets."""

from __future__ import annotations

import logging
import re
from typing import Any
from urllib.parse import unquote

from gpudeck.common.secrets import MASK
from gpudeck.engine.notifications.wording import Message


class Service:
    """One of the settings' URLs."""

    def __init__(self, url: str, number: int) -> None:
        import apprise

        self._url = url
        self.name = f"URL {number} ({url.partition('://')[0]}://{MASK})"
        asset = apprise.AppriseAsset(app_id="gpudeck", app_desc="gpudeck", async_mode=False)
        self._apprise = apprise.Apprise(asset=asset)
        logging.getLogger("apprise").propagate = False  # its lines may quote the URL
        capture: Any = apprise.LogCapture
        with capture(level=logging.WARNING, fmt="%(message)s") as log:
            is_valid = self._apprise.add(url)
            said = log.getvalue().splitlines()
        self.fault = None if is_valid else f"Apprise cannot use it. {self._shown(said)}".strip()

    def send(self, message: Message) -> str | None:
        """Send a message, and return what went wrong, if anything did."""
        if self.fault:
            return self.fault
        sent = self._apprise.notify(
            message.body, message.title, notify_type=message.level, body_format="text"
        )
        said = [entry.message for entry in sent.logs()]
        return None if sent else self._shown(said) or "The service did not take the message."

    def _shown(self, complaints: list[str]) -> str:
        """Return Apprise's first complaint, without any part of the URL."""
        text = re.sub(r"://\S+", f"://{MASK}", complaints[0]) if complaints else ""
        rest = self._url.partition("://")[2]
        parts = {part for form in (rest, unquote(rest)) for part in re.split(r"[/:@?&=#,]", form)}
        for part in sorted(filter(None, parts), key=len, reverse=True):
            text = re.sub(rf"(?i)(?<![a-z\d]){re.escape(part)}(?![a-z\d])", MASK, text)
        return text
