"""A Slurm job's news goes out once, from whichever login node has a daemon."""

import json
import os
from pathlib import Path

import pytest

from gpudeck import Deck
from gpudeck.engine import wake
from tests.support.decks import UNTIL_GO, gpudeck, in_state, wait_until, write_settings
from tests.support.mailbox import Mailbox

pytest.importorskip("apprise")
pytestmark = pytest.mark.slow


def test_a_stand_in_tells_of_a_failure_and_the_first_node_does_not_repeat_it(
    slurm, deck, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("GPUDECK_HOST", "login1")
        login1 = Deck(warn=lambda message: None)
    with Mailbox() as box, login1:
        settings = json.loads(Path(os.environ["GPUDECK_CONFIG"]).read_text())
        write_settings(**settings, notifications={"urls": [box.url]})
        job = login1.run(f"{UNTIL_GO}; echo 'CUDA out of memory.'; exit 1", name="far")
        in_state(login1, job, "running")
        wake.stop_daemon(login1.folder)
        Path("go").touch()
        wait_until(Path(login1.folder.jobs, "1/attempt-1/result").exists)
        assert not box.calls  # the compute node sends nothing

        gpudeck("ls")
        assert box.text_of("far").startswith("login1: #1 far failed: CUDA out of memory")
        login1.run("exit 1", name="later")
        box.text_of("later")
        assert len(box.messages) == 2
