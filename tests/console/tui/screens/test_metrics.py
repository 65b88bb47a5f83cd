from pathlib import Path

from gpudeck.console.tui.screens.metrics import MetricsScreen
from tests.support.screens import shown, until
from tests.support.seeds import add_grid, add_run


async def test_a_comparison_is_averaged_and_written_to_files(deck, console):
    add_grid(deck)
    add_run(deck, "python train.py --lr 0.2 --seed 3 --depth 4", [0], state="failed")
    Path("t.tex").write_text("mine")
    async with console((80, 24)) as pilot:
        app = pilot.app
        await app.push_screen(MetricsScreen([job.ref for job in deck.rows()]))
        await shown(app, "fit-lr0.1-seed0")
        await pilot.press("a")
        await shown(app, "over seed", "0.500 ± 0.100", "left out: seed 3 (failed)")
        await pilot.press("w", *"a.svg", "enter")
        await until(Path("a.svg").exists)
        assert "over seed, n=3" in Path("a.svg").read_text()
        await pilot.press("w", *"t.tex", "enter")
        await shown(app, "Replace t.tex?")
        assert Path("t.tex").read_text() == "mine"
        await pilot.press("y")
        await until(lambda: r"0.500 \pm 0.100" in Path("t.tex").read_text())
        await pilot.press("W", "enter")
        await until(Path("curves.csv").exists)
        assert Path("curves.csv").read_text().startswith("job,step,val_loss\n1,1,2.0\n")
        await pilot.press("a")
        await shown(app, "What differs")


async def test_it_asks_for_a_parameter_that_it_cannot_guess(deck, console):
    refs = [str(add_run(deck, f"train.py --fold {n}", [n])) for n in (1, 3)]
    async with console() as pilot:
        await pilot.app.push_screen(MetricsScreen(refs))
        await shown(pilot.app, "fold")
        await pilot.press("a", "enter")
        await shown(pilot.app, "No run has the parameter 'seed'")
        await pilot.press("a", *"fold", "enter")
        await shown(pilot.app, "over fold", "2.000 ± 1.414")


async def test_a_comparison_shows_that_the_code_differs(deck, console):
    refs = [str(add_run(deck, "train.py", [1], code=code)) for code in ("0ldc0de", "newc0de")]
    async with console() as pilot:
        await pilot.app.push_screen(MetricsScreen(refs))
        await shown(pilot.app, "code id", "0ldc0de", "newc0de")
