"""Batch scripts in the local queue."""

import json
from pathlib import Path

import pytest

from gpudeck.console.tui.forms.filled import Filled, Start, start_from_job
from tests.support.decks import UNTIL_GO, gpudeck, in_state, log_of, logged, reason_with


def script(*lines, name="job.sbatch", first="#!/bin/bash"):
    Path(name).write_text("\n".join([first, *lines, ""]))
    return name


def ended(deck, *jobs):
    return deck.wait(jobs or None, timeout=120)


def test_a_cluster_script_runs_here_and_names_what_means_nothing(deck, gpus):
    gpus("4")
    script(
        '#SBATCH -J "my run" -p gpu --account=lab  # as on the cluster',
        "#SBATCH --gres=gpu:a100:2 --ntasks-per-node 2 -N2 -c 512 --mem=90T",
        "#SBATCH -o logs/%x-%3j.out -e logs/errors",
        "set -e; module load cuda; cd $SLURM_SUBMIT_DIR",
        'echo "$# $1 $SLURM_NTASKS $SLURM_GPUS_ON_NODE $(scontrol show hostnames | wc -l)"',
        "srun -l --gpus-per-task=1 sh -c 'echo $SLURM_LOCALID $CUDA_VISIBLE_DEVICES' | sort",
        "echo 'step 3/10 loss 0.5' >&2",
        "sleep 600 &",
        first="#!/bin/bash -l",
    )
    said = gpudeck("submit", "job.sbatch", "--target", "local", "--", "a b", "--x").stderr
    for idle in ("--partition=gpu", "--account=lab", "--nodes=2", "a100", "1024 CPUs", "90T"):
        assert idle in said
    (job,) = ended(deck)
    assert (job.state, job.name, job.gpus, job.metrics) == ("done", "my run", (0, 1), {"loss": 0.5})
    assert Path("logs/my run-001.out").read_text() == "2 a b 2 2 1\n0: 0 0\n1: 1 1\n"
    assert Path("logs/errors").read_text().endswith("loss 0.5\n")
    assert "1: 1 1" in log_of(deck, job)


def test_an_array_keeps_to_its_limit_and_a_retried_task_still_sees_the_whole(deck):
    seen = "echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT"
    script("#SBATCH --array=1-7:3%1", seen, UNTIL_GO, "[ $SLURM_ARRAY_TASK_ID != 4 ]")
    first, second, _ = deck.submit("job.sbatch", target="local")
    in_state(deck, first, "running")
    reason_with(deck, second, "1 task at a time")
    Path("go").touch()
    outcomes = [(job.name, job.state) for job in ended(deck)]
    assert outcomes == [("job_1", "done"), ("job_4", "failed"), ("job_7", "done")]
    Path("slurm-1_4.out").unlink()
    ended(deck, *deck.retry(second))
    assert Path("slurm-1_4.out").read_text() == "4 of 3\n"


@pytest.mark.parametrize("prefix", ["B:", ""])
def test_the_warning_signal_lets_a_script_or_its_step_requeue_the_job(deck, prefix):
    script(
        f"#SBATCH --signal={prefix}USR1@55 -t 1 --open-mode=append",
        'echo "start ${SLURM_RESTART_COUNT:-0}"; [ -z "$SLURM_RESTART_COUNT" ] || exit 0',
        "work='trap \"scontrol requeue $SLURM_JOB_ID; exit 0\" USR1; sleep 600 & wait'",
        'eval "$work"' if prefix else 'srun bash -c "$work"',
    )
    (job,) = ended(deck, *deck.submit("job.sbatch", target="local"))
    assert [attempt.reason for attempt in job.attempts] == ["requeued itself", None]
    assert job.state == "done"
    assert [line for line in Path("slurm-1.out").read_text().split("\n") if "start" in line] == [
        "start 0",
        "start 1",
    ]


def test_steps_side_by_side_get_different_gpus(deck, gpus):
    gpus("2")
    step = f"srun -n1 --gres=gpu:1 sh -c 'echo got $CUDA_VISIBLE_DEVICES; {UNTIL_GO}' &"
    (job,) = deck.submit(script("#SBATCH -n2 -G2", step, step, "wait"), target="local")
    logged(deck, job, "got 0"), logged(deck, job, "got 1")


