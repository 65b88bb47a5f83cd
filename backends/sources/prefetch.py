"""Downloads Hub models and data sets ahead of a job that will run with no network."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gpudeck.backends.data.datasets_library import open_hosted
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.sources.locating import fetch_model


def prefetch(inputs: Iterable[dict[str, Any]]) -> None:
    """Download what a check noted with `CheckContext.note_hub_input`."""
    for wanted in inputs:
        if "model" in wanted:
            fetch_model(wanted["model"])
        else:
            open_hosted(
                DataSource(wanted["dataset"], tuple(wanted["splits"]), config=wanted["config"])
            )
