"""A damaged store is rebuilt from the job folders, and no job is lost."""

import json
from pathlib import Path

import pytest

from gpudeck.engine import wake
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    logged,
    started,
    wait_until,
)


@pytest.mark.parametrize("damage", ["garbage", "truncated", "deleted"])
def test_a_damaged_store_is_kept_and_the_queue_is_rebuilt(deck, damage):
    deck.wait(deck.run(["false"], name="old"))
    running = started(deck, deck.run(f"echo up; {UNTIL_GO}; exit 0"))
    deck.run(["true"], after=running)
    deck.run(["true"], hold=True)
    deck.limit(2, "study")
    wake.stop_daemon(deck.folder)
    deck.close()
    store = Path(deck.folder.path, "store-1.db")
    whole = store.read_bytes()
    content = whole[:5000] if damage == "truncated" else b"\xa5" * len(whole)
    store.unlink() if damage == "deleted" else store.write_bytes(content)

    listed = gpudeck("ls", "--json")
    assert "Rebuilt the store" in listed.stderr
    assert [j["state"] for j in json.loads(listed.stdout)] == [
        "failed",
        "running",
        "queued",
        "held",
    ]
    assert deck.limits() == {"study": 2}
    logged(deck, running, "up")
    Path("go").touch()
    assert [job.state for job in deck.wait("2-3")] == ["done", "done"]
    assert deck.run(["true"]).id == 5
    assert damage == "deleted" or store.read_bytes() == content


def test_a_store_that_is_damaged_under_a_running_daemon_recovers_too(deck):
    running = started(deck, deck.run(UNTIL_GO))
    deck.run(["true"], after=running)
    for path in Path(deck.folder.path).glob("store-1.db*"):
        with open(path, "r+b") as file:
            file.write(b"\xa5" * path.stat().st_size)
    deck.close()
    # Whichever of them looks first says so.
    said = gpudeck("run", "--", "true").stderr
    wait_until(lambda: "is damaged" in said + Path(deck.folder.daemon_log).read_text())
    Path("go").touch()
    gpudeck("wait")
    assert [(job.state, job.attempt) for job in deck.jobs()] == [("done", 1)] * 3
