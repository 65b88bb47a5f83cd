import shutil
import sys

import pytest

from tests.support.decks import log_of
from tests.support.projects import write_files
from tests.support.shells import CRASH, assert_as_in_the_shell, outcome

FLOOD = f"{sys.executable} -c 'for i in range(200000): print(i)' 2>errors"


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (f"{CRASH} | tee log", "step\n"),
        (f"cd . && A=1 {CRASH} 2>&1 | cat | cat >log", ""),
        (f"echo a | {CRASH} | cat", "step\n"),
        (f"{CRASH} | cat; echo later", "step\nlater\n"),
        (f"echo a | {CRASH}; echo later", "step\nlater\n"),
        (f"{CRASH} | cat && echo shipped", "step\n"),
        (f"{CRASH} | cat || exit 3", "step\n"),
        (f"set -e; {CRASH} | cat; echo shipped", "step\n"),
        (f"for n in 1; do {CRASH}; done 2>&1 | cat", "step\n"),
        (f"f() {{ {CRASH} | cat; }}; f; true", "step\n"),
        (f"best=$({CRASH} | tail -1); echo $best", "step\n"),
        (f"{CRASH} | cat & wait", "step\n"),
        ("sh - <<END | cat # é\necho step; exit 3\nEND", "step\n"),
        (f"echo 'é | x' >log; {CRASH} |\n  cat", "step\n"),
        (f"# TODO: set -o pipefail, or read $PIPESTATUS\n{CRASH} | cat", "step\n"),
        (f"{CRASH} | head -5; echo later", "step\nlater\n"),
        (f"{CRASH} | cat; echo $? >status", "step\n"),
        (f"for n in 1 2; do {CRASH} | cat && break; done; true", "step\nstep\n"),
        (f"f() {{ {CRASH} | cat; }}; f || true; f; true", "step\nstep\n"),
        (f"f() {{ {CRASH} | cat; true; }}; f || exit 1", "step\n"),
        (f"echo 1 | while read i; do [ $i = 1 ] && {CRASH}; done | cat", "step\n"),
        ("echo 1 | while read i; do [ $i = 1 ] && sh -c 'exit 3'; done | cat", ""),
        (f"for n in 1 2; do {CRASH} >l$n 2>&1 & done; wait", ""),
        (f"nohup {CRASH} >log 2>&1 & sleep 0.5; echo started", "started\n"),
        (f"({CRASH} & sleep 0.5); true", "step\n"),
        (f"{CRASH} & sleep 0.5; exit 0", "step\n"),
        (f"f() {{ cd . && {CRASH}; }}; (f & wait); true", "step\n"),
        (f"{CRASH} & p=$!; wait $p; echo later", "step\nlater\n"),
        (f"{CRASH} & sh -c : & wait $! || exit 1; wait", "step\n"),
        (f"{CRASH} & sleep 0.5; exec sh -c :", "step\n"),
        (f'{CRASH} | cat; code=$?; echo "ended with $code"', "step\nended with 3\n"),
        ("sh -c 'echo step; sleep 0.3; exit 3' | head -1", "step\n"),
        (f"trap 'kill $(jobs -p) 2>/dev/null || :' EXIT; {CRASH} | cat & wait", "step\n"),
    ],
)
def test_a_failure_anywhere_in_a_pipeline_fails_the_job(shell, tmp_path, text, output):
    assert outcome([shell, "-c", text], tmp_path) == (3, output)


