"""The part of `doctor` that checks the notifications, and can send a test."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from gpudeck.engine.model.finding import Verdict
from gpudeck.engine.notifications.services import Service
from gpudeck.engine.notifications.wording import Message
from gpudeck.engine.settings.config_file import settings_path
from gpudeck.engine.settings.notifications import Notifications, missing_apprise


def check_notifications(wanted: Notifications, host: str, *, send: bool) -> Iterator[Verdict]:
    """Check that Apprise can use each URL, and with `send` that each takes a message."""
    if not wanted.urls:
        fix = f"Add to {settings_path()}: notifications: {{urls: [ntfy://my-topic]}}"
        yield ("fault", "there is no URL to send to", fix) if send else ("ok", "none", None)
        return
    if problem := missing_apprise():
        detail, _, command = problem.partition(" Run: ")
        yield "fault", detail, f"Run: {command}"
        return
    events = ", ".join(wanted.events) or "no event"
    test = Message(f"{host}: a test from gpudeck", [f"Notifications will come here for: {events}."])

    def check(service: Service) -> Verdict:
        if service.fault:
            return "fault", f"{service.name}: {service.fault}", f"Mend it in {settings_path()}."
        if not send:
            return "ok", f"{service.name}, for {events}; `doctor --notify` sends a test", None
        if problem := service.send(test):
            fix = "Check the URL, and that this machine can reach the service."
            return "fault", f"{service.name}: {problem}", fix
        return "ok", f"{service.name} took a test message", None

    services = [Service(url, number) for number, url in enumerate(wanted.urls, 1)]
    with ThreadPoolExecutor(len(services)) as threads:
        yield from threads.map(check, services)
