"""No byte that a terminal sends may crash the console, or be taken for keys that nobody pressed."""

import random
import subprocess
import sys

import pytest
from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual._xterm_parser import XTermParser

from gpudeck.console.tui.app import ConsoleApp
from gpudeck.console.tui.terminal_input import InputDecoder
from tests.support.screens import shown

STARTS = [b"\x1b", b"\x1b[", b"\x1b[<", b"\x1b[M", b"\x1b[48;", b"\x1bO", b"\x1b]", b"\x1b[200~"]
NUMBERS = [b"", b"0", b"1", b"3", b"35", b"64", b"97:65", b"55296", b"1114112", b"9" * 11, b"-1"]


def decoded(*reads):
    decoder = InputDecoder()
    found = [message for data in reads for message in decoder.feed(data, 0.0)]
    return [*found, *decoder.feed(b"", 60.0)]


def keys(*reads):
    return [message.key for message in decoded(*reads) if isinstance(message, events.Key)]


def noise(seed, count):
    """Random bytes, and sequences with random fields."""
    chance = random.Random(seed)
    for _ in range(count):
        fields = b";".join(chance.choices(NUMBERS, k=chance.randrange(5)))
        sequence = chance.choice(STARTS) + fields + bytes(chance.choices(b"uuMMm~tRA"))
        yield chance.choice([sequence, sequence, b"\x1b[201~", chance.randbytes(4)])


def test_every_key_that_textual_knows_is_still_that_key():
    for sequence in [*ANSI_SEQUENCES_KEYS, "\x1bj", "é語", "\x1b[97;5u", "\x1b[120;;120u"]:
        parser = XTermParser()
        found = [*parser.feed(sequence), *parser.feed("")]
        wanted = [e.key for e in found if isinstance(e, events.Key) and e.key != "<ignore>"]
        assert keys(sequence.encode()) == wanted, sequence


@pytest.mark.parametrize("cut", range(1, 7))
@pytest.mark.parametrize("place", [b"\x85\x2a", b"\xc3\xa9", b"xy", b"\xff\xff"])
def test_a_mouse_report_in_raw_bytes_is_a_move_and_no_key(place, cut):
    data = b"\x1b[MC" + place + b"j"
    move, key = decoded(data[:cut], data[cut:])
    assert (type(move), move.x, move.y) == (events.MouseMove, place[0] - 33, place[1] - 33)
    assert key.key == "j"


def test_raw_mouse_reports_click_and_scroll():
    found = decoded(b"\x1b[M \x85*\x1b[M#\x85*\x1b[Ma\x85*")
    assert [*map(type, found)] == [events.MouseDown, events.MouseUp, events.MouseScrollDown]


@pytest.mark.parametrize(
    "data",
    [
        b"\xe9",
        b"\xff\xfe\x80",
        b"\x1b]11;rgb:dddd/0000/0000\x07",
        b"\x1bP>|xterm(390)\x1b\\",
        b"\x1b[?62;4;22c",
        b"\x1b[97:65;2:1u",
        b"\x1b[99999999999u",
        b"\x1b[48;0;0;0;0t",
        b"\x1b[48;99999;99999;1;1t",
        b"\x1b[" + b"1;" * 40 + b"x",
    ],
)
def test_what_is_no_key_is_dropped_and_the_next_key_is_kept(data):
    assert [message.key for message in decoded(b"k", data, b"j")] == ["k", "j"]


def test_a_paste_is_text_however_it_is_cut():
    data = "\x1b[200~xy é\x1b[A\n\x1b[201~j".encode()
    paste, key = decoded(*(data[at : at + 1] for at in range(len(data))))
    assert (paste.text, key.key) == ("xy é\x1b[A\n", "j")


@pytest.mark.parametrize("start", [b"\x1b[200~abc", b"\x1b]11;rgb", b"\x1b[MC", b"\x1b[1;"])
def test_what_never_ends_does_not_swallow_later_keys(start):
    decoder = InputDecoder()
    found = [*decoder.feed(start, 0), *decoder.feed(b"", 5), *decoder.feed(b"j", 6)]
    assert [message.key for message in found if isinstance(message, events.Key)] == ["j"]


def test_random_bytes_raise_nothing():
    for seed in range(20):
        assert decoded(*noise(seed, 300), random.Random(seed).randbytes(1000))


@pytest.mark.parametrize("opening", ["", "/", "n"])
async def test_the_console_takes_whatever_random_bytes_become(deck, opening):
    app = ConsoleApp(deck)
    never = {"enter", "q", "escape", "ctrl+c", "ctrl+q", "ctrl+z"}  # they would queue, or leave
    async with app.run_test(size=(100, 30)) as pilot:
        await pilot.press(*opening)
        for message in decoded(*noise(opening, 200)):
            if getattr(message, "key", None) not in never:
                app._driver.process_message(message)
        await pilot.pause()
        await pilot.press("escape", "escape", "escape", "question_mark")
        await shown(app, "Queue a new job")


NEVER_STOPPED = """
import asyncio, threading
from textual.app import App
from gpudeck.console.tui.terminal_input import TolerantDriver
async def start():
    threading.Thread(target=TolerantDriver(App()).run_input_thread).start()
asyncio.run(start())
"""


def test_a_reader_that_is_never_stopped_does_not_keep_the_console_alive():
    words = [sys.executable, "-c", NEVER_STOPPED]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