@pytest.mark.parametrize(
    "text",
    [
        "yes | head -1 && echo shipped",
        "yes | cat | head -1; echo later",
        "echo a | grep b | wc -l",
        "echo a | grep -q b && echo found; echo later",
        "ls no* 2>/dev/null | head -1",
        "n=$(ls no 2>&1 | wc -l); echo $n",
        f"{CRASH} | cat || true",
        f"{{ {CRASH} | cat; }} || true",
        "if echo a | grep -q b; then echo yes; else echo no; fi",
        "! echo a | grep -q b",
        "case a in a|b) echo '|' \"|\" \\| ;; esac",
        "cat <<END | cat\na | b $(echo c | cat)\nEND",
        "s=kept; echo a | cat; echo $s $?",
        "echo `echo 'a\\b' | cat`",
        ": | sleep 60 & kill $!; echo $((1 | 2))",
        "readonly s=1; IFS=013; set -eu; echo a | cat; sh -c : & wait; echo later",
        "set -a; echo a | cat; sh -c : & wait; set | grep -c '^_gpudec[k]' || :",
        "has() { no-such 2>&1 | grep -q A100; }; if has; then echo yes; else echo no; fi",
        f"f() {{ {CRASH} | cat; }}; g() {{ f; }}; g || true",
        f"{FLOOD} | head -2; seq 99999 | xargs -n1 echo 2>errors | head -1",
        f"set -e; {FLOOD} | cat | grep -m1 5; echo later",
        "set -e; seq 3 | while read i; do [ $i = 1 ] && echo $i; done | sort; echo later",
        "set -e; seq 3 | while read i; do [ $i = 1 ] && sh -c :; done | sort; echo later",
        "set -e; ls -t ckpt/a.pt | tail -n +4 | xargs -r rm; find no 2>&1 | wc -l",
        f"set -e; V=$({CRASH} 2>/dev/null | tail -1); echo $V",
        f"{CRASH} & wait $! || echo handled; wait",
        f"{CRASH} & a=$!; sh -c : & for p in $a $!; do if ! wait $p; then echo no; fi; done",
        f"{CRASH} & wait $! 2>/dev/null; code=$?; case $code in 3) echo three;; esac",
        "sh -c : & exec 3>log; echo a >&3; cat log",
        "sh -c 'exec sleep 60' & kill $!; wait; sh -c : & wait $!; wait; echo $?",
        "sh -c : & (exit 5); exit",
        "sh -c : & (wait; echo $?); false",
        "(sh -c : &); (sh -c : & echo a # note\n); (sh -c : & exit 2) || echo $?",
        "sh -c : & cat <<END 2>&1\nnever ended\n",
        "sh -c 'sleep 0.1; echo a' | cat & wait; echo $((3 & 1))",
    ],
)
def test_other_pipelines_do_just_what_they_do_in_the_shell(shell, tmp_path, text):
    assert_as_in_the_shell([shell, "-c", text], tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "for n in 3 0; do sh -c 'exit $0' $n | cat && break; done; echo $n",
        "sh -c 'exit 3' | cat; if [ $? -ne 0 ]; then echo 0; fi",
        "sh -c 'exit 3' | cat\nstatus_=$?\n[ $status_ = 0 ] || echo 0",
        "sh -c 'exit 3' | cat && exit; echo 0",
    ],
)
def test_a_failure_that_the_script_handles_starts_its_fallback(shell, tmp_path, text):
    assert outcome([shell, "-c", text], tmp_path) == (0, "0\n")


TRAP = "trap 'echo failed at line $LINENO' ERR\n"


@pytest.mark.parametrize(
    "text",
    [
        f"set -Eeu; {TRAP}: >l; grep a l | sort >out; grep nan l | wc -l; cat out",
        f"set -E; {TRAP}: >l; grep a l | head -1 >out; grep a l | cat >>out & wait; cat out",
        f"{TRAP}echo a | grep b; echo $?",
        f"set -E; {TRAP}echo a | grep -q b; echo $?",
        f"{CRASH} | cat; codes=(${{PIPESTATUS[@]}}); [ $codes = 3 ] && echo ${{codes[*]}}",
        "set -o pipefail; yes | head -1; echo $?",
        "trap 'echo got >&2' USR1; (sleep 0.3; kill -USR1 $$) & "
        "sh -c 'exec sleep 60' & wait; echo $?; kill $!",
        "TIMEFORMAT=timed; time sh -c 'echo a' | cat",
        "echo | cat; cat >sub.sh <<'E'\n${BASH_SOURCE[0]}\nE\ncat sub.sh; echo '$BASH_SOURCE'",
        "set -u; echo | cat; echo ${BASH_SOURCE[-1]} ${#BASH_SOURCE[@]} ${BASH_SOURCE[1]-none}\n"
        "f() { echo ${BASH_SOURCE[@]} ${FUNCNAME[1]} ${BASH_LINENO[0]}; no-such; }\nf\n"
        "echo 'echo ${BASH_SOURCE[@]}' >lib; . ./lib; env | grep -c -e ^BASH_[SL] -e ^FUNCN; :",
    ],
)
def test_a_bash_script_keeps_its_traps_data_and_call_stack(tmp_path, text):
    (tmp_path / "job.sh").write_text(text)
    assert_as_in_the_shell(["bash", "job.sh"], tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        f"set -o pipefail; {CRASH} | cat; echo finished",
        f"shopt -s extglob\nls !(zz)\n{CRASH} | cat; echo finished",
        f"{CRASH} | cat; echo ${{PIPESTATUS[0]}}",
        f"{CRASH} & a=$!; sh -c : & wait $a $! || exit 1",
    ],
)
def test_what_only_bash_can_say_turns_no_check_off(tmp_path, text):
    assert outcome(["bash", "-c", text], tmp_path)[0] == 3


