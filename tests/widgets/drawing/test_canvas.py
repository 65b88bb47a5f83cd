from textual.geometry import Region

from gpudeck.widgets.drawing.canvas import Canvas
from tests.support.screens import Stage, screen_text


class Words(Canvas):
    words = ("one", "two", "three")

    def draw(self, width, height):
        return [[(word, "")] for word in self.words]


async def test_only_the_cells_that_changed_are_repainted(monkeypatch):
    canvas = Words()
    async with Stage(canvas).run_test(size=(40, 5)) as pilot:
        await pilot.pause()
        repainted = []
        monkeypatch.setattr(canvas, "refresh", lambda *regions: repainted.append(regions))
        canvas.redraw()
        canvas.words = ("one", "twenty", "three")
        canvas.redraw()
        assert repainted == [(Region(0, 1, 6, 1),)]
        monkeypatch.undo()


async def test_markup_is_text():
    canvas = Words()
    canvas.words = ("ckpt [/tmp/x]", "run[bold]")
    async with Stage(canvas).run_test() as pilot:
        assert screen_text(pilot.app).split() == ["ckpt", "[/tmp/x]", "run[bold]"]


async def test_a_row_is_rendered_again_only_after_it_or_its_style_has_changed():
    canvas, everything = Words(), Region(0, 0, 40, 3)
    async with Stage(canvas).run_test(size=(40, 5)) as pilot:
        await pilot.pause()
        before = canvas.render_lines(everything)
        canvas.words = ("one", "twenty", "three")
        canvas.redraw()
        after = canvas.render_lines(everything)
        assert [row.text.strip() for row in after] == list(canvas.words)
        assert after[0] is before[0]
        pilot.app.theme = "gruvbox"
        await pilot.pause()
        assert list(canvas.render_lines(everything)[0]) != list(before[0])
