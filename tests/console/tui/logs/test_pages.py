import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudeck.console.tui.logs.file import LogLines
from gpudeck.console.tui.logs.pages import Pager
from gpudeck.console.tui.logs.search import find, offset_of_line
from gpudeck.engine.lookup.log_file import LogFile


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Writes a log, and returns its pager."""
    path = tmp_path_factory.mktemp("logs") / "log"
    pagers = []

    def write(data):
        path.write_bytes(data)
        while pagers:
            pagers.pop().file.close()
        pagers.append(pager := Pager(LogLines(LogFile(str(path)))))
        pager.refresh()
        return pager

    write.path = path
    yield write
    pagers.pop().file.close()


def texts(page):
    return [line.text.rstrip() for line in page.lines]


def append(log, pager, data):
    with open(log.path, "ab") as file:
        file.write(data)
    return pager.refresh()


def search(pager, text, start=0, backwards=False):
    return find(pager.file, text, start, backwards=backwards, abandoned=lambda: False)


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        (b"one\r\ntwo\r\n", ["one", "two"]),
        (b"\r 10%\r 50%\r 90%\r100%", ["100%"]),
        (b"a long line\r1\r2\r3\rshort", ["shortg line"]),
        (b"a long line\r\x1b[Kshort", ["short"]),
        (b"abc\b\bX\ty", ["aXc     y"]),
        (b"a\nb\n\x1b[2A\x1b[2KA\nB\nC\n", ["A", "B", "C"]),
        (b"\x1b]0;title\x07a\x1b[2J\x1b[H\x1b[?25lb\x00\x1b(B", ["ab"]),
        (b"\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", ["link"]),
        (b"caf\xe9 \xff ok\n", ["caf\ufffd \ufffd ok"]),
        (b"\x1b[99999999999Cx", [" " * 1024 + "x"]),
    ],
)
def test_a_log_reads_as_on_a_terminal(log, data, shown):
    assert texts(log(data).tail()) == shown


def test_thousands_of_nested_redraws_collapse_and_leave_what_came_before(log):
    redraws = b"".join(b"\n\reval %4d\x1b[A" % n for n in range(5000))
    pager = log(b"start\n\rtrain 1" + redraws)
    assert texts(pager.tail()) == ["start", "train 1", "eval 4999"]
    assert texts(pager.around(0)) == ["start", "train 1", "eval 4999"]


def test_colours_are_kept_across_lines_and_blinking_is_not(log):
    first, second = log(b"a\x1b[5;31mb\nc\x1b[0md").tail().lines
    assert [(text, str(ink)) for text, ink in first.spans()] == [("a", ""), ("b", "color(1)")]
    assert [(text, str(ink)) for text, ink in second.spans()] == [("c", "color(1)"), ("d", "")]


pieces = st.sampled_from([b"ab", b"\n", b"\r", b"\x1b[A", b"\x1b[31m", b"\x1b[K", "█".encode()])


@given(st.lists(pieces, max_size=30).map(b"".join), st.integers(1, 7))
def test_following_a_log_as_it_grows_ends_like_reading_it_whole(log, data, step):
    whole = log(data).tail()
    pager = log(b"")
    for start in range(0, len(data), step):
        append(log, pager, data[start : start + step])
        pager.tail()
    assert pager.tail() == whole


@given(st.binary(max_size=200) | st.text("\x1b[];0123458mAKJ\r\n\b²x", max_size=60).map(str.encode))
def test_no_bytes_put_a_control_character_on_a_page(log, data):
    pager = log(data)
    for line in pager.tail().lines + pager.around(len(data) // 2).lines:
        assert not set(line.text) & set(map(chr, [*range(32), *range(127, 160)]))
        assert "".join(text for text, _ in line.spans()) == line.text


@pytest.mark.parametrize("new", [b"new\n", b"a new log that is longer than the old\n"])
def test_a_log_that_is_cut_and_rewritten_is_read_afresh(log, new):
    pager = log(b"old one\nold two\n")
    pager.tail()
    os.truncate(log.path, 0)
    assert append(log, pager, new)
    assert texts(pager.tail()) == [new.decode().strip()]


def test_a_100_mb_line_shows_its_ends_and_is_scanned_once(log, monkeypatch):
    pager = log(b"before\nstart")
    os.truncate(log.path, 100 * 2**20)
    append(log, pager, b"end")
    assert texts(pager.tail()) == ["before", "start … 100M left out … end"]
    read, sizes = pager.file.read, []
    monkeypatch.setattr(pager.file, "read", lambda a, b: sizes.append(b - a) or read(a, b))
    append(log, pager, b"ing\nafter\n")
    assert texts(pager.tail())[1:] == ["start … 100M left out … ending", "after"]
    assert sum(sizes) < 2**20


def test_a_bar_that_never_ended_its_line_shows_its_last_state(log):
    assert texts(log(b"".join(b"\r%7d it" % n for n in range(200_000))).tail()) == [" 199999 it"]


def test_a_page_surrounds_any_offset(log):
    page = log(b"".join(b"line %05d\n" % n for n in range(50_000))).around(11 * 25_000 + 3)
    assert texts(page) == [f"line {n:05}" for n in range(24_700, 25_301)]
    assert all(line.offset == 11 * int(line.text[5:]) for line in page.lines)


def test_search_goes_both_ways_and_round_the_end(log):
    filler = b"filler\n" * 100_000
    pager = log(b"Needle\n" + filler + b"needle\n" + filler)
    second = 7 + len(filler)
    assert search(pager, "needle", 7) == second
    assert search(pager, "needle", second + 7) == 0
    assert search(pager, "needle", second, backwards=True) == 0
    assert search(pager, "needle", 0, backwards=True) == second
    assert search(pager, "Needle", 7) == 0
    assert search(pager, "n.*e") is None
    assert offset_of_line(pager.file, 100_002) == second


def test_search_finds_what_is_shown_not_what_is_in_the_bytes(log):
    pager = log("loss 1\rwiped!\n\x1b[1mloss\x1b[0m 1\nÉCHEC\n".encode())
    assert search(pager, "loss 1") == 14
    assert search(pager, "échec") == 29
    assert search(pager, "[1m") is None
