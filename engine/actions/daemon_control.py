"""Starts a deck's daemon for the user, and says what keeps it from working."""

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.context import DeckContext
from gpudeck.engine.store.queries import ACTIVE


def start(context: DeckContext) -> None:
    """Start the daemon, and wait for its first pass."""
    from gpudeck.engine.store.adopted_settings import adopt_settings

    context.store.write(lambda store: adopt_settings(store, context.warn))
    wake.ensure_daemon(context.folder)
    if wake.await_daemon(context.folder) is None:
        raise UserError(f"The daemon did not start. See {context.folder.daemon_log}.")


def stop(context: DeckContext) -> None:
    """Stop the daemon, and those that stand in for other hosts."""
    from gpudeck.engine.lookup.visits import shared_decks

    for deck in (context.folder, *shared_decks(context.folder)):
        wake.stop_daemon(deck)


def catch_up(context: DeckContext) -> None:
    """Start a daemon for jobs that are under way with none, or with that of an older release."""
    folder = context.folder
    if (wake.running_daemon(folder) and not wake.is_outdated(folder)) or not _has_work(context):
        return
    if wake.ensure_daemon(folder, unless_stopped=True):
        wake.await_daemon(folder, 3)


def pid(context: DeckContext) -> int | None:
    """Return the daemon's process id, if it is running."""
    daemon = wake.running_daemon(context.folder)
    return daemon.pid if daemon else None


def problem(context: DeckContext) -> str | None:
    """Return what keeps the queue from advancing, if anything does."""
    if wake.stopped_by_user(context.folder):
        return wake.STOPPED_NOTICE if _has_work(context) else None
    return wake.daemon_notice(context.folder)


def _has_work(context: DeckContext) -> bool:
    return context.store.read(lambda store: store.any(ACTIVE))
