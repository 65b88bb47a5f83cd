"""Lists and reports of a deck in which many jobs have ended."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from gpudeck.console.cli import output
from gpudeck.engine.model.state import STATES
from gpudeck.engine.store.queries import Reader
from tests.support.decks import gpudeck, gpudeck_json
from tests.support.history import add_ended, add_runs


def listed():
    return [int(line.split()[0]) for line in gpudeck("ls").stdout.splitlines()[1:]]


def test_failures_stay_in_view_however_many_jobs_end_later(deck):
    wrong = add_ended(deck, 3, "failed") + add_ended(deck, 1, "lost")
    wrong += add_ended(deck, 1, "done", "diverged at step 40")
    later = add_ended(deck, 55)
    assert listed() == [row.id for row in deck.watch().recent()] == wrong + later[-50:]
    assert gpudeck("status").stdout == "3 failed 1 lost 1 diverged\n"
    counts = {state: count for state, count in gpudeck_json("status").items() if count}
    assert counts == {"done": 56, "failed": 3, "lost": 1, "diverged": 1}
    deck.remove(wrong)
    assert gpudeck("status").stdout == "idle\n"


def test_of_many_failures_the_last_are_listed_and_all_are_counted(deck):
    failed, done = add_ended(deck, 120, "failed"), add_ended(deck, 50)
    assert listed() == failed[-50:] + done
    assert "70 earlier failures" in gpudeck("ls").stderr
    assert gpudeck("status").stdout == "120 failed\n"


def test_a_replaced_failure_is_history(deck):
    add_ended(deck, 1, "failed", key="sft")
    add_ended(deck, 1, "done", "diverged", key="sft")
    add_ended(deck, 1, key="sft")
    later = add_ended(deck, 50)
    assert (listed(), gpudeck("ls").stderr, gpudeck("status").stdout) == (later, "", "idle\n")


def test_an_old_failure_is_listed_but_leaves_the_status_bar(deck):
    add_ended(deck, 1, "failed", ago=2 * 86400)
    add_ended(deck, 50)
    assert (listed()[0], gpudeck("status").stdout) == (1, "idle\n")


def test_diverged_runs_are_found_in_a_store_that_has_no_note_of_them(deck):
    add_ended(deck, 1, "done", "diverged")
    with closing(sqlite3.connect(f"{deck.folder.path}/store-1.db")) as store, store:
        store.execute("DELETE FROM facts WHERE name = 'diverged'")
    assert deck.failures() == [1]
    add_ended(deck, 1, "done", "diverged")
    assert deck.failures() == [1, 2]


def test_a_report_on_many_runs_is_ranked_and_has_their_scores(deck):
    add_runs(deck, 300)
    rows = deck.report()
    assert len(rows) == 270 and rows[-1:] == [rows[269]]
    assert [row.best.value for row in rows] == sorted(row.best.value for row in rows)
    scorers = {row.id: list(row.evaluated_by.values()) for row in rows if row.scores}
    assert scorers == {job: [job + 1] for job in range(9, 300, 10)}


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("items", [[], [{}], [{"a": [1, {"b": float("nan")}]}, "\n", []]])
def test_a_streamed_list_prints_as_a_whole_one_does(capsys, monkeypatch, terminal, items):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    output.print_json(items)
    whole = capsys.readouterr().out
    output.print_json_list(iter(items))
    assert capsys.readouterr().out == whole and len(json.loads(whole)) == len(items)


def test_the_short_list_and_the_status_bar_read_none_of_the_earlier_successes(deck):
    def steps():
        counted = []
        with closing(sqlite3.connect(f"{deck.folder.path}/store-1.db")) as connection:
            connection.set_progress_handler(lambda: counted.append(1), 1)
            store = Reader(connection)
            store.rows(store.recent())
            store.ids(store.failures())
            store.counts([state for state in STATES if state != "done"], 0)
        return len(counted)

    add_ended(deck, 1, "failed", key="sft")
    add_ended(deck, 1, "done", "diverged")
    add_ended(deck, 60)
    before = steps()
    add_ended(deck, 500)
    assert steps() < before + 100


def test_a_watch_follows_a_long_history_through_changes_and_removals(deck):
    add_ended(deck, 300)
    watch = deck.watch()
    assert watch.poll() == deck.rows()
    deck.remove([1, 150, 300])
    add_ended(deck, 300, "failed")
    assert watch.poll() == deck.rows()
    deck.tag(2, 400, add="paper")
    assert [row.id for row in watch.poll() if row.tags] == [2, 400]
