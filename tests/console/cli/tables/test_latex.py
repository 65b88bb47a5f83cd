import math
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.decks import gpudeck
from tests.support.seeds import add_grid, add_run

TEXTS = [
    "a_b&c%d#e",
    "$x^2~{y}",
    r"\input{none}",
    "<a|b>--c",
    "[1]*",
    "!`'\"",
    "é β ż",
    "中文🙂ą\x1b",
]


def test_a_table_holds_the_settings_and_the_chosen_results(deck):
    add_grid(deck)
    add_run(
        deck,
        "python train.py --lr 0.1 --seed 3 --depth 4",
        state="failed",
        point={"lr": 0.1, "seed": 3},
    )
    add_run(deck, "prepare.py")
    flags = "--over seed --format latex --metric test_acc --metric val_loss"
    assert gpudeck("report", *flags.split()).stdout.splitlines()[1:] == [
        r"\begin{tabular}{lrrrl}",
        r"\toprule",
        r"lr & n & final test\_acc & best val\_loss & \\",
        r"\midrule",
        r"$0.2$ & $3$ & $0.500 \pm 0.100$ & $0.500 \pm 0.100$ & \\",
        r"$0.1$ & $3$ & $0.400 \pm 0.436$ & $0.600 \pm 0.436$ & {\footnotesize (1)} \\",
        r"\bottomrule",
        r"\multicolumn{5}{l}{\footnotesize (1) left out: seed 3 (failed)} \\",
        r"\end{tabular}",
    ]
    usual = gpudeck("report", "--over", "seed", "--format", "latex").stdout
    assert r"lr & n & best val\_loss & final test\_acc &" in usual
    assert "Did you mean 'test_acc'" in gpudeck("report", "--metric", "test_ac", code=2).stderr


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX, with booktabs")
def test_a_table_compiles_and_prints_users_text_as_it_is(deck):
    figures = [math.nan, math.inf, -math.inf, -1.5e-7, 1e22, 0, 3, 0.5]
    for text, figure in zip(TEXTS, figures, strict=True):
        for seed in "12":
            line = ["true", f"--text={text}", "--seed", seed]
            add_run(deck, line, [1], final={"f1%_$": figure * int(seed)}, reason=text)
    tables = [
        gpudeck("report", "--format", "latex", *flags.split()).stdout
        for flags in ("--over seed", "", "--wide")
    ]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("t.tex").write_text("\n\\newpage\n".join([start, *tables, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1000:]
    if shutil.which("pdftotext"):
        shown = subprocess.check_output(["pdftotext", "t.pdf", "-"], text=True)
        assert all(each in shown for each in ("b&c%d#e", r"\input{none}", "<a|b>--c", "[1]*"))
