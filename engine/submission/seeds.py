"""Checks the seed parameter that a sweep declares."""

from collections.abc import Collection

from gpudeck.common.errors import UserError
from gpudeck.engine.model.seeds import seed_parameter


def swept_seed(over: str, swept: Collection[str]) -> str:
    """Return the sweep's own name for its seed parameter, or raise if it has no such key."""
    if name := seed_parameter(over, swept):
        return name
    keys = ", ".join(swept)
    raise UserError(f"over: the sweep does not set '{over}'. Name one of {keys}.", key="over")
