"""Records the README's animation of the console: `.venv/bin/python -m scripts.record_console`.

The jobs are real runs of the tutorial's script on the CPU, and the GPUs are simulated. It needs
tmux, and the fonts that come with matplotlib.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.text import Text

from tests.support.decks import GPUDECK, gpudeck, shut_down
from tests.support.terminal import Tmux

ROOT = Path(__file__).parents[1]
COLUMNS, ROWS = 124, 40
CELL_WIDTH, CELL_HEIGHT, FONT_SIZE = 9, 17, 15
BACKGROUND, FOREGROUND = (18, 18, 18), (208, 208, 208)
FONTS = Path(matplotlib.get_data_path(), "fonts/ttf")
TRAIN = ["python", "train.py", "--steps", "75000", "--log-every", "1500"]
RUNNING_FRAMES = 10  # about this many are kept, however slow the machine is

Frame = tuple[str, str, float]  # the screen, a caption, and the seconds for which it shows


def queue_jobs() -> None:
    """Queue a job that fails, a sweep that is larger than the machine, and a job after it."""
    gpudeck("run", "--name", "typo", "--", "python", "train.py", "--rate", "0.1")
    gpudeck("wait", code=1)
    sweep = ["--name", "fit", "--sweep", "lr=0.0001,0.0003,0.001"]
    gpudeck("run", *sweep, "--", *TRAIN, "--lr", "${lr}")
    gpudeck("run", "--name", "score", "--after", "fit", "--", "python", "train.py")


def act(terminal: Tmux) -> list[Frame]:
    """Use the console, and return what it showed."""
    frames: list[Frame] = []

    def show(caption: str, *keys: str, seconds: float = 3) -> None:
        if keys:
            terminal.press(*keys)
        time.sleep(1.5)
        frames.append((terminal.screen(colours=True), caption, seconds))

    terminal.wait_for("running", "val_loss")
    while "running" in terminal.screen():
        show("Jobs take GPUs as they come free. Progress is read from their logs.", seconds=0.8)
    frames[:] = frames[:: max(1, len(frames) // RUNNING_FRAMES)]
    show("A failed job says why.", "/", "typo", "Enter")
    terminal.press("/", "C-u", "fit", "Enter", "a")
    show("c compares runs.", "c", seconds=4)
    return frames


def draw(screen: str, caption: str) -> Image.Image:
    """Paint a screen cell by cell, with a caption below it."""
    plain, bold, symbols = (
        ImageFont.truetype(FONTS / f"DejaVuSans{name}.ttf", FONT_SIZE)
        for name in ("Mono", "Mono-Bold", "")
    )
    image = Image.new("RGB", (COLUMNS * CELL_WIDTH, (ROWS + 2) * CELL_HEIGHT), BACKGROUND)
    canvas, console = ImageDraw.Draw(image), Console()
    for row, line in enumerate(Text.from_ansi(screen).split()):
        for column, character in enumerate(line.plain):
            style = line.get_style_at_offset(console, column)
            ink = style.color.get_truecolor() if style.color else FOREGROUND
            paper = style.bgcolor.get_truecolor(foreground=False) if style.bgcolor else BACKGROUND
            if style.reverse:
                ink, paper = paper, ink
            x, y = column * CELL_WIDTH, row * CELL_HEIGHT
            canvas.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), tuple(paper))
            braille = "⠀" <= character <= "⣿"  # which the monospaced fonts lack
            font = symbols if braille else bold if style.bold else plain
            canvas.text((x, y - 1), character, tuple(ink), font)
    canvas.text((image.width / 2, (ROWS + 1) * CELL_HEIGHT), caption, "white", bold, anchor="mm")
    return image


def main() -> None:
    """Record on a throwaway deck, and write the GIF."""
    with tempfile.TemporaryDirectory(prefix="tutorial-") as folder:
        shutil.copy(ROOT / "examples/tutorial/train.py", folder)
        os.chdir(folder)
        os.environ.update(
            GPUDECK_HOME=f"{folder}/state",
            GPUDECK_CONFIG=f"{folder}/config.yaml",
            GPUDECK_HOST="box",
            GPUDECK_SIMULATE="2x48GiB",
            OMP_NUM_THREADS="1",
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        )
        try:
            queue_jobs()
            with Tmux(GPUDECK, (COLUMNS, ROWS)) as terminal:
                frames = act(terminal)
        finally:
            shut_down(os.environ["GPUDECK_HOME"])
    images = [draw(screen, caption) for screen, caption, _ in frames]
    # With one palette for all frames, the file holds only what changes between them.
    strip = Image.fromarray(np.vstack(images)).quantize(128, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=strip, dither=Image.Dither.NONE) for image in images)
    durations = [round(seconds * 1000) for *_, seconds in frames]
    path = ROOT / "docs/images/console.gif"
    first.save(path, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


if __name__ == "__main__":
    main()
