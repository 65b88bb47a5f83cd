"""The console in a real tmux, and over a real SSH connection."""

import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from gpudeck.console.tui.terminal import locale_is_utf8
from gpudeck.console.tui.themes import default_theme
from tests.support.decks import GPUDECK, wait_until
from tests.support.terminal import SSHD, SshServer, Tmux

PANELS = ("1 Queue", "2 GPUs", "3 Log", "4 Memory")


def in_tmux(test):
    return pytest.mark.slow(pytest.mark.skipif(not shutil.which("tmux"), reason="no tmux")(test))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("environment", "utf8"),
    [
        ({"LANG": "en_GB.UTF-8"}, True),
        ({"LC_CTYPE": "C.utf8", "LANG": "C"}, True),
        ({"LC_ALL": "C", "LANG": "en_GB.UTF-8"}, False),
        ({"LANG": "de_DE.ISO-8859-1"}, False),
        ({}, False),
    ],
)
def test_the_locale_decides_between_unicode_and_ascii(environment, utf8):
    assert locale_is_utf8(environment) is utf8


def test_the_theme_suits_the_terminal():
    assert default_theme("standard", {}) == "terminal"
    assert default_theme("256", {"COLORFGBG": "0;15"}) == "gpudeck-light"
    assert default_theme("truecolor", {"COLORFGBG": "15;0"}) == "gpudeck"


@in_tmux
def test_a_job_never_notices_a_lost_ssh_connection(deck, tmp_path):
    if not SSHD:
        pytest.skip("no sshd")
    ours = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("GPUDECK_")]
    console = shlex.join(["env", "LANG=C.UTF-8", *ours, *GPUDECK])
    remote = f"cd {tmp_path} && echo $$ > pid && exec {console}"
    counts = 'n=0; while :; do n=$((n+1)); echo "try $GPUDECK_ATTEMPT tick $n"; sleep 0.2; done'
    with SshServer(tmp_path / "ssh") as server:
        with Tmux(server.command(remote)) as terminal:
            terminal.wait_for("No jobs yet", *PANELS)
            terminal.type(f"n{counts}")
            terminal.wait_for("✓ ready")
            terminal.press("Enter")
            terminal.wait_for("1 running", "try 1 tick", "following")
            terminal.type("xy")
            terminal.wait_for("1 cancelled")
            terminal.type("r")
            terminal.wait_for("1 running", "try 2 tick")
            before = deck.job("1")
            first = psutil.Process(int((tmp_path / "pid").read_text()))
            os.kill(terminal.pid, signal.SIGKILL)  # the ssh client
            wait_until(lambda: gone(first))
        ticks = len(Path(before.log).read_text().splitlines())
        wait_until(lambda: f"tick {ticks + 5}\n" in Path(before.log).read_text())
        with Tmux(server.command(remote)) as terminal:
            screen = terminal.wait_for("1 running", "try 2 tick")
            assert int(re.findall(r"tick (\d+)", screen)[-1]) >= ticks + 5
    after = deck.job("1")
    assert (after.state, after.attempt, after.pid) == ("running", 2, before.pid)
    lines = Path(after.log).read_text().splitlines()
    assert lines == [f"try 2 tick {n + 1}" for n in range(len(lines))]


@in_tmux
def test_the_console_leaves_with_its_terminal_even_if_nobody_sends_sighup(deck):
    with Tmux(["sh", "-c", f"trap '' HUP; {shlex.join(GPUDECK)}; true"]) as terminal:
        terminal.wait_for("No jobs yet")
        (console,) = psutil.Process(terminal.pid).children()
    wait_until(lambda: gone(console))


@in_tmux
def test_a_driver_that_hangs_stops_neither_the_keys_nor_quitting(deck, nvml):
    nvml('gpu name="NVIDIA H100" util=97', "proc pid=1 mem=400")
    with Tmux(GPUDECK) as terminal:
        terminal.wait_for("H100", "97%")
        console = psutil.Process(terminal.pid)
        nvml("system delay=600000", 'gpu name="NVIDIA H100"')
        terminal.wait_for("answer")
        terminal.type("?")
        terminal.wait_for("Queue a new job")
        terminal.type("qq")
        wait_until(lambda: gone(console))


