"""The command line, as scripts use it."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from gpudeck.common.options import build
from gpudeck.console.cli.arguments import parse
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.console.cli.queuing import JOB_FLAGS
from gpudeck.console.cli.typed_command import read_typed
from gpudeck.console.main import main
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from tests.support.decks import (
    GPUDECK,
    UNTIL_GO,
    gpudeck,
    gpudeck_json,
    in_state,
    log_of,
    logged,
    started,
    wait_until,
)
from tests.support.weights import random_weights, save_model


def test_run_prints_the_id_alone_and_show_gives_every_promised_field(deck, gpus):
    gpus("2x24G")
    done = gpudeck("run", "--gpu_memory=2G", "--name", "a", "echo", "lr=3e-6", "--layers", "4")
    assert (done.stdout, done.stderr) == ("1\n", "")
    gpudeck("wait")
    job = gpudeck_json("show", "a")
    promised = (
        "id name group kind state reason priority attempt after request gpus target remote_id pid"
        " command cwd log output submitted_at started_at ended_at exit_code signal progress"
        " metrics best peak diagnosis params provenance"
    )
    assert set(promised.split()) <= set(job)
    assert job["request"] == {
        "gpus": 1,
        "gpu_memory": 2 << 30,
        "cpus": None,
        "memory": None,
        "time": None,
    }
    assert job["params"] == {"lr": 3e-6, "layers": 4}
    assert (job["kind"], job["exit_code"], job["progress"], job["best"]) == ("run", 0, None, None)
    assert datetime.fromisoformat(job["ended_at"]).tzinfo is not None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--", "slep", "1"], "no command 'slep' on the PATH. Did you mean 'sleep'"),
        (["run", "--shell", "no-such-program -x"], "no command 'no-such-program'"),
        (["run", "--", "echo hello"], "add --shell"),
        (["run", "--", "sh", "trian.sh"], "no trian.sh in .* Did you mean 'train.sh'"),
        (["run", "--", "./train.sh"], "not executable"),
        (["run", "--gpu", "1", "true"], "Did you mean '--gpus'"),
        (["run", "--cwd", "nowhere", "true"], "no folder"),
        (["run", "--after", "7", "true"], "no job 7"),
        (["run", "--cpus", "99999", "true"], "needs 99999 CPUs"),
        (["run", "--sweep", "lr=1,2", "echo"], "single quotes"),
        (["run", "--name"], "needs a value"),
        (["run", "--name", "--gpus", "1", "true"], "needs a value"),
        (["run", "--name", "7", "true"], "taken for a job's id"),
        (["run", "--", "A=1", "true"], "--env"),
        (["run", "--output", "train.sh/out", "true"], "cannot be created"),
        (["run", "--resume-args", "c=${chekpoint}", "true"], "only ..checkpoint"),
        (["run", "--sweep", "a=1,", "echo", "${a}"], "write 'a=1,' like"),
        (["wait", "--group", "typo"], "No job is in the group"),
        (["run"], "Give a command"),
        (["lgos"], "Did you mean 'logs'"),
        (["kill", "1"], "Did you mean 'cancel'"),
        (["--verison"], "Did you mean '--version'"),
        (["--json", "ls"], "comes first: gpudeck ls --json"),
        (["sh", "train.sh"], "gpudeck run -- sh train.sh"),
        (["study.yaml"], "gpudeck submit study.yaml"),
        (["run", "-help"], "Did you mean '--help'"),
        (["run", "-gpus", "1", "true"], "Did you mean '--gpus'"),
        (["limit", "2"], "Example: gpudeck limit --gpus"),
        (["gc", "--older-than", "7"], "add a unit, like 7d"),
        (["cancel"], "Name the jobs"),
        (["ls", "--state", "runing"], "Did you mean 'running'"),
        (["merge", "--model", "a"], "--output"),
        (["export", "./absent", "--output", "out"], "absent"),
    ],
)
def test_bad_input_gets_one_message_and_queues_nothing(deck, capsys, arguments, message):
    Path("train.sh").touch()
    assert main(arguments) == 2
    printed = capsys.readouterr()
    assert re.fullmatch(f"gpudeck: .*{message}.*\n", printed.err), printed.err
    assert (printed.out, deck.rows()) == ("", [])


def test_shell_builtins_and_assignments_are_not_taken_for_missing_commands(deck):
    lines = ("cd /; true", "A=1 true", "for i in 1; do true; done", "(true)", "f() { true; }; f")
    deck.queue([Draft(line) for line in lines])
    assert {job.state for job in deck.wait()} == {"done"}


def test_jobs_are_named_by_id_range_name_glob_and_filter(deck, capsys):
    for name, group in (("sft-a", "x"), ("sft-b", "y"), ("sft-a", "y"), ("run[lora]", "x")):
        deck.run(["true"], name=name, group=group, hold=True)
    deck.cancel(2)

    def ids(*arguments):
        assert main(["ls", "--json", *arguments]) == 0
        return [job["id"] for job in json.loads(capsys.readouterr().out)]

    assert ids("2-9", "1") == [1, 2, 3, 4]
    assert (ids("sft-a"), ids("sft-a", "--group", "x"), ids("run[lora]")) == ([3], [1], [4])
    assert ids("sft-*", "--state", "held,failed") == [1, 3]
    assert ids("--group", "none") == []


def test_ls_shows_the_last_fifty_to_end_and_json_is_never_cut_short(deck):
    ids = deck.queue([Draft(["true"], {"hold": True})] * 60)
    deck.cancel(ids[:55])
    assert len(gpudeck("ls").stdout.splitlines()) == 1 + 55
    assert len(gpudeck("ls", "--all").stdout.splitlines()) == 1 + 60
    assert len(gpudeck_json("ls")) == 60
    assert gpudeck().stdout == gpudeck("ls").stdout  # with no terminal, no console
    assert gpudeck("status").stdout == "5 held\n"


def test_wait_exits_by_the_outcome(deck):
    for command, options in ((["true"], {}), (["false"], {}), (["true"], {"after": 2})):
        deck.run(command, **options)
    deck.run(["true"], hold=True)
    gpudeck("wait", 1)
    assert "blocked, #2 failed" in gpudeck("wait", 3, code=1).stderr
    assert "is held" in gpudeck("wait", "--timeout", "0.2s", code=124).stderr


def test_wait_says_that_a_done_job_diverged_and_still_exits_with_0(deck):
    deck.run(["true"], name="sound")
    deck.run(["echo", "{'loss': nan, 'epoch': 1.0}"], name="unsound")
    done = gpudeck("wait", code=0)
    assert done.stdout == ""
    assert done.stderr.startswith("gpudeck: #2 unsound: done, diverged")
    assert gpudeck("wait", "sound").stderr == ""


def test_each_queues_a_line_per_job_or_nothing(deck):
    Path("jobs.txt").write_bytes(
        "echo one > a\r\n\r\n# skipped\r\necho two \\\r\n > b\r\n".encode("utf-16")
    )
    assert gpudeck("run", "--each", "jobs.txt").stdout == "1\n2\n"
    assert "larger than 16M" in gpudeck("run", "--each", "/dev/zero", code=2).stderr
    assert "stdin:2:" in gpudeck("run", "--each", "-", input="true\nno-such-x\n", code=2).stderr
    assert len(deck.wait()) == 2
    assert Path("a").read_text() + Path("b").read_text() == "one\ntwo\n"


def test_a_sweep_fills_in_each_point_as_one_word(deck):
    line = """printf '[%s]' ${lr} "${tag}" ${HOME:+shell}"""
    gpudeck("run", "--shell", "--name", "s", "--sweep", "lr=1e-5,3e-5", "--sweep", "tag=a $b", line)
    jobs = deck.wait()
    assert [log_of(deck, job) for job in jobs] == ["[1e-5][a $b][shell]", "[3e-5][a $b][shell]"]
    assert (jobs[0].name.startswith("s-lr1e-05"), jobs[0].params["lr"]) == (True, 1e-5)


def test_logs_prints_the_end_an_attempt_or_json_without_tokens(deck, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t-t0ken")
    deck.wait(deck.run("seq 3; echo $GPUDECK_ATTEMPT $MY_TOKEN; false", retries=1))
    assert gpudeck("logs", 1, "-n", 2).stdout == "3\n2 ***\n"
    assert gpudeck("logs", 1, "-n0").stdout == ""
    assert gpudeck("logs", 1, "-n", 99, "--attempt", 1).stdout == "1\n2\n3\n1 ***\n"
    assert gpudeck_json("logs", 1, "-n", 1)["text"] == "2 ***\n"


def test_follow_waits_for_the_start_and_goes_through_retries(deck):
    job = deck.run("echo try $GPUDECK_ATTEMPT; false", retries=1, hold=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*GPUDECK, "logs", "-f", "1"], **pipes) as follower:
        assert "held" in follower.stderr.readline()
        deck.release(job)
        assert follower.stdout.read() == "try 1\ntry 2\n"
    assert gpudeck("run", "-f", "--shell", "echo hi; exit 5", code=1).stdout == "2\nhi\n"


def test_ctrl_c_detaches_from_a_followed_job(deck):
    command = [*GPUDECK, "run", "-f", "--shell", f"echo up; {UNTIL_GO}"]
    default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **default) as follower:
        assert [follower.stdout.readline(), follower.stdout.readline()] == ["1\n", "up\n"]
        follower.send_signal(signal.SIGINT)
    Path("go").touch()
    assert (follower.returncode, deck.wait(1)[0].state) == (130, "done")


def test_a_closed_pipe_ends_the_command_quietly(deck):
    deck.wait(deck.run(["seq", "1000000"]))
    done = subprocess.run(
        f"{' '.join(GPUDECK)} logs 1 | head -n 1", shell=True, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"1\n", b"")


def into_a_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        return subprocess.run([*GPUDECK, *arguments], stdout=pipe, stderr=pipe).returncode


def test_a_closed_pipe_never_turns_a_failure_into_success(deck):
    deck.wait(deck.run(["false"]))
    save_model(Path("model"), random_weights())
    assert into_a_closed_pipe("ls") == 0
    assert into_a_closed_pipe("show", "absent") == 2
    assert into_a_closed_pipe("run", "--", "rm", "-f", "absent") == 0
    assert into_a_closed_pipe("wait") == 1
    assert into_a_closed_pipe("wait", "--json") == 141
    assert into_a_closed_pipe("export", "model", "--output", "out", "--now") == 141


# From Python 3.14, pathlib takes a name that is too long for one that does not exist.
TOO_LONG = "too long" if sys.version_info < (3, 14) else "there is no folder"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("{} ls >&-", 0, ""),
        ("{} export model --now --output " + "o" * 250, 2, "has a name of over"),
        ("{} export " + "m" * 300 + " --now --output out", 2, TOO_LONG),
        ("mkdir a; cd a; rmdir ../a; {} export m --now --output o", 2, "has been deleted"),
    ],
    ids=["no stdout", "long output", "long input", "deleted folder"],
)
def test_odd_surroundings_give_no_traceback(deck, line, code, message):
    save_model(Path("model"), random_weights())
    deck.run(["true"], hold=True)
    line = line.format(shlex.join(GPUDECK))
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr


def test_a_sweeps_name_stands_for_its_newest_points(deck):
    for _ in range(2):
        gpudeck("run", "--hold", "--name", "fit", "--sweep", "x=1,2", "--", "echo", "${x}")
    assert [job["id"] for job in gpudeck_json("ls", "fit")] == [3, 4]
    assert deck.run(["true"], after="fit").after == (3, 4)


def test_following_a_blocked_job_says_why_there_is_no_log(deck):
    job = deck.run(["true"], after=deck.run(["false"]).id)
    deck.wait()
    assert "it is blocked" in gpudeck("logs", "-f", job.id).stderr


def test_nothing_in_a_command_or_an_error_reaches_the_terminal_as_an_escape(deck):
    code = "raise SystemError('\x1b]0;title\x07')"
    deck.wait(deck.run([sys.executable, "-c", code]))
    shown = gpudeck("ls").stdout + gpudeck("show", 1).stdout + gpudeck("wait", code=1).stderr
    assert "SystemError" in shown
    assert "\x1b" not in shown


def test_the_control_commands_change_jobs_and_print_them(deck):
    job = started(deck, deck.run(UNTIL_GO))
    deck.run(["true"], after=job, group="g")
    for arguments, field, value in (
        (["hold", "--group", "g"], "state", "held"),
        (["priority", "-3", "2"], "priority", -3),
        (["edit", "2", "--name", "new", "--after", "none"], "after", []),
        (["pause", "1"], "state", "paused"),
        (["resume", "1"], "state", "running"),
        (["cancel", "new"], "state", "cancelled"),
        (["retry", "2"], "state", "queued"),
    ):
        assert [job[field] for job in gpudeck_json(*arguments)] == [value]
    in_state(deck, 2, "done")
    assert "#1 is running" in gpudeck("rm", "1-2").stderr
    assert gpudeck_json("limit", "--gpus", "2") == [{"group": None, "gpus": 2}]
    assert gpudeck_json("limit", "--gpus", "none") == []
    assert [row.id for row in deck.rows()] == [1]


def test_metrics_inspect_and_import_agree(deck):
    lines = "".join(f"step {n} loss {1 / n}\n" for n in (1, 2, 4))
    Path("old.log").write_text(lines)
    event = '{"step": 4, "metrics": {"=cmd();@a": 1}}'
    deck.wait(deck.run(f"echo '{event}' >> $GPUDECK_EVENTS"))
    assert gpudeck("metrics", 1, "--csv").stdout.splitlines()[0] == "step,'=cmd();'@a"
    found = gpudeck_json("inspect", "old.log")
    assert set(found) == {"progress", "metrics", "best", "diagnosis", "params", "provenance"}
    assert gpudeck("import", "old.log").stdout == gpudeck("import", "old.log").stdout == "2\n"
    assert gpudeck_json("show", 2)["metrics"] == found["metrics"] == {"loss": 0.25}
    assert gpudeck_json("metrics", 2) == [{"step": n, "loss": 1 / n} for n in (1, 2, 4)]
    deck.remove(2)
    assert Path("old.log").read_text() == lines


def test_shell_waits_for_a_gpu_runs_on_the_terminal_and_frees_it(deck, gpus):
    gpus("1x24G")
    started(deck, deck.run(UNTIL_GO))
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(GPUDECK[0], [*GPUDECK, "shell"], {**os.environ, "SHELL": "/bin/sh"})
    seen = bytearray()

    def shown(text):
        while text not in seen:
            seen.extend(os.read(terminal, 1024))

    shown(b"needs 1 GPU")
    Path("go").touch()
    shown(b"has simulated GPU 0")
    after = deck.run(["true"])
    os.write(terminal, b"test -t 0 && echo gpu=$CUDA_VISIBLE_DEVICES; sleep 600 &\n")
    shown(b"gpu=0")
    assert (deck.job(2).state, deck.job(after).state) == ("running", "queued")
    os.write(terminal, b"exit 3\n")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
    os.close(terminal)
    assert [job.exit_code for job in deck.wait()] == [0, 3, 0]


@pytest.mark.parametrize("waiting", [True, False])
def test_a_shell_whose_terminal_goes_away_is_cancelled(deck, waiting):
    command = [*GPUDECK, "shell", *["--hold"] * waiting, "--", "sleep", "600"]
    as_on_a_terminal = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # even under nohup
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, preexec_fn=as_on_a_terminal
    ) as client:
        wait_until(deck.rows)
        waiting or started(deck, 1)
        client.send_signal(signal.SIGHUP)
    waiting and deck.release(1)
    assert deck.wait(1)[0].state == "cancelled"


def test_daemon_install_adds_one_line_that_starts_the_queue(deck, tmp_path, monkeypatch):
    crontab = tmp_path / "bin" / "crontab"
    crontab.parent.mkdir()
    crontab.write_text('#!/bin/sh\nif [ "$1" = -l ]; then cat "$0.txt"; else cat > "$0.txt"; fi\n')
    crontab.chmod(0o755)
    Path(f"{crontab}.txt").write_text("0 0 * * * mine\n")
    monkeypatch.setenv("PATH", f"{crontab.parent}:{os.environ['PATH']}")
    for _ in range(2):
        gpudeck("daemon", "install")
    mine, ours = Path(f"{crontab}.txt").read_text().splitlines()
    assert (mine, gpudeck_json("daemon", "status")["running"]) == ("0 0 * * * mine", False)
    subprocess.run(ours.removeprefix("@reboot "), shell=True, env={}, check=True)
    assert gpudeck_json("daemon", "status")["running"]


def test_doctor_fails_only_for_faults_and_says_how_to_mend_them(deck, gpus):
    gpus("2x24G")
    assert "2 simulated GPUs, 2 free" in gpudeck("doctor").stdout
    os.chmod(deck.folder.path, 0o755)
    faults = [f for f in gpudeck_json("doctor", code=1) if f["status"] == "fault"]
    assert [fault["fix"] for fault in faults] == [f"Run: chmod 700 {deck.folder.path}"]


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_help_has_an_example(name, capsys):
    assert main([name, "--help"]) == 0
    assert f"gpudeck {name}" in capsys.readouterr().out.partition("Example:")[2]
    spellings = [flag.spelling for flag in load(name).all_flags()]
    assert len(spellings) == len(set(spellings))


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_every_example_parses(name):
    command = load(name)
    for line in command.example.splitlines():
        found = re.search(rf"gpudeck {name}\b([^|>)#]*)", line)
        arguments = parse(name, command, shlex.split(found[1]))
        assert not arguments.unknown
        build(JobOptions, arguments.pick(JOB_FLAGS) if name != "edit" else {})


def test_a_flag_of_ours_after_the_command_is_pointed_out_on_a_terminal(deck):
    master, terminal = pty.openpty()
    for line in ("run --hold -- true --name a", "run --hold true --gpus 0"):
        subprocess.run([*GPUDECK, *line.split()], stdout=subprocess.DEVNULL, stderr=terminal)
    os.close(terminal)
    said = b""
    with suppress(OSError), open(master, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            said += chunk
    assert (b"--gpus went to true" in said, b"--name" in said) == (True, False)


def test_the_consoles_form_takes_plain_and_gpudeck_commands(deck):
    assert read_typed(deck, "echo a | cat", {"name": "x"}).preview(deck).cwd == os.getcwd()
    jobs = read_typed(deck, "gpudeck run --sweep n=1,2 -- echo '${n}'", {"group": "g"}).queue(deck)
    assert [job.group for job in jobs] == ["g", "g"]
    assert logged(deck, jobs[1], "2")


def test_run_and_ls_import_nothing_heavy(deck):
    code = (
        "import sys; from gpudeck.console.main import main\n"
        "main(['run', 'true']); main(['ls'])\n"
        "heavy = {'textual', 'rich', 'yaml', 'numpy', 'torch', 'pynvml'}\n"
        "print(*heavy & set(sys.modules), end='.')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n.")
