import math

from gpudeck.engine.readers.summary.history import HistoryTail, HistoryWriter
from tests.support.runs import read_history


def write_history(path, rows):
    writer = HistoryWriter(path)
    for row in rows:
        writer.add("events", row["step"], row)
    writer.flush()


def test_imported_rows_come_back_as_they_were(tmp_path):
    rows = [{"step": 0, "eval_loss": 2.0}, {"step": 5, "loss": 1.0, "grad_norm": math.inf}]
    write_history(str(tmp_path / "h"), rows)
    assert read_history([str(tmp_path / "absent"), str(tmp_path / "h")]) == rows


def test_a_resumed_attempt_replaces_all_that_came_after_its_checkpoint(tmp_path):
    first, second = str(tmp_path / "1"), str(tmp_path / "2")
    write_history(first, [{"step": n, "loss": 1, "eval_loss": 1} for n in (1, 2, 3, 4)])
    write_history(second, [{"step": 2, "loss": 2}])
    assert read_history([first, second]) == [
        {"step": 1, "loss": 1, "eval_loss": 1},
        {"step": 2, "loss": 2, "eval_loss": 1},
    ]


def test_a_tail_takes_each_row_once_it_is_whole(tmp_path):
    path = tmp_path / "h"
    tail = HistoryTail([str(path)])
    assert not tail.poll()
    path.write_text('{"step": 1, "loss": 1}\nnonsense\n{"step": 2, "loss": 0.')
    assert tail.poll() and tail.rows == [{"step": 1, "loss": 1}]
    assert not tail.poll()
    with path.open("a") as file:
        file.write("25}\n")
    assert tail.poll() and tail.rows[1:] == [{"step": 2, "loss": 0.25}]
    assert tail.poll([str(tmp_path / "another job")]) and tail.rows == []
