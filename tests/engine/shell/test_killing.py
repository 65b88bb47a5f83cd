"""Only what a script really kills is excused, however that then ends."""

import os
import shutil
import sys

import pytest

from tests.support.projects import write_files
from tests.support.shells import CRASH, assert_as_in_the_shell, outcome

SERVER = """
    import os, signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.1), sys.exit(1)))
    with open("pid", "w") as file:
        file.write(str(os.getpid()))
    open("up", "w").close()
    time.sleep(20)
    open("went-on", "w").close()
"""
UP = "until [ -e up ]; do sleep 0.02; done"


def dies_of(number):
    code = f"import os; open('up', 'w'); os.kill(os.getpid(), {number})"
    return f'{sys.executable} -c "{code}"'


def with_server(folder, text):
    """Return the text with a server whose name no other process on the machine has."""
    name = f"server-{os.urandom(6).hex()}.py"
    write_files({folder / name: SERVER, folder / "stop.sh": "kill $(cat pid)"})
    write_files({folder / "serve.sh": f"{sys.executable} {name} 2>&1 | tee log; echo ended"})
    return text.format(server=f"{sys.executable} {name}", up=UP, name=name)


@pytest.mark.parametrize(
    "text",
    [
        "{server} & S=$!; {up}; kill $S; wait; echo end",
        "{server} & S=$!; {up}; kill -s TERM $S; wait $S; echo end",
        "{server} & {up}; kill -9 $!; wait $!; wait",
        "{server} & {up}; kill -KILL $!; sleep 0.3",
        "{server} & {up}; pkill -f {name}; wait",
        "{server} & {up}; pkill -9 -P $$; wait",
        "{server} & {up}; cat pid | xargs -r kill; wait",
        "{server} & {up}; env kill $!; wait",
        "{server} & {up}; command kill $!; wait",
        "{server} & {up}; sh stop.sh; wait",
        "setsid {server} & {up}; kill -TERM -$!; wait",
        "{server} & trap 'kill $!' USR1; {up}; kill -USR1 $$; sleep 0.3; wait",
        "{server} 2>&1 | tee log & {up}; pkill -f {name}; wait",
        "{server} 2>&1 | tee log & {up}; pkill -P $$; wait",
        "(cd . && {server} | cat) & {up}; kill $(cat pid); wait",
        "serve() {{ {server} | cat; }}; serve & {up}; kill $(cat pid); wait",
        "sh serve.sh & {up}; kill $(cat pid); wait",
    ],
)
def test_a_server_that_the_script_ends_fails_nothing(shell, tmp_path, text):
    write_files({tmp_path / "job.sh": with_server(tmp_path, text)})
    assert outcome([shell, "job.sh"], tmp_path)[0] == 0
    assert not (tmp_path / "went-on").exists()


@pytest.mark.parametrize("shell", ["bash", "zsh"], indirect=True)
@pytest.mark.parametrize("launch", ["{server}", "{server} | cat"])
def test_a_server_may_be_named_by_its_job(shell, tmp_path, launch):
    text = with_server(tmp_path, launch + " & {up}; kill %1; wait %1; echo end")
    assert outcome([shell, "-c", text], tmp_path)[0] == 0
    assert not (tmp_path / "went-on").exists()


@pytest.mark.parametrize("number", [9, 15])
@pytest.mark.parametrize(
    "text",
    [
        "{trainer} & wait",
        "sleep 9 & m=$!; {trainer} & {dead}; kill -{number} $m; wait",
        "sleep 9 & m=$!; {trainer} 2>&1 | tee log & {dead}; kill -{number} $m; wait",
        "sleep 9 & m=$!; {trainer} & t=$!; wait $t; kill -{number} $m",
        "sleep 9 & m=$!; kill -{number} $m; {trainer} & wait %%; true",
        "sleep 9 & {trainer} | cat & {dead}; pkill -{number} -P $$; wait",
        "{trainer} & t=$!; {dead}; kill -{number} $t; wait",
    ],
)
def test_a_trainer_that_something_else_kills_fails_the_job(shell, tmp_path, text, number):
    text = text.format(trainer=dies_of(number), number=number, dead=f"{UP}; sleep 0.2")
    assert outcome([shell, "-c", text], tmp_path)[0] == 128 + number


@pytest.mark.parametrize(
    "text",
    [
        "{late} & kill -0 $!; kill -CONT $!; wait",
        "nohup {late} & sleep 0.1; kill -HUP $!; wait",
        "(sleep 9 & echo $! >pid; {late}) & sleep 0.1; kill $(cat pid); wait",
        "exec > >(cat); sleep 9 & m=$!; {late} & kill $m; wait $!; true",
        "{crash} | cat & sleep 0.2; kill -9 $(jobs -p); true",
    ],
)
def test_a_signal_that_does_not_end_the_trainer_excuses_no_crash(tmp_path, text):
    text = text.format(late="sh -c 'sleep 1; exit 3'", crash=CRASH)
    assert outcome(["bash", "-c", text], tmp_path)[0] == 3


def test_a_trainer_in_the_foreground_that_a_watchdog_ends_fails_the_job(shell, tmp_path):
    text = with_server(tmp_path, "({up}; kill $(cat pid)) & {server} | cat; true")
    assert outcome([shell, "-c", text], tmp_path)[0] == 1


@pytest.mark.parametrize(
    "text",
    [
        "kill -l 9; kill -0 $$; echo $?",
        "set -e; sh -c : & wait; kill $! 2>/dev/null || echo gone",
        "pkill -x no-such-name-at-all; echo $?; echo a | xargs echo kill",
        "kill() { echo own $1; }; kill 1; command kill -0 $$",
    ],
)
def test_kill_answers_as_it_does_in_the_shell(shell, tmp_path, text):
    assert_as_in_the_shell([shell, "-c", text], tmp_path)


@pytest.mark.skipif(not shutil.which("fuser"), reason="fuser is not installed")
def test_a_server_may_be_named_by_what_it_holds(tmp_path):
    text = with_server(tmp_path, "{server} >held & {up}; fuser -k held; wait")
    assert outcome(["bash", "-c", text], tmp_path)[0] == 0


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("{server} & trap 'kill $!' EXIT; {up}", "done"),
        ("{server} | cat & trap 'kill $(jobs -p)' EXIT; {up}", "done"),
        ("{server} & trap 'jobs -p | xargs kill -9' EXIT; {up}", "done"),
        ("nohup sh -c 'sleep 1; kill $$' &", "failed"),
    ],
)
def test_the_same_holds_for_work_that_outlives_the_script(deck, tmp_path, text, state):
    job = deck.run(["bash", "-c", with_server(tmp_path, text)], cwd=tmp_path)
    assert deck.wait(job)[0].state == state
    assert not (tmp_path / "went-on").exists()
