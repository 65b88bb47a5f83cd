"""A retry resumes from its own job's newest checkpoint, and from no other."""

import os
import signal
from pathlib import Path

import pytest

from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from tests.support.decks import UNTIL_GO, gpudeck, in_state, log_of, logged, started
from tests.support.projects import printed, write_files


def job(deck, first, *, output="out", **options):
    """Queue a job whose first attempt does this and fails, and whose later ones say their start."""
    script = f'[ $GPUDECK_ATTEMPT = 1 ] || exec echo "from ${{1##*/}}"; {first}; exit 1'
    command = ["sh", "-c", script, "sh"]
    return deck.run(command, output=output, resume_args="${checkpoint}", gpus=0, **options)


def retried(deck, failed):
    deck.wait(failed)
    deck.wait(deck.retry(failed))
    return printed(deck, failed)


def test_what_an_earlier_job_left_in_the_output_is_not_resumed(deck):
    deck.wait(deck.run("echo old >out/ckpt-900.pt", output="out"))
    failed = job(deck, ":")
    assert retried(deck, failed) == ["from "] and "starts afresh" in log_of(deck, failed)
    assert retried(deck, job(deck, "echo new >out/ckpt-5.pt")) == ["from ckpt-5.pt"]


def test_a_checkpoint_that_another_job_has_since_written_over_is_not_resumed(deck):
    (failed,) = deck.wait(job(deck, "echo a >out/ckpt-1.pt; echo a >out/ckpt-2.pt"))
    deck.wait(deck.run("echo b >out/ckpt-2.pt; echo b >out/ckpt-3.pt"))
    assert retried(deck, failed) == ["from ckpt-1.pt"]


@pytest.mark.parametrize("theirs", ["out", "out/other"])
def test_what_a_job_beside_it_saved_is_not_resumed(deck, theirs):
    failed = started(deck, job(deck, f"echo a >out/ckpt-1.pt; echo saved; {UNTIL_GO}"))
    logged(deck, failed, "saved")
    deck.wait(deck.run(f"sleep 0.05; echo b >{theirs}/ckpt-9.pt", output=theirs, gpus=0))
    Path("go").touch()
    assert retried(deck, failed) == ["from ckpt-1.pt"]


def test_of_two_jobs_in_one_output_a_checkpoint_is_that_ones_whose_log_names_it(deck):
    other = started(deck, deck.run(UNTIL_GO, output="out", gpus=0))
    failed = job(deck, "echo a >out/ckpt-1.pt; echo saved out/ckpt-1.pt")
    assert retried(deck, failed) == ["from ckpt-1.pt"]
    deck.cancel(other)


@pytest.mark.parametrize(
    "theirs",
    [
        "d=out; echo b >$d/ckpt-9.pt",
        "d=ou; echo b >${d}t/ckpt-9.pt; echo ${d}t/ckpt-9.pt",
        "d=ou; echo results go to $PWD/${d}t.; echo b >${d}t/ckpt-9.pt",
    ],
)
def test_a_job_whose_command_or_log_names_the_folder_is_a_rival(deck, theirs):
    failed = started(deck, job(deck, f"echo a >out/ckpt-1.pt; echo ready; {UNTIL_GO}"))
    logged(deck, failed, "ready")
    deck.wait(deck.run(f"sleep 0.05; {theirs}", gpus=0))
    deck.wait(deck.run("true", gpus=0))
    Path("go").touch()
    assert retried(deck, failed) == ["from ckpt-1.pt"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("saved other/out/checkpoint-100 out2/checkpoint-100 checkpoint-100", ""),
        ("saved out/checkpoint-1000 out/checkpoint-100.tmp", "out/checkpoint-100"),
        ("scoring out/checkpoint-100", "Saved out/checkpoint-100/model.pt."),
    ],
)
def test_a_job_that_names_other_paths_or_only_reads_takes_no_checkpoint(deck, theirs, ours):
    write_files({"said": theirs})
    other = deck.run(f"cat said; echo; {UNTIL_GO}", output="out" if ours else None, gpus=0)
    logged(deck, other, theirs)
    save = "mkdir out/checkpoint-100; echo a >out/checkpoint-100/model.pt"
    assert retried(deck, job(deck, f"{save}; echo {ours}")) == ["from checkpoint-100"]
    deck.cancel(other)


@pytest.mark.parametrize(
    ("said", "resumed"),
    [
        ("step 10/100 loss 1.5", "step_10.pt"),
        ("saved out/step_10.pt", "step_10.pt"),
        ("step 40/100 loss 1.5", "step_50.pt"),
        ("step 1/100 loss 1.5", "step_50.pt"),
        ("epoch 5/9 loss 1.5", "step_50.pt"),
        ("epoch 5/9 step 10/10 loss 1.5", "step_50.pt"),
    ],
)
def test_a_checkpoint_far_beyond_the_steps_that_it_reported_is_not_resumed(deck, said, resumed):
    failed = started(deck, job(deck, f"echo a >out/step_10.pt; echo {said}; {UNTIL_GO}"))
    logged(deck, failed, said)
    write_files({"out/step_50.pt": "by hand", "go": ""})
    assert retried(deck, failed) == [f"from {resumed}"]


