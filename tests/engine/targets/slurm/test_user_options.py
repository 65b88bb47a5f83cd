"""What the user asks of sbatch wins over our defaults, or is refused by name."""

import pytest

from gpudeck import UserError
from gpudeck.common.options import build
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.submission.target_choice import check_time_limit
from gpudeck.engine.targets.slurm.client import for_submitting
from gpudeck.engine.targets.slurm.script import resources, sbatch_command, sbatch_environment
from gpudeck.engine.targets.slurm.shape import submission_digest
from gpudeck.engine.targets.slurm.user_options import gpus_asked, merged, refuse_conflicts


@pytest.mark.parametrize(
    ("job", "target", "variables", "expected"),
    [
        ({"gpus": 1, "sbatch": "gres=scratch:9"}, {}, {}, "--nodes=1 --gres=gpu:1,scratch:9"),
        ({"gpus": 2, "sbatch": "-G2"}, {}, {}, "--gpus=2"),
        ({"gpus": 2}, {}, {"SBATCH_GRES": "gpu:a100:2"}, "--nodes=1 --gres=gpu:a100:2"),
        ({"gpus": 1}, {"sbatch": "--gpus-per-node=4"}, {}, "--nodes=1 --gres=gpu:1"),
        ({"gpus": 0}, {}, {"SBATCH_GRES": "gpu:2,scratch:9"}, "--nodes=1 --gres=scratch:9"),
        ({"gpus": 4}, {"gres": "none", "sbatch": "gres=gpu:x:1"}, {}, "--nodes=1 --gres=gpu:x:1"),
        ({"sbatch": "-t 90"}, {"time": "1h"}, {}, "--nodes=1 --time=90"),
        ({"time": "2h"}, {"sbatch": "--time=5"}, {}, "--nodes=1 --time=120"),
        ({"time": "unlimited"}, {"time": "1h"}, {}, "--nodes=1 --time=UNLIMITED"),
        ({}, {"time": "INFINITE"}, {}, "--nodes=1 --time=UNLIMITED"),
        ({"memory": "1G"}, {"sbatch": "mem-per-cpu=4G"}, {}, "--nodes=1 --mem=1024M"),
        ({"sbatch": ["--ntasks 16", "--site-flag x"]}, {}, {}, "--ntasks=16 --site-flag=x"),
        ({"sbatch": "requeue"}, {}, {"SBATCH_NO_REQUEUE": "1"}, "--nodes=1 --requeue"),
    ],
)
def test_the_most_particular_wish_counts(job, target, variables, expected):
    found = resources(build(JobOptions, job), build(SlurmConfig, target), variables)
    assert " ".join(found) == expected


def test_our_defaults_give_way_and_an_overruled_variable_goes():
    variables = {"SBATCH_NO_REQUEUE": "1", "SBATCH_GPUS": "4", "SBATCH_QOS": "high"}
    asked = merged(JobOptions(gpus=1, sbatch=("--comment=x", "-J y")), SlurmConfig(), variables)
    command = sbatch_command(DeckFolder("/deck"), asked, "name", "token", 1)
    chosen = [word for word in command if word.startswith(("--com", "--job", "--req", "--no-"))]
    assert chosen == ["--no-requeue", "--comment=x", "--job-name=y"]
    assert sbatch_environment(variables, asked).keys() == {"SBATCH_NO_REQUEUE", "SBATCH_QOS"}


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("--gres=gpu", 1),
        ("--gres=scratch:9,gpu:a100:2,gpu:v100", 3),
        ("--gres=scratch:9", None),
        ("--gpus-per-node=h100:8", 8),
        ("-N2 --gpus=8", 4),
        ("-N2 -n8 --gpus-per-task=1", 4),
        ("--ntasks-per-node=3 --tres-per-task=cpu=4,gres/gpu=2", 6),
    ],
)
def test_gpus_are_counted_in_slurms_words(words, count):
    assert gpus_asked(JobOptions(sbatch=(words,)), SlurmConfig(), {}) == count


@pytest.mark.parametrize(
    ("job", "variables", "named"),
    [
        ({"sbatch": "-a0-3"}, {}, "--array .* --sweep"),
        ({"sbatch": "--out=x.log"}, {}, "--output"),
        ({"sbatch": "-Hvo x.log"}, {}, "--output"),
        ({"sbatch": "--cluster other"}, {}, "--clusters"),
        ({"sbatch": "-p gpu : -p cpu"}, {}, "':' is not an option"),
        ({"sbatch": "--qos"}, {}, "--qos needs a value"),
        ({"sbatch": "-d afterok:1?afterok:2"}, {}, "--dependency.*--after"),
        ({"gpus": 1, "sbatch": "--gpus=2"}, {}, "--gpus=2 and --gpus 1"),
        ({"memory": "1G", "sbatch": "--mem-per-gpu=2G"}, {}, "--mem-per-gpu=2G and --memory"),
        ({}, {"SBATCH_CLUSTERS": "other"}, "SBATCH_CLUSTERS"),
        ({}, {"SLURM_CLUSTERS": "other"}, "SLURM_CLUSTERS"),
        ({}, {"SBATCH_WAIT": "1"}, "SBATCH_WAIT"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(job, variables, named):
    with pytest.raises(UserError, match=named):
        refuse_conflicts(build(JobOptions, job), SlurmConfig(), variables, waits=True)


def test_a_job_that_the_first_release_sent_keeps_its_checksum_and_so_its_place():
    asked = {"gpus": 2, "time": "1h", "memory": "1G", "sbatch": "--begin now+1hour", "target": "c"}
    record = Record(1, Spec("run", build(JobOptions, asked), submitter="b5fbd834"), 0, 0)
    assert submission_digest(record, SlurmConfig(partition="gpu")) == "acef95c6"


def test_a_job_queued_from_an_allocation_does_not_inherit_its_shape():
    own = {"SLURM_MPI_TYPE": "pmix", "SLURM_CPU_BIND": "mask_cpu:0x3"}
    assert for_submitting(own) == own
    inside = {**own, "SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}
    assert for_submitting(inside) == {"SLURM_MPI_TYPE": "pmix"}


@pytest.mark.parametrize(
    ("written", "minutes"),
    [("30:00", 30), ("1:2:0", 62), ("2-00", 2880), ("1-1:30", 1530), ("1-0:0:60", 1441), ("5m", 5)],
)
def test_a_time_limit_may_be_in_any_of_slurms_forms(written, minutes):
    check_time_limit(written, "slurm")
    assert build(JobOptions, {"time": written}).time == minutes * 60


@pytest.mark.parametrize(("written", "target"), [("30", "slurm"), (30, "slurm"), ("1:30", "local")])
def test_a_time_limit_that_reads_in_two_ways_is_refused(written, target):
    with pytest.raises(UserError, match=r"Write .*30m"):
        check_time_limit(written, target)


def test_an_unlimited_job_stays_so_through_an_edit_and_is_not_stopped(deck):
    job = deck.run("sleep 0.3", gpus=0, time="UNLIMITED", hold=True)
    deck.edit(job, hold=False)
    (job,) = deck.wait(job)
    assert (job.state, job.options["time"], job.request.time) == ("done", "unlimited", None)
