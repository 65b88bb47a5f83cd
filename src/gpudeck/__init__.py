"""gpudeck: a terminal console and job queue for ML experiments on GPU machines."""

from gpudeck.common.version import VERSION

# Names load on first use: every command and every job that calls `log` passes through here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gpudeck.backends.protocol.events import log
    from gpudeck.common.errors import UserError
    from gpudeck.engine.deck import Deck
    from gpudeck.engine.model.job import Job

__version__ = VERSION
__all__ = ["Deck", "Job", "UserError", "log"]

_HOMES = {
    "Deck": "gpudeck.engine.deck",
    "Job": "gpudeck.engine.model.job",
    "UserError": "gpudeck.common.errors",
    "log": "gpudeck.backends.protocol.events",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpudeck' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)
