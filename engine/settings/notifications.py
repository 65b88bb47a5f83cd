"""Declares the settings' `notifications`: where messages go, and for which events."""

from __future__ import annotations

import re

from gpudeck.common import options as o
from gpudeck.common.errors import UserError

EVENTS = ("failed", "hung", "group_ended", "done", "started", "warning")
_USUAL_EVENTS = EVENTS[:3]
_EXAMPLE = "like {urls: [ntfy://my-topic]}"


def _url(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z][\w+.-]*://.*", url := o.text(value).strip()):
        raise ValueError("each is an Apprise URL, which starts with its service, as ntfy:// does")
    if re.search(r"[\s,][A-Za-z]\w*://", url):
        raise ValueError("write several as a list, with a comma between them and [ ] around")
    return url


class Notifications(o.Values):
    """Holds where notifications go. A URL is a secret, so no message may repeat one."""

    urls: tuple[str, ...] = o.option(_url, "The Apprise URLs that messages go to", repeat=True)
    events: tuple[str, ...] = o.option(
        o.choice(*EVENTS),
        f"What to send a message for (default: {', '.join(_USUAL_EVENTS)})",
        repeat=True,
    )

    def __repr__(self) -> str:
        return f"Notifications({len(self.urls)} URLs, events={self.events})"


def parse_notifications(section: object) -> Notifications:
    """Parse the section. Where it was read from a file, an error has the line of its key."""
    if not isinstance(section, dict):
        raise ValueError(f"expected urls and events, {_EXAMPLE}")
    try:
        values = o.parse_values(Notifications, section)
    except UserError as error:
        message = re.sub(r"://[^']*'", "://***'", str(error))
        raise UserError(f"notifications: {message}", key=f"notifications.{error.key}") from None
    urls = tuple(dict.fromkeys(values.get("urls", ())))
    return Notifications(urls=urls, events=values.get("events", _USUAL_EVENTS))


def missing_apprise() -> str | None:
    """Say how to install Apprise, if this interpreter lacks it. It is not imported."""
    from importlib.util import find_spec

    if find_spec("apprise"):
        return None
    from gpudeck.backends.protocol.install_command import install_command

    return f"Notifications need Apprise. Run: {install_command({'apprise': 'notify'})}"
