"""Runs the same batch scripts under plain sbatch and under gpudeck, and compares what they saw."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.decks import UNTIL_GO, gpudeck, in_state, log_of, logged, wait_until

pytestmark = pytest.mark.slow

# What differs between any two jobs.
OWN = "JOB_?ID|TASK_PID|SUBMIT_DIR|NODELIST|NODENAME|TOPOLOGY|JOB_GPUS|WORKING_CLUSTER"
VARIABLES = f"env | grep ^SLURM | grep -Ev '{OWN}' | sort"


def script(*lines, name="job.sbatch", first="#!/bin/bash"):
    Path(name).write_text("\n".join([first, *lines, ""]))
    return name


def files_in(folder, slurm_id):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    number = slurm_id.partition("_")[0]
    return {
        re.sub(rf"(?<=-){number}\b|(?<=-){number}(?=_)", "ID", str(path.relative_to(folder))): (
            path.read_text()
        )
        for path in found
    }


def both_ways(deck, *arguments, flags=(), options=(), variables=()):
    """Run job.sbatch each way in a folder of its own. Return the jobs and the files of each."""
    environment, path = {**os.environ, **dict(variables)}, os.path.abspath("job.sbatch")
    for folder in ("plain", "ours"):
        os.makedirs(f"{folder}/logs")
        Path(folder, "logs/input").write_text("from a file\n")
    command = ["sbatch", "--parsable", "--wait", *flags, path, *arguments]
    plain = subprocess.Popen(command, cwd="plain", env=environment, stdout=subprocess.PIPE)
    gpudeck("submit", path, *options, "--", *arguments, cwd="ours", env=environment)
    jobs, plain_id = deck.wait(timeout=180), plain.communicate(timeout=180)[0].decode().strip()
    return jobs, files_in("plain", plain_id), files_in("ours", jobs[0].remote_id)


def test_steps_on_two_nodes_see_and_write_what_they_would(slurm, deck):
    script(
        "# Copied from the wiki.",
        '#SBATCH -J "two nodes" --comment="mine too"   # a name',
        "#SBATCH -N2 --ntasks-per-node 2 --gres=gpu:fake:2 --mem-per-cpu=100",
        "##SBATCH --partition=old",
        "",
        "#SBATCH -o logs/%x-%j.out",
        "#SBATCH --error=logs/errors -i logs/input --export=ALL,SEED=3 -t 0-0:5",
        "set -eu",
        "#SBATCH --cpus-per-task=3",
        'cat; printf "[%s]" "$@" "$SEED" "${SLURM_SUBMIT_DIR#"$PWD"}"; echo',
        VARIABLES,
        "srun -l sh -c 'echo $SLURM_NODEID $SLURM_LOCALID' | sort",
        "scontrol show job $SLURM_JOB_ID | grep -E 'Command=|NumNodes|TresPerNode'",
        "false | cat; sleep 600 &",
        "echo 'step 7/10 loss 0.25' >&2",
        first="#!/usr/bin/env bash",
    )
    variables = {"SBATCH_MEM_PER_CPU": "200", "SBATCH_ACCOUNT": "lab"}
    (job,), plain, ours = both_ways(deck, "a b", "", "--x=$HOME", variables=variables)
    assert ours == plain
    output = ours["logs/two nodes-ID.out"]
    assert output.startswith("from a file\n[a b][][--x=$HOME][3][]") and "3: 1 1\n" in output
    assert (job.state, job.name, job.metrics) == ("done", "two nodes", {"loss": 0.25})
    assert (job.request.gpus, job.request.time, len(job.gpus)) == (2, 300, 2)


def test_job_options_override_directives_as_sbatchs_flags_do(slurm, deck):
    script("#SBATCH -J old --gres=gpu:1 --mem=1G -c 1 --export=NONE --chdir=logs", VARIABLES, "ls")
    flags = "--job-name=new", "--gres=gpu:3", "--mem=2G", "-c2"
    options = "--name", "new", "--gpus", "3", "--memory", "2G", "--cpus", "2"
    _, plain, ours = both_ways(deck, flags=flags, options=options)
    ours = {name: re.sub(r"-\d+\.out", "", text) for name, text in ours.items()}
    assert ours == {name: re.sub(r"-\d+\.out", "", text) for name, text in plain.items()}
    assert "SLURM_GPUS_ON_NODE=3" in ours["logs/slurm-ID.out"]


def test_an_array_is_one_array_with_its_own_ids_and_limit(slurm, deck):
    script(
        "#SBATCH --array=1-7:3%1",
        "mkdir running || echo 'not alone'; sleep 0.5; rmdir running",
        VARIABLES,
        'if [ $SLURM_ARRAY_TASK_ID = 4 ]; then echo "No module named x" >&2; exit 3; fi',
    )
    jobs, plain, ours = both_ways(deck)
    assert ours == plain and "SLURM_ARRAY_TASK_STEP=3" in ours["slurm-ID_7.out"]
    assert [job.remote_id.partition("_")[2] for job in jobs] == ["1", "4", "7"]
    assert [job.exit_code for job in jobs] == [0, 3, 0]
    assert len([call for call in slurm.calls("sbatch") if "--comment" in call]) == 1
    (again,) = deck.wait(deck.retry(jobs[1]), timeout=120)
    assert files_in("ours", again.remote_id)["slurm-ID_4.out"] == plain["slurm-ID_4.out"]


def test_an_array_that_is_sent_in_parts_keeps_to_its_limit(slurm, deck):
    slurm.configure(max_jobs=2)
    script("#SBATCH -a 0-3%1", "mkdir running || exit 1; sleep 1; rmdir running")
    assert [job.state for job in deck.wait(deck.submit("job.sbatch"), timeout=120)] == ["done"] * 4


def test_a_trap_gets_its_signal_once_and_requeues_the_job(slurm, deck):
    script(
        "#SBATCH --signal=B:USR1@30 -t 10 -o /dev/null",
        'echo "start ${SLURM_RESTART_COUNT:-0}" >>seen',
        '[ -z "$SLURM_RESTART_COUNT" ] || exit 0',
        "trap 'echo USR1 >>seen; sleep 1; scontrol requeue $SLURM_JOB_ID; exit 0' USR1",
        "echo 'step 5/10'; sleep 600 & scancel --batch --signal=USR1 $SLURM_JOB_ID; wait",
    )
    (job,), plain, ours = both_ways(deck)
    assert ours == plain and ours["seen"] == "start 0\nUSR1\nstart 1\n"
    assert (job.state, job.attempt) == ("done", 2)
    assert "step 5/10" in Path(job.attempts[0].log).read_text()


def test_scripts_wait_for_each_other_and_are_retried_and_diagnosed(slurm, deck):
    fails = "python3 -c 'raise RuntimeError(\"CUDA out of memory. Tried to allocate 2 GiB\")'"
    script("#SBATCH -o new/folder/out -e new/err", "echo $1; " + UNTIL_GO, f"[ $1 = a ] || {fails}")
    jobs = {
        "first": {"script": "job.sbatch a"},
        "second": {"run": "./job.sbatch b", "after": "first", "retries": 1},
    }
    Path("study.json").write_text(json.dumps({"jobs": jobs}))
    first, second = deck.submit("study.json")
    logged(deck, first, "a\n")
    wait_until(lambda: "in Slurm: after" in deck.job(second).reason)
    Path("go").touch()
    second = in_state(deck, second, "failed")
    assert (second.attempt, second.diagnosis.cause) == (2, "cuda_oom")
    assert Path("new/folder/out").read_text() == "b\n"
    assert "out of memory" in Path("new/err").read_text() and "b\n" in log_of(deck, second)


def test_an_input_that_the_node_cannot_open_is_named_as_the_likely_cause(slurm, deck):
    (job,) = deck.wait(deck.submit(script("#SBATCH --input=absent", "true")), timeout=120)
    assert job.state == "failed" and "--input" in job.diagnosis.advice


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\n#SBATCH -p nowhere\n",
        "#!/bin/sh\n#SBATCH --gres=gpu:9\n",
        "#!/bin/sh\n#SBATCH --time=soon\n",
        "#!/bin/sh\n#SBATCH --no-such-option\n",
        "#!/bin/sh\n#SBATCH --mem=1G --mem-per-cpu=1G\n",
        "#!/bin/sh\n#SBATCH --array=99999\n",
        "#!/bin/sh\n#SBATCH -J my job\n",
        "#!/bin/sh\r\n#SBATCH -c 1\r\n",
        "#SBATCH -c 1\n",
    ],
)
def test_what_sbatch_refuses_is_refused_in_its_words(slurm, deck, text):
    Path("job.sbatch").write_bytes(text.encode() + b"true\n")
    plain = subprocess.run(["sbatch", "job.sbatch"], capture_output=True, text=True)
    assert plain.returncode
    words = re.split("error: |fatal: |failed: |sbatch: ", plain.stderr.splitlines()[0])[-1]
    assert words in gpudeck("submit", "job.sbatch", code=2).stderr
    assert not deck.jobs()