@in_tmux
def test_two_consoles_agree_and_both_survive_resizes(deck):
    deck.run("echo released; sleep 600", hold=True)
    with Tmux(GPUDECK) as one, Tmux(GPUDECK, (250, 70)) as other:
        one.wait_for("1 held", *PANELS)
        other.wait_for("1 held", *PANELS, "5 Metrics")
        one.type("h")
        other.wait_for("1 running", "│ released")
        other.resize(60, 15)
        other.wait_for("1 Queue", "│ released", "q quit", without=["2 GPUs"])
        other.type("2")
        other.wait_for("2 GPUs", without=["3 Log"])
        one.resize(5, 3)
        other.type("xy")
        other.wait_for("1 cancelled")
        one.resize(200, 50)
        one.wait_for("1 cancelled", *PANELS, "5 Metrics")


@in_tmux
@pytest.mark.parametrize(
    ("environment", "forbidden"),
    [
        ({"LC_ALL": "C"}, r"[^\x00-\x7f]"),
        ({"NO_COLOR": "1"}, r"\x1b\[([\d;]*;)?([349][0-7]|[34]8)[;m]"),
        ({"TERM": "screen"}, r"[34]8;[25];"),
        ({}, r"[34]8;2;"),
    ],
    ids=["ascii", "no-colour", "16-colours", "256-colours"],
)
def test_a_terminal_gets_only_what_it_can_show(deck, environment, forbidden):
    deck.run(r"printf '\033]0;owned\007\033[38;2;9;99;9mcaf\303\251 green\n'; sleep 600")
    with Tmux(GPUDECK, **environment) as terminal:
        terminal.wait_for("1 running", " green", *PANELS)
        assert not re.search(forbidden, terminal.screen(colours=True))
        terminal.type("n")
        terminal.wait_for("New job")
        assert not re.search(forbidden, terminal.screen(colours=True))
        assert "owned" not in terminal("display", "-p", "#{pane_title}")


@in_tmux
def test_keys_come_from_the_settings_and_a_copy_reaches_tmux(deck):
    settings = "theme: nrod\nkeys: {job.copy: C, job.cancel: X, job.cancle: K}\n"
    deck.run(["echo", "copy me"], hold=True)
    Path(os.environ["GPUDECK_CONFIG"]).write_text(settings)
    with Tmux(GPUDECK, (120, 30)) as terminal:
        terminal.wait_for("1 held", "X cancel", "'nord'?", "'job.cancel'?")
        terminal.type("C")
        wait_until(lambda: terminal("show-buffer", check=False) == "echo 'copy me'")


@in_tmux
def test_the_console_shows_though_stderr_is_redirected(deck):
    with Tmux(["sh", "-c", f"exec {shlex.join(GPUDECK)} 2>/dev/null"]) as terminal:
        assert "No jobs yet" in terminal.wait_for(*PANELS, "No jobs yet")


@in_tmux
def test_bytes_that_are_not_utf8_do_not_end_the_console(deck):
    with Tmux(GPUDECK, (140, 40)) as terminal:
        terminal.wait_for("No jobs yet")
        terminal.press("-H", *b"\x1b[MC\x85*\xe9\xff\x1b[97:65u?".hex(" ").split())
        assert "Traceback" not in terminal.wait_for("Queue a new job")


@in_tmux
def test_o_opens_a_shell_in_the_job_and_comes_back(deck):
    deck.run("echo ready; sleep 99", env={"MINE": "of-the-job"})
    with Tmux(GPUDECK, SHELL="/bin/sh") as terminal:
        terminal.wait_for("o shell", "ready")
        terminal.press("o")
        terminal.wait_for("returns to the console", without=PANELS)
        terminal.type("echo $MINE")
        terminal.press("Enter")
        terminal.wait_for("of-the-job")
        terminal.type("exit")
        terminal.press("Enter")
        terminal.wait_for(*PANELS)
