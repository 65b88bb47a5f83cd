"""Plain jobs on a real Slurm, from a deck with no settings."""

import os
import re
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine.targets.slurm.plain import listing
from tests.support.decks import gpudeck, gpudeck_json, in_state, wait_until, write_settings
from tests.support.slurm import sbatch

pytestmark = pytest.mark.slow
GATE = "while [ ! -e go ]; do sleep 0.1; done"
HIDE = '"$real" "$@" | grep -v {name}; exit 0'  # as squeue does after MinJobAge


def test_a_login_node_shows_the_cluster_and_the_jobs_at_once_with_no_daemon(slurm, deck):
    write_settings()
    held = sbatch(slurm, "true", "--hold", "--gpus=2", "-J", "two")
    array = sbatch(slurm, "true", "--hold", "--array=0-299", "-J", "folds")
    lines = [line for line in gpudeck("ls").stdout.splitlines() if "folds" in line]
    assert [line.split()[:5] for line in lines] == [
        [f"slurm:{array}", "folds", "held", "300", "tasks:"]
    ]
    assert "301 held" in gpudeck("status").stdout
    assert sum(node["free"] for node in gpudeck_json("gpus")) == 8
    job = gpudeck_json("show", f"slurm:{held}")
    assert (job["managed"], job["remote_id"], job["request"]["gpus"]) == (False, held, 2)
    assert deck.daemon_pid() is None

    gpudeck("cancel", "--state", "held")
    gpudeck("wait")
    assert slurm.field(held, "State") == "PENDING"
    gpudeck("cancel", f"slurm:{array}_7")
    assert slurm.field(f"{array}_8", "State") == "PENDING"
    assert gpudeck_json("show", f"slurm:{array}_7")["state"] == "cancelled"
    gpudeck("cancel", f"slurm:{array}")
    assert deck.job(f"slurm:{array}").reason == "300 tasks: 300 cancelled"
    assert slurm.call("squeue", "-h", "-o", "%i") == held
    assert len(slurm.calls("scancel")) == 2


def test_both_files_of_a_task_give_its_log_metrics_and_diagnosis(slurm, deck):
    script = 'echo "step 7/10 loss 0.$SLURM_ARRAY_TASK_ID"; [ $SLURM_ARRAY_TASK_ID = 1 ] && exit'
    failing = f"{script}; python3 -c 'import nothere'"
    array = sbatch(slurm, failing, "--array=1-2", "-N2", "-e", "%N-%x-%5j.err")
    assert "missing module" in gpudeck("wait", f"slurm:{array}", code=1).stderr
    first, second = deck.jobs(f"slurm:{array}")
    assert (first.state, first.progress.step, first.diagnosis) == ("done", 7, None)
    assert (second.ref, second.diagnosis.cause) == (f"slurm:{array}_2", "missing_module")
    assert deck.metrics(second) == [{"step": 7, "loss": 0.2}]
    assert re.fullmatch(
        r"step 7/10 loss 0.2\n.*'nothere'\n", gpudeck("logs", second.ref).stdout, re.S
    )
    whole = deck.job(f"slurm:{array}")
    assert (whole.state, whole.reason[:25]) == ("failed", "2 tasks: 1 failed, 1 done")
    assert next(iter(deck.report(f"slurm:{array}", select="loss:min"))).id == first.id


def test_hold_and_release_reach_only_the_tasks_that_wait(slurm, deck):
    array = sbatch(slurm, GATE, "--array=0-2%1")
    in_state(deck, f"slurm:{array}_0", "running")
    assert [job.state for job in deck.hold(f"slurm:{array}")] == ["held", "held"]
    assert [job.ref for job in deck.release(f"slurm:{array}_2")] == [f"slurm:{array}_2"]
    assert [slurm.field(f"{array}_{n}", "Reason") == "JobHeldUser" for n in (1, 2)] == [True, False]
    with pytest.raises(UserError, match="is running"):
        deck.hold(f"slurm:{array}_0")
    with pytest.raises(UserError, match="Use scontrol"):
        deck.pause(f"slurm:{array}_0")
    with pytest.raises(UserError, match=f"There is no job slurm:{array}_9"):
        deck.job(f"slurm:{array}_9")


def test_jobs_wait_for_plain_ones_here_and_on_the_cluster(slurm, deck):
    good = sbatch(slurm, f"{GATE}; echo true > made.sh")
    mixed = sbatch(slurm, f"{GATE}; exit $SLURM_ARRAY_TASK_ID", "--array=0-1")
    Path("study.yaml").write_text(f"jobs: {{a: {{run: 'true', after: 'slurm:{mixed}_0'}}}}")
    jobs = [
        deck.run(["sh", "made.sh"], target="local", after=f"slurm:{good}"),
        deck.run(["sh", "made.sh"], after=f"slurm:{good}"),
        deck.run("true", target="local", after_any=f"slurm:{mixed}"),
        *deck.submit("study.yaml"),
        deck.run("true", after=f"slurm:{mixed}"),
    ]
    deck.edit(jobs[0], priority=1)
    wait_until(lambda: "must then send it" in deck.job(jobs[1]).reason)
    assert [job.attempt for job in deck.jobs()] == [0] * 5
    assert not slurm.calls("sbatch")
    Path("go").touch()
    ended = deck.wait()
    assert [job.state for job in ended] == ["done"] * 4 + ["blocked"]
    assert ended[-1].reason == f"slurm:{mixed} failed"


