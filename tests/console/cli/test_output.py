"""Tables fit a narrow terminal, and are whole in a pipe."""

from gpudeck.console.cli import output, run_summary

HEADER = "ID", "NAME", "PROGRESS", "NOTE"
NOTE = "needs 4 GPUs, 3 free; GPU 3 is used by another user's process"
ROWS = [("1", "a-name-of-some-length", "1000/2554, 31m left", ""), ("2", "big", "", NOTE)]


def test_a_note_moves_into_empty_cells_before_it_is_cut(capsys, monkeypatch):
    output.print_table(HEADER, ROWS)
    assert capsys.readouterr().out.endswith(f"{NOTE}\n")
    monkeypatch.setattr(output, "terminal_width", lambda: 60)
    output.print_table(HEADER, ROWS)
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) == 60
    assert lines[2].endswith("needs 4 GPUs, 3 free; GPU 3 is...")


def test_advice_wraps_under_itself_and_a_command_stays_whole(capsys, monkeypatch):
    monkeypatch.setattr(run_summary, "terminal_width", lambda: 50)
    run_summary.print_lines(iter([("Command", NOTE), ("Advice", NOTE)]))
    assert capsys.readouterr().out.splitlines() == [
        f"Command  {NOTE}",
        "Advice   needs 4 GPUs, 3 free; GPU 3 is used by",
        "         another user's process",
    ]
