"""A deck that is thrown away, with its jobs and its daemon."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from gpudeck import Deck
from tests.support.decks import shut_down, write_settings


@contextmanager
def scratch_deck(
    settings: Mapping[str, Any] | None = None, **environment: str
) -> Iterator[tuple[Deck, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        own = {"GPUDECK_HOME": f"{folder}/state", "GPUDECK_CONFIG": f"{folder}/config.yaml"}
        with patch.dict(os.environ, own | environment):
            write_settings(**settings or {})
            try:
                with Deck(warn=lambda message: None) as deck:
                    yield deck, Path(folder)
            finally:
                shut_down(own["GPUDECK_HOME"])