def test_jobs_that_the_queue_has_forgotten_come_from_the_accounts(slurm, deck):
    Path("job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J gone --mem=300M -t 5\n#SBATCH --output=%x-%j.log  # mine\n"
        "python3 -c 'import time; x = bytearray(90 << 20); time.sleep(3)'; echo bye $1; exit 3\n"
    )
    number = slurm.call("sbatch", "--parsable", "--gres=gpu:2", "job.sh", "now")
    deck.wait(deck.run("true", name="gone"))
    (slurm.shims / "squeue.hook").write_text(HIDE.format(name="gone"))
    # A short job's end reaches the accounts seconds before its start, which brings its name.
    account = ("sacct", "-nXPj", number, "-o", "JobName,State")
    wait_until(lambda: slurm.call(*account) == "gone|FAILED", interval=0.3)
    Path(deck.folder.path, "slurm/plain.json").unlink(missing_ok=True)
    own_and_plain = [job for job in gpudeck_json("ls", "--since", "1h") if job["name"] == "gone"]
    assert [job["managed"] for job in own_and_plain] == [True, False]
    job = own_and_plain[1]
    assert (job["state"], job["exit_code"], job["command_line"]) == ("failed", 3, "job.sh now")
    assert [job["request"][key] for key in ("gpus", "memory", "time")] == [2, 300 << 20, 300]
    assert 90 << 20 < job["peak"]["memory"] < 300 << 20
    assert job["usage"]["gpu_seconds"] >= 6
    assert gpudeck("logs", f"slurm:{number}").stdout == "bye now\n"
    os.unlink(f"{deck.folder.path}/slurm/plain.json")
    (watch := deck.watch()).look_back(3600)
    assert [row.state for row in watch.poll() if row.ref == f"slurm:{number}"] == ["failed"]


def test_without_accounts_a_job_that_vanishes_is_never_taken_for_done(slurm, deck):
    (slurm.shims / "sacct.hook").write_text("echo Slurm accounting storage is disabled >&2; exit 1")
    ref = f"slurm:{sbatch(slurm, 'true', '--hold', '-J', 'unseen')}"
    assert ref in gpudeck("ls", "--since", "1d").stdout
    (slurm.shims / "squeue.hook").write_text(HIDE.format(name="unseen"))
    assert "Slurm has forgotten how" in gpudeck("wait", ref, code=1).stderr
    assert ref not in gpudeck("ls").stdout
    assert any("accounting cannot be read" in found.detail for found in deck.doctor())


def test_commands_share_an_answer_and_leave_a_silent_slurm_alone(slurm, deck):
    write_settings()
    ref = f"slurm:{sbatch(slurm, 'true', '--hold')}"
    for _ in range(3):
        assert Deck().counts(60, unmanaged=True)["held"] == 1
    assert len(slurm.calls("squeue")) == 1
    listing.write(deck.folder, listing.read(deck.folder)._replace(time=1000.0))
    (slurm.shims / "squeue.hook").write_text("echo Unable to contact slurm controller >&2; exit 1")
    for _ in range(2):
        done = gpudeck("ls")
        assert ref in done.stdout
        assert "Slurm does not answer" in done.stderr
    assert len(slurm.calls("squeue")) == 2
    (slurm.shims / "squeue.hook").unlink()


def test_tasks_that_scancel_took_from_the_queue_are_cancelled(slurm, deck):
    array = sbatch(slurm, "true", "--array=0-3", "--begin=now+1day")
    assert len(deck.rows(f"slurm:{array}")) == 4
    slurm.call("scancel", f"{array}_1")
    in_state(deck, f"slurm:{array}_1", "cancelled")
    slurm.call("scancel", f"--user={os.getuid()}")
    assert [row.state for row in deck.wait_rows(f"slurm:{array}")] == ["cancelled"] * 4


def test_a_job_after_one_that_can_never_run_is_blocked_while_that_lasts(slurm, deck):
    failing = sbatch(slurm, "false")
    stuck = sbatch(slurm, "true", f"--dependency=afterok:{failing}")
    ref = f"slurm:{sbatch(slurm, 'true', f'--dependency=afterany:{stuck}')}"
    jobs = [deck.run("true", target="local", **{key: ref}) for key in ("after", "after_any")]
    assert [job.reason for job in deck.wait(jobs)] == [f"{ref} is blocked"] * 2
    slurm.call("scancel", stuck)
    for job in jobs:
        in_state(deck, job, "done")