def test_the_text_is_that_of_the_submission_until_a_retry(deck):
    (job,) = deck.submit(script("#SBATCH --hold -t 5", "echo old $1"), target="local")
    assert (job.state, job.request.time) == ("held", 300)
    script("#SBATCH -t 7", "echo new $1")
    deck.edit(job, command=["job.sbatch", "x"], retries=1)
    ended(deck, *deck.release(job))
    assert log_of(deck, job) == "old x\n"
    assert "--fresh" in gpudeck("retry", "--same-code", job.id).stderr
    assert ended(deck)[0].stale == "job.sbatch changed"
    (job,) = ended(deck, *deck.retry(job))
    assert (log_of(deck, job), job.request.time) == ("new x\n", 420)


def test_a_script_is_swept_and_is_a_job_of_an_experiment(deck):
    script("#SBATCH -a 0-1 -o %x.$.out", 'echo "$1 $LR $SLURM_ARRAY_TASK_ID" >>seen')
    swept = "--sweep", "lr=1e-4,2", "--env", "LR=${lr}", "--target", "local"
    assert len(gpudeck("submit", "job.sbatch", *swept, "--", "x").stdout.split()) == 4
    ended(deck)
    expected = ["x 1e-4 0", "x 1e-4 1", "x 2 0", "x 2 1"]
    assert sorted(Path("seen").read_text().splitlines()) == expected

    Path("seen").unlink()
    fit = {"script": "job.sbatch ${n}", "sweep": {"n": ["a", "b c"]}, "target": "local"}
    jobs = {"fit": fit, "count": {"run": "sort seen", "after": "fit"}}
    Path("study.json").write_text(json.dumps({"jobs": jobs}))
    *_, count = ended(deck, *deck.submit("study.json"))
    assert log_of(deck, count) == "a  0\na  1\nb c  0\nb c  1\n"
    script("#SBATCH -a 0-2 -t 9", 'echo "$1 $LR $SLURM_ARRAY_TASK_ID" >>seen')
    added = ended(deck, *deck.submit("study.json"))
    assert [job.name for job in added] == ["fit-na_2", "fit-nb_c_2", "count"]
    script("#SBATCH -a 0", "echo other work")
    assert len(deck.submit("study.json")) == 3


def test_a_command_that_hides_a_script_says_that_its_lines_are_not_read(deck):
    script("#SBATCH -a 0-1", "true", name="job.sh")
    done = gpudeck("run", "--", "bash", "job.sh")
    assert done.stdout == "1\n" and "gpudeck submit job.sh" in done.stderr


def test_the_consoles_form_queues_and_copies_a_script(deck):
    script("#SBATCH -N2 -J mine", 'echo "$1 $PWD $SLURM_SUBMIT_DIR"', name="job.sh")
    Path("elsewhere").mkdir()
    typed = {"command": "gpudeck submit job.sh -- a", "cwd": "elsewhere", "target": "local"}
    (job,) = ended(deck, *Filled(Start("command"), typed).send(deck))
    assert log_of(deck, job) == f"a {Path.cwd()}/elsewhere {Path.cwd()}\n"
    start = start_from_job(deck, job.ref)
    form = Filled(start, {**start.texts, "command": f"{job.script} b"})
    assert "--nodes=2" in form.request(deck).preview(deck).warnings[0]
    (copy,) = ended(deck, *form.send(deck))
    assert (copy.name, log_of(deck, copy)[:2]) == ("mine", "b ")


def test_a_token_in_the_script_is_masked_in_its_log(deck):
    token = "s3cr3tValue0123456789"
    script("set -x", f"export WANDB_API_KEY={token}")
    ended(deck, *deck.submit("job.sbatch", target="local"))
    assert "WANDB_API_KEY" in (shown := gpudeck("logs", 1).stdout) and token not in shown


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"#!/bin/bash\r\n#SBATCH -c 1\r\n", "DOS line breaks"),
        (b"\xef\xbb\xbf#!/bin/bash\n#SBATCH -c 1\n", "byte order mark"),
        ("#!/bin/bash\n#SBATCH -c 1\n".encode("utf-16"), "UTF-8"),
        (b"#!/bin/bash\r#SBATCH -c 1\r", "carriage returns"),
        (b"#SBATCH -c 1\ntrue\n", "#!/bin/bash"),
        (b"#!/bin/bash\n#SBATCH --time = 5\n", "job.sbatch:2"),
        (b"#!/bin/bash\n\n#SBATCH --mem=1.5G\n", "job.sbatch:3"),
        (b"#!/bin/none\n", "no /bin/none"),
    ],
)
def test_a_script_that_cannot_run_is_refused_with_its_fix(deck, data, words):
    Path("job.sbatch").write_bytes(data)
    assert words in gpudeck("submit", "--target", "local", "job.sbatch", code=2).stderr
    assert not deck.jobs()
