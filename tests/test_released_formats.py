"""What a release stored must open, whole, in every later one. Add fixtures; never change one."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.decks import gpudeck_json, log_of

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(params=["store", "job folders alone"])
def restore(request, deck, gpus, tmp_path):
    def copy_in(name):
        gpus("2x24G")
        deck.folder.create()
        folder = shutil.copytree(FIXTURES / name, Path(deck.folder.path), dirs_exist_ok=True)
        for path in (path for path in folder.rglob("*") if path.is_file()):
            path.write_text(path.read_text().replace("/STUDY", str(tmp_path)))
        if request.param == "store":
            with closing(sqlite3.connect(folder / "store-1.db")) as store:
                store.executescript((folder / "store.sql").read_text())

    return copy_in


def test_a_deck_of_the_first_release_opens_and_its_jobs_still_run(deck, restore):
    restore("deck-1")
    base, broken, blocked, held = gpudeck_json("ls")
    assert [job["state"] for job in (base, broken, blocked, held)] == [
        "done",
        "failed",
        "blocked",
        "held",
    ]
    assert (base["group"], base["options"]["env"], base["request"]["time"]) == (
        "study",
        ["A=1"],
        3600,
    )
    assert deck.metrics(1) == [{"step": 1, "loss": 2.5}, {"step": 2, "loss": 1.5}]
    assert deck.usage(1).samples and base["provenance"]["host"] == "box"
    assert (broken["attempt"], broken["exit_code"], broken["diagnosis"]["cause"]) == (
        2,
        1,
        "cuda_oom",
    )
    assert (held["priority"], held["request"]["gpu_memory"]) == (3, 2 << 30)

    Path("mended").touch()
    deck.retry(2)
    deck.release(4)
    assert {job.state for job in deck.wait()} == {"done"}
    assert (log_of(deck, 3), deck.run(["true"]).id) == ("kept\n", 5)


def test_a_deck_of_the_second_release_opens_and_its_script_and_search_go_on(deck, restore):
    restore("deck-2")
    base, script, *trials = gpudeck_json("ls")
    assert [job["state"] for job in (base, script, *trials)] == [
        "done",
        "held",
        "done",
        "done",
        "held",
    ]
    assert (base["tags"], base["note"], base["attempt"]) == (["paper"], "the baseline", 2)
    assert deck.metrics(1) == [{"step": 1, "loss": 2.5}, {"step": 2, "loss": 1.5}]
    assert [trial["params"].get("x") for trial in trials] == [209, 318, None]
    assert [bool(gpu["set_aside"]) for gpu in gpudeck_json("gpus")] == [False, True]

    deck.release(2, 5)
    assert {job.state for job in deck.wait()} == {"done"}
    assert log_of(deck, 2) == "batch ran\n"  # from the stored text, as the file is gone
    chosen = deck.job(5).params["x"]
    assert chosen not in (209, 318) and f"loss 0.{chosen}" in log_of(deck, 5)
