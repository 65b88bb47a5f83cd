"""Jobs are found again by their tags, parameters and metrics."""

from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from tests.support.decks import UNTIL_GO, gpudeck, gpudeck_json, wait_until
from tests.support.history import add_ended


def train(deck, loss, *arguments, **options):
    script = f"echo step 1 loss 9 lr 0.01; echo step 2 loss {loss} lr 0.00001"
    return deck.run(["sh", "-c", f"{script}; true {' '.join(arguments)}"], **options)


def ids(deck, *jobs, **filters):
    return [row.id for row in deck.rows(*jobs, **filters)]


def test_where_tests_a_parameter_or_else_a_metric_and_never_mixes_them(deck):
    train(deck, 0.5, "--lr 5e-5 --loss mse --warm-up 3", name="sft")
    train(deck, 2.5, "--lr 1e-3", name="sft", group="g")
    train(deck, 0.7, name="bare", env={"RANK_OF_LORA": "8"})
    deck.wait()
    assert ids(deck, where="lr<1e-4") == [1]  # and not #3, whose rate decayed to that
    assert ids(deck, where="metrics.lr<1e-4") == [1, 2, 3]
    assert ids(deck, where="loss<1") == [1, 3]
    assert ids(deck, where="params.loss=mse") == ids(deck, where="warm-up=3") == [1]
    assert ids(deck, where=["loss<1", "RANK_OF_LORA=8 and step=2"]) == [3]
    assert ids(deck, where="lr!=1e-3") == [1]
    assert ids(deck, where="loss<1", group="g") == []
    assert ids(deck, "sft", where="loss<1") == [1]  # the newest of that name that passes
    assert [row.id for row in deck.report(where="loss>1")] == [2]
    with pytest.raises(UserError, match=r"character 12: no job has .* 'los'. Did you mean 'loss'"):
        deck.jobs(group="none", where="lr<1 and   los<1")
    assert "None of these jobs has the parameter" in gpudeck("ls", 3, "--where", "lr<1").stderr
    for bad in ("lr<", "lrr<1", ""):
        assert "at character" in gpudeck("rm", "--where", bad, code=2).stderr
    gpudeck("rm", "--where", "loss>1")
    assert ids(deck) == [1, 3]


def test_a_running_job_is_tested_by_its_latest_metrics(deck):
    deck.run(f"echo step 1 loss 9; echo step 2 loss 5; {UNTIL_GO}; echo step 3 loss 1; sleep 600")
    wait_until(lambda: deck.job(1).metrics.get("loss") == 5)
    assert ids(deck, where="loss<2") == []
    deck.tag(1, add="live")
    Path("go").touch()
    wait_until(lambda: ids(deck, where="loss<2"))
    deck.cancel(1)
    assert deck.wait(1)[0].tags == deck.retry(1)[0].tags == ("live",)


def test_tags_and_notes_are_set_found_and_shown(deck):
    add_ended(deck, 300)
    gpudeck("tag", "1-299", "--add", "paper,v2", "--add", "100%_é")
    (job,) = gpudeck_json("tag", 2, "--remove", "v2", "--add", "best")
    assert job["tags"] == ["100%_é", "best", "paper"]
    assert ids(deck, tag=["paper", "best"]) == [2]
    assert len(ids(deck, tag="100%_é")) == 299
    note = 'a "leak"\n[red]\x1b[2J mended'
    assert gpudeck_json("note", 300, note)[0]["note"] == note
    assert [(r["tags"], r["job_note"]) for r in gpudeck_json("report", 300)] == [([], note)]
    assert "\x1b" not in (shown := gpudeck("show", 300).stdout + gpudeck("ls", 300).stdout)
    assert shown.count("mended") == 2
    assert "best,paper" in gpudeck("ls", "--tag", "best").stdout
    assert "Did you mean 'paper'" in gpudeck("ls", "--tag", "papr").stderr
    gpudeck("wait", "--tag", "papr", code=2)
    gpudeck("note", 300, "worse", "than", "2", code=2)
    assert deck.note(300, "")[0].note is None
    assert deck.daemon_pid() is None


def test_tags_and_notes_outlive_the_store(deck):
    add_ended(deck, 2)
    deck.tag(2, add="kept")
    deck.note(2, "why")
    deck.close()
    for file in Path(deck.folder.databases).glob("store-*"):
        file.unlink()
    with Deck(warn=lambda message: None) as again:
        assert [(r.id, r.tags, r.note) for r in again.rows(tag="kept")] == [(2, ("kept",), "why")]
