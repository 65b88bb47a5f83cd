import pytest

from gpudeck.engine.model.figures import Figure, Ranking
from gpudeck.engine.model.state import STATES
from gpudeck.widgets.drawing.ascii import to_ascii
from gpudeck.widgets.queue.panel import QueuePanel
from tests.support.screens import NOW, Stage, busy_queue, row, screen_text, text_of


@pytest.fixture
async def stage():
    async with Stage(QueuePanel("Queue")).run_test(size=(80, 14)) as pilot:
        pilot.app.widget.show(busy_queue(), NOW)
        yield pilot, pilot.app.widget


async def test_the_cursor_stays_on_its_job_as_rows_change(stage):
    _, queue = stage
    queue.select(row(13))
    rows = [row(13, "done") if each.id == 13 else each for each in busy_queue()]
    queue.show([*rows, *(row(id, "running") for id in range(20, 60))], NOW)
    assert queue.job.id == 13
    assert "▌ 13" in text_of(queue)


async def test_the_cursor_goes_to_a_neighbour_when_its_job_is_removed(stage):
    _, queue = stage
    queue.select(row(14))
    queue.show([each for each in busy_queue() if each.id != 14], NOW)
    assert queue.job.id == 9


async def test_a_roaming_cursor_leaves_an_ended_job_until_it_is_moved_by_hand(stage):
    pilot, queue = stage
    await pilot.press("R")
    queue.show([row(12, "done"), row(13, "running")], NOW)
    assert queue.job.id == 13
    await pilot.press("j")
    queue.show([row(12, "done"), row(13, "done"), row(14, "running")], NOW)
    assert queue.job.id == 12


async def test_folding_leaves_the_cursor_on_the_heading_which_stands_for_its_jobs(stage):
    pilot, queue = stage
    await pilot.press("f")
    assert "sft-lr3e-06" not in text_of(queue)
    assert [job.id for job in queue.chosen] == [12, 11]
    await pilot.press("f")
    assert "sft-lr3e-06" in text_of(queue)


async def test_marks_outrank_the_cursor_and_go_with_their_jobs(stage):
    pilot, queue = stage
    await pilot.press("space", "space")
    assert {job.id for job in queue.chosen} == {11, 12}
    queue.show([each for each in busy_queue() if each.id != 11], NOW)
    assert queue.marks == {"12"}


async def test_marking_all_takes_only_what_the_filter_shows(stage):
    pilot, queue = stage
    queue.adjust(filter="state:running")
    await pilot.press("a")
    assert queue.marks == {"12", "13"}


async def test_the_end_of_ten_thousand_jobs_is_one_key_away(stage):
    pilot, queue = stage
    queue.show([row(id) for id in range(1, 10_001)], NOW)
    await pilot.press("G")
    assert "10,000/10,000" in screen_text(pilot.app)
    assert queue.job.id == 10_000


async def test_every_state_is_told_in_words_even_in_ascii(stage):
    _, queue = stage
    queue.show([row(id, state) for id, state in enumerate(STATES)], NOW)
    assert all(state in to_ascii(text_of(queue)) for state in STATES)


async def test_an_empty_queue_says_what_to_do(stage):
    _, queue = stage
    queue.show([], NOW)
    assert "gpudeck run --" in text_of(queue)


async def test_it_says_when_the_queue_should_finish(stage):
    _, queue = stage
    queue.show(busy_queue(), NOW, finish_time=NOW + 7500)
    assert "in 2h05m" in text_of(queue)


async def test_a_plain_array_starts_as_one_folded_row_and_stays_as_the_user_leaves_it(stage):
    pilot, queue = stage
    task = row(4411, name="folds", host="slurm", managed=False, sweep="folds [4411]")
    tasks = [task._replace(remote_id=f"4411_{index}") for index in range(5000)]
    queue.show(tasks, NOW)
    (line,) = [line for line in text_of(queue).splitlines() if "folds" in line]
    assert "slurm:4411 ▸ folds" in line
    assert "5,000 tasks" in line
    assert len(queue.chosen) == 5000
    await pilot.press("f", "j", "j", "j")
    queue.show(tasks[1:], NOW)
    assert queue.job.ref == "slurm:4411_2"


async def test_the_cursor_stays_on_its_job_as_a_sweep_is_ranked_anew(stage):
    pilot, queue = stage
    points = [row(id, "running", sweep="sft") for id in range(1, 41)]
    queue.show(points, NOW)
    queue.select(points[2])
    places = {str(id): 40 - id for id in range(2, 41)}
    queue.show_figures({}, {(None, "sft"): Ranking(places=places)})
    assert "▌  3" in text_of(queue)
    queue.show([*points, row(41)], NOW)
    assert queue.job.id == 3
    await pilot.press("j", "j")
    assert queue.job.id == 1  # it has no result


async def test_columns_that_do_not_fit_are_counted_and_scrolled_to(stage):
    pilot, queue = stage
    figures = tuple(Figure("param", f"a_long_name_{n}") for n in range(4))
    queue.adjust(columns=figures)
    queue.show_figures({"11": {figures[0]: "[b]\x1b[2J"}}, {})
    assert all(text in text_of(queue) for text in ("2 more columns", "[b] ", "CUDA out"))
    await pilot.press("right", "right", "right")
    assert "a_long_name_2 a_long_name_3" in text_of(queue)
