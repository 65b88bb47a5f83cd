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
        login1.wait(login1.run("echo step 1/1 eval_loss 0.5", name="near", group="g"))
        box.text_of("near done")
        job = login1.run(f"{UNTIL_GO}; echo 'CUDA out of memory.'; exit 1", name="far", group="g")
        in_state(login1, job, "running")
        wake.stop_daemon(login1.folder)
        Path("go").touch()
        wait_until(Path(login1.folder.jobs, "2/attempt-1/result").exists)
        assert box.calls == 1  # the compute node sends nothing

        gpudeck("ls")
        text = box.text_of("login1: g ended: 1 failed")
        assert "Best: #1 near, eval_loss 0.5" in text and "#2: CUDA out of memory" in text
        login1.run("exit 1", name="later")
        box.text_of("later")
        assert len(box.messages) == 3