@pytest.mark.parametrize("signal", ["", "-9"])
def test_a_script_can_end_the_pipeline_that_it_launched(tmp_path, signal):
    work = "sh -c ': >up; sleep 1; echo went on >out' | tee log"
    text = f"{work} & until [ -e up ]; do :; done; kill {signal} $(jobs -p); sleep 1.5"
    assert outcome(["bash", "-c", text], tmp_path)[0] == 0
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("text", ["echo `sh -c : | cat`", "echo a | cat; exit\n)"])
def test_the_log_says_where_nothing_can_be_checked(deck, text):
    (job,) = deck.wait(deck.run(["bash", "-c", text.replace(";", "\n")]))
    assert job.state == "done" and "may go unnoticed" in log_of(deck, job)


@pytest.mark.parametrize(
    "how",
    [
        "{shell} job.sh a",
        "./job.sh a",
        "{shell} -eu ./job.sh a",
        "timeout -k 5 60 nice -n 1 {shell} job.sh a",
    ],
)
def test_the_script_that_is_the_command_is_checked_too(shell, tmp_path, how):
    write_files({tmp_path / "job.sh": f'#!{shell}\necho "$(basename "$0") $1"\n{CRASH} | cat\n'})
    line = how.format(shell=shell)
    assert outcome(line.split(), tmp_path) == (3, "job.sh a\nstep\n")
    assert outcome([shell, "-c", f"cd . && echo start >log && {line}"], tmp_path) == (
        3,
        "job.sh a\nstep\n",
    )


def test_a_trace_shows_only_the_commands_of_the_script(tmp_path):
    text = "set -x; echo a | { cat; } 2>/dev/null >log; { sh -c : & } 2>/dev/null; wait; echo b"
    assert_as_in_the_shell(["bash", "-c", text], tmp_path)


def test_a_script_and_its_start_up_file_both_know_their_place(tmp_path, monkeypatch):
    own = """echo "at ${BASH_SOURCE[0]}" $BASH_SOURCE '$BASH_SOURCE' | cat"""
    write_files({tmp_path / "job.sh": own, tmp_path / "start.sh": own})
    monkeypatch.setenv("BASH_ENV", "./start.sh")
    assert_as_in_the_shell(["bash", "job.sh"], tmp_path)


def test_a_script_that_an_earlier_command_writes_runs_as_it_is_then(tmp_path):
    write_files({tmp_path / "job.sh": "echo old | cat"})
    line = "echo 'echo new' >job.sh; bash job.sh"
    assert outcome(["bash", "-c", line], tmp_path) == (0, "new\n")


@pytest.mark.parametrize("name", ["bash", "fish", "tcsh"])
def test_a_crash_behind_tee_fails_the_job_and_blocks_the_next(deck, monkeypatch, name):
    monkeypatch.setenv("SHELL", shutil.which(name) or pytest.skip(f"{name} is not installed"))
    job = deck.run("sh -c 'echo MemoryError; exit 3' | tee log")
    deck.run(["true"], after=job)
    job, after = deck.wait()
    assert (job.state, job.exit_code, job.diagnosis.cause) == ("failed", 3, "host_oom")
    assert after.state == "blocked" and job.command[-1].endswith("| tee log")
    assert log_of(deck, job).startswith("MemoryError\n")
