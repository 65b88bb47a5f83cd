import math

from hypothesis import given
from hypothesis import strategies as st

from gpudeck.widgets.drawing.text import plain, width_of
from gpudeck.widgets.metrics.curves import Run, curves_of, metric_groups, smoothed
from gpudeck.widgets.metrics.differences import DifferencesPanel
from gpudeck.widgets.metrics.panel import MetricsPanel
from gpudeck.widgets.metrics.plot import Star, Trace, plot
from tests.support.screens import BEST, Stage, history, job, text_of


def test_thinning_a_long_run_keeps_its_spike():
    records = [{"step": n, "loss": 99.0 if n == 31_337 else 1.0} for n in range(50_000)]
    points = curves_of(records)["loss"].points
    assert len(points) <= 1000
    assert (31_337, 99.0) in points


def test_a_run_that_ends_in_nan_says_so_and_plots_the_rest():
    curve = curves_of([{"step": 1, "loss": 2.0}, {"step": 2, "loss": "NaN"}])["loss"]
    assert curve.points == [(1, 2.0)]
    assert math.isnan(curve.last)


def test_smoothing_does_not_drag_the_start_towards_zero():
    assert [round(y, 9) for _, y in smoothed([(1, 5.0), (2, 5.0)], 0.9)] == [5, 5]


def test_train_goes_with_eval_for_one_run_but_not_in_a_comparison():
    run = Run(job(best=BEST), curves_of(history()))
    assert metric_groups([run]) == [("loss", "eval_loss"), ("grad_norm",)]
    assert metric_groups([run, run]) == [("loss",), ("eval_loss",), ("grad_norm",)]


@given(
    st.lists(st.tuples(st.integers(0, 10**9), st.floats(allow_nan=False, allow_infinity=False))),
    st.integers(24, 60),
    st.integers(1, 12),
    st.booleans(),
)
def test_any_values_plot_within_the_room(points, width, height, log):
    stars = [Star(*point) for point in points[:1]]
    lines = plot([Trace(points, "primary", "A")], stars, width, height, log=log)
    assert lines
    assert all(width_of(line) <= width for line in lines)


def test_a_log_scale_straightens_an_exponential():
    points = [(n, 10.0**n) for n in range(5)]
    rows = [plain(line) for line in plot([Trace(points, "", "o")], [], 46, 6, log=True)]
    assert [row.index("o") for row in rows[:5]] == [45, 35, 26, 16, 6]


async def test_keys_choose_the_metric_and_the_best_step_is_marked():
    async with Stage(panel := MetricsPanel("Metrics")).run_test() as pilot:
        panel.show([Run(job(best=BEST), curves_of(history()))])
        assert "★ best 1.7 at 800" in text_of(panel)
        assert text_of(panel).count("★") == 2
        await pilot.press("j", "l", "s")
        assert "─ grad_norm" in text_of(panel)
        assert "log scale · smoothed 0.6" in text_of(panel)


async def test_a_comparison_lists_only_the_parameters_that_differ():
    async with Stage(panel := DifferencesPanel("")).run_test():
        panel.show([job(id, params={"lr": id / 100, "seed": 0}) for id in (1, 2)])
        assert "0.02" in text_of(panel)
        assert "seed" not in text_of(panel)
