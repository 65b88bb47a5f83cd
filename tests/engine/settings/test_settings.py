import os
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine import wake
from gpudeck.engine.settings.config_file import Settings, read_settings
from tests.support.decks import gpudeck, in_state, wait_until, write_settings
from tests.support.forms import FORMS


@pytest.mark.parametrize("form", FORMS)
def test_settings_read_the_same_however_they_were_saved(deck, form):
    text = "gpus: [0, 2]\ngrace: 1m\nvenvs: {backends: ml}\ncpu_jobs: 3\n"
    Path(os.environ["GPUDECK_CONFIG"]).write_bytes(FORMS[form](text))
    for _ in range(2):  # parsed, and then from the cache
        found = deck.settings
        assert (found.gpus, found.grace, found.cpu_jobs) == (("0", "2"), 60, 3)
        assert found.venvs == {"backends": "ml"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grace: 5s\nnotfy: x\n", r"config.yaml:2: .*Did you mean 'notify'"),
        ("gpus: [a]\n", r"config.yaml:1: gpus: 'a' is not a GPU"),
        ("patterns: ['(']\n", r"config.yaml:1: patterns"),
        (f"busy_memory: {'9' * 400}\n", r"config.yaml:1: busy_memory: .* is not a size"),
        ("- gpus\n", r"config.yaml:1: expected 'key: value'"),
    ],
)
def test_a_mistake_names_its_line(deck, text, message):
    Path(os.environ["GPUDECK_CONFIG"]).write_text(text)
    with pytest.raises(UserError, match=message):
        deck.run(["true"])


def test_the_null_device_is_no_settings_and_a_pipe_is_not_waited_for(tmp_path):
    assert read_settings(os.devnull) == Settings()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="it is a pipe"):
        read_settings(str(tmp_path / "pipe"))


def test_the_daemon_keeps_the_last_valid_settings(deck, gpus):
    gpus("2x24G")
    write_settings(gpus=[1])
    job = deck.run(["true"], hold=True)
    wake.await_daemon(deck.folder)
    Path(os.environ["GPUDECK_CONFIG"]).write_text("gpus: [1\n")
    wait_until(deck.problem)
    assert "last valid settings" in gpudeck("ls").stderr
    deck.release(job)
    assert in_state(deck, job, "done").gpus == (1,)