def test_a_checkpoint_that_a_lost_attempt_never_reported_is_found(deck):
    lost = started(deck, job(deck, f"{UNTIL_GO}; echo a >out/ckpt-7.pt"))
    kill_supervisor(lost)
    Path("go").touch()
    in_state(deck, lost, "lost")
    assert retried(deck, lost) == ["from ckpt-7.pt"]


def test_the_newest_is_found_among_many_samples_and_deep_down(deck):
    deep = "out/2026/10-00/logs/version_0/checkpoints"
    script = f"""
        mkdir -p {deep} out/step_900; cd out; seq -f sample-%g.png 12000 | xargs touch; cd ..
        for step in 100 200; do echo a >out/ckpt-$step.pt; done; echo a >{deep}/ckpt-300.pt
        echo a | tee out/step_900/1.png >out/ckpt-900.png
    """
    write_files({"train.sh": script})
    assert retried(deck, job(deck, "sh train.sh")) == ["from ckpt-300.pt"]


def kill_supervisor(running):
    os.kill(int(Path(f"/proc/{running.pid}/stat").read_text().split()[3]), signal.SIGKILL)


@pytest.mark.parametrize("forget", [("rm", 2), ("gc", "--older-than", "0")])
@pytest.mark.parametrize("when", ["ended", "running", "lost"])
@pytest.mark.parametrize("output", ["out", None])
def test_a_rivals_checkpoint_stays_its_own_once_it_is_deleted(deck, forget, when, output):
    ours = started(deck, job(deck, f"echo a >out/ckpt-1.pt; echo ready; {UNTIL_GO}"))
    logged(deck, ours, "ready")
    if when == "lost":
        kill_supervisor(ours)
    theirs = "sleep 0.05; d=ou; echo b >${d}t/ckpt-9.pt; echo saved ${d}t/ckpt-9.pt"
    deck.wait(deck.run(theirs, output=output, gpus=0))
    if when == "running":
        gpudeck(*forget)
    Path("go").touch()
    deck.wait(ours)
    if when != "running":
        gpudeck(*forget)
    assert retried(deck, ours) == ["from ckpt-1.pt"]


def test_its_own_checkpoint_stays_its_own_once_the_logs_and_its_rival_are_deleted(deck):
    other = started(deck, deck.run(UNTIL_GO, output="out", gpus=0))
    (failed,) = deck.wait(job(deck, "echo a >out/ckpt-1.pt; echo saved out/ckpt-1.pt"))
    deck.wait(deck.cancel(other))
    gpudeck("gc", "--older-than", "0")
    deck.remove(other)
    assert retried(deck, failed) == ["from ckpt-1.pt"]


WAYS_TO_SAVE = [
    "echo a >out/last.ckpt; echo saved out/last.ckpt",
    "echo Saving to out/last.ckpt; sleep 0.2; echo a >out/last.ckpt",
    """echo a >out/last.ckpt; echo '{"checkpoint": "out/last.ckpt"}' >>$GPUDECK_EVENTS""",
]


@pytest.mark.parametrize("save", WAYS_TO_SAVE)
def test_a_checkpoint_that_a_rival_silently_wrote_over_is_not_resumed(deck, save):
    ending = "echo the last is out/last.ckpt"
    failed = started(deck, job(deck, f"{save}; echo ready; {UNTIL_GO}; {ending}"))
    logged(deck, failed, "ready")
    deck.wait(deck.run("sleep 0.2; echo b >out/last.ckpt", output="out", gpus=0))
    Path("go").touch()
    assert retried(deck, failed) == ["from "]


@pytest.mark.parametrize("save", WAYS_TO_SAVE)
def test_a_checkpoint_that_it_saved_again_beside_a_silent_rival_is_resumed(deck, save):
    other = started(deck, deck.run(UNTIL_GO, output="out", gpus=0))
    failed = job(deck, f"{save}; echo on; sleep 1.2; {save}; echo on")
    assert retried(deck, failed) == ["from last.ckpt"]
    deck.cancel(other)


def test_a_checkpoint_that_was_replaced_by_a_copy_as_old_as_the_job_is_not_resumed(deck):
    (failed,) = deck.wait(job(deck, "echo b >theirs; sleep 0.05; echo a >out/last.ckpt"))
    deck.wait(deck.run("cp -p theirs out/last.ckpt"))
    assert retried(deck, failed) == ["from "]


def test_removing_jobs_leaves_no_links_to_them(deck):
    deck.remove(deck.wait(job(deck, ":")))
    assert not Path(deck.folder.path, "timeline").exists()


def test_a_save_from_the_last_moment_of_the_job_before_is_not_the_next_ones(deck):
    for _ in range(2):
        deck.wait(deck.run("true", output="out"))
    first, second = (JobFolder(deck.folder, job).read() for job in (1, 2))
    ended, path = first.attempt.ended_at, os.path.abspath("out/step_1.pt")
    owners = CheckpointOwners(deck.folder, second.with_attempt(started_at=ended + 0.001))
    assert not owners.wrote(Checkpoint(path, 1, ended - 0.001))
    assert owners.wrote(Checkpoint(path, 1, ended + 0.002))
