import os
import shutil
import subprocess

import pytest

from gpudeck.engine.shell import pipelines
from gpudeck.engine.shell.adapting import Adapter
from tests.support.decks import log_of
from tests.support.projects import write_files

CRASH = "sh -c 'echo step; exit 3'"


@pytest.fixture(params=["bash", "dash", "zsh"])
def shell(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")


def outcome(command, folder):
    """Return the job's exit code and output, as its supervisor would find them."""
    (scratch := folder / "it's scratch").mkdir()
    adapted = Adapter(str(scratch), os.environ, None).command(command, str(folder), False)
    done = subprocess.run(adapted, cwd=folder, capture_output=True, text=True, timeout=60)
    return done.returncode or pipelines.failure(str(scratch)) or 0, done.stdout + done.stderr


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
    ],
)
def test_other_pipelines_do_just_what_they_do_in_the_shell(shell, tmp_path, text):
    plain = subprocess.run([shell, "-c", text], cwd=tmp_path, capture_output=True, text=True)
    assert outcome([shell, "-c", text], tmp_path) == (0, plain.stdout + plain.stderr)


@pytest.mark.parametrize("how", ["{shell} job.sh a", "./job.sh a", "{shell} -eu ./job.sh a"])
def test_the_script_that_is_the_command_is_checked_too(shell, tmp_path, how):
    write_files({tmp_path / "job.sh": f'#!{shell}\necho "$(basename "$0") $1"\n{CRASH} | cat\n'})
    line = how.format(shell=shell)
    assert outcome(line.split(), tmp_path) == (3, "job.sh a\nstep\n")
    shutil.rmtree(tmp_path / "it's scratch")
    assert outcome([shell, "-c", f"cd . && {line}"], tmp_path) == (3, "job.sh a\nstep\n")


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
