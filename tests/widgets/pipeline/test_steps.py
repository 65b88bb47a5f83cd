from gpudeck.engine.model.wait import Wait
from gpudeck.widgets.pipeline.panel import PipelinePanel
from gpudeck.widgets.pipeline.steps import Pipeline
from tests.support.screens import Stage, row, text_of


def after(*ids, mode="done"):
    return (Wait(mode, tuple(map(str, ids))),)


def test_a_step_comes_after_all_that_it_waits_for_even_if_it_is_older():
    rows = [row(id, name=name) for id, name in enumerate("dabc", 1)]
    pipeline = Pipeline(rows, {"1": after(3, 4), "3": after(2), "4": after(2)})
    assert [step.branch + step.name for step in pipeline.steps] == ["a", "├ b", "└ c", "  └ d"]


def test_sweeps_that_wait_for_each_other_are_both_listed():
    rows = [row(1, sweep="a"), row(2, sweep="b"), row(3, sweep="a"), row(4, sweep="b")]
    pipeline = Pipeline(rows, {"2": after(1), "3": after(2), "4": after(2, 99)})
    assert [step.name for step in pipeline.steps] == ["a", "b"]


def test_only_a_job_whose_end_matters_is_blamed():
    states = ["failed", "done", "cancelled", "blocked", "blocked"]
    rows = [row(id, state) for id, state in enumerate(states, 1)]
    harmless = after(1, mode="ended") + after(1, 2, mode="best")
    pipeline = Pipeline(rows, {"4": harmless + after(3), "5": after(4, mode="ended")})
    assert pipeline.culprit(rows[4:]).id == 3


async def test_hundreds_of_jobs_are_readable_in_a_small_terminal():
    points = [row(id, "done", sweep="sft") for id in range(1, 501)]
    chain = [row(id, name=f"stage{id}") for id in range(501, 801)]
    waits = {str(id): after(id - 1) for id in range(502, 801)}
    waits["501"] = after(*range(1, 501), mode="best") + after("slurm:4411")
    async with Stage(panel := PipelinePanel("Pipeline", points[7])).run_test(
        size=(80, 22)
    ) as pilot:
        panel.show(Pipeline([*points, *chain], waits))
        assert "▌▸ sft ×500" in text_of(panel)
        await pilot.press("j")
        assert "Waits for best of sft, slurm:4411" in text_of(panel)
        await pilot.press("G")
        assert "#800 stage800" in text_of(panel) and "301/301" in text_of(panel)
        await pilot.press("g", "f", "j", "j", "f")
        assert panel.step.name == "sft" and "1/301" in text_of(panel)
