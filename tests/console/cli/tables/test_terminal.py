import pytest
from rich.cells import cell_len

from gpudeck.console.main import main
from tests.support.seeds import add_grid, add_run


@pytest.fixture
def printed(capsys, monkeypatch):
    def run(width, *flags):
        monkeypatch.setenv("COLUMNS", str(width))
        assert main(["report", *flags]) == 0
        out, err = capsys.readouterr()
        assert max(map(cell_len, (out + err).splitlines())) <= width
        return out, err

    return run


def test_a_narrow_table_drops_costs_before_results_and_says_so(deck, printed):
    add_grid(deck)
    out, err = printed(200)
    assert "fit-lr0.1-seed0" in out and "time" in out and not err
    out, err = printed(48)
    assert out.splitlines()[2].split() == ["1", "0.1", "0", "0.1", "0.9", "0.6"]
    assert "--wide adds best step, time" in err
    assert "time" in printed(48, "--wide")[0]


@pytest.mark.parametrize("flags", [(), ("--wide",), ("--over", "seed")])
@pytest.mark.parametrize("width", [40, 80])
def test_a_report_of_any_width_fits_and_loses_no_parameter_or_note(deck, printed, width, flags):
    for n in range(3):
        params = [f"--option-{k}=值{k}x{n}" for k in range(12)]
        line = ["true", "--seed=1", f"--{'long' * 30}=/{'数据/' * 30}{n}", *params]
        add_run(deck, line, [0.25 + n], name="名" * 60, reason="ran with " + "a/" * 60 + " end")
    out, _ = printed(width, *flags)
    assert all(f"值{k}x{n}" in out for k in range(12) for n in range(3))
    assert out.count("end\n") == 3 and "2.25" in out.split("\n\n")[0]


def test_code_tags_and_notes_have_columns_where_they_tell_something(deck, printed):
    add_run(deck, "train.py", [1], code="aa")
    assert not {"code", "tags"} & set(printed(200)[0].split())
    deck.tag(add_run(deck, "train.py", [1], code="bb"), add="paper")
    assert {"aa", "bb", "paper"} <= set(printed(200)[0].split())
