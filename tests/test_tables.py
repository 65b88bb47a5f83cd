"""The manual's tables of options, keys and settings say what the declarations say."""

import pytest

from gpudeck.console.cli.arguments import Flag
from scripts.write_tables import DOCS, PAGES, current_text, flag_table


@pytest.mark.parametrize("page", PAGES)
def test_the_tables_are_current(page):
    written = (DOCS / page).read_text(encoding="utf-8")
    assert written == current_text(page), "Run: python scripts/write_tables.py"


def test_help_stays_text_and_its_default_gets_a_column():
    flag = Flag("out_name", "Like *.gguf|${x}, or `a*` (default: <none>)", "A|B", repeat=True)
    assert flag_table([flag]).splitlines() == [
        "| Option | Meaning | Default |",
        "|---|---|---|",
        r"| `--out-name A\|B`… | Like \*.gguf\|\${x}, or `a*` | \<none> |",
    ]
