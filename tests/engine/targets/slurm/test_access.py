"""Limits and closed partitions, on a real Slurm."""

import pytest

from gpudeck.engine.targets.slurm.limits import limit_in_words
from tests.support.decks import gpudeck_json, in_state, reason_with
from tests.support.slurm import sbatch


@pytest.mark.slow
def test_a_waiting_job_names_its_limit_with_the_value(slurm, deck):
    slurm.add_qos("few", "MaxTRESPerUser=gres/gpu=3", "MaxWall=90", "GrpTRES=mem=3G")
    first = sbatch(slurm, "sleep 99", "--qos=few", "--gres=gpu:2", "-t5")
    in_state(deck, f"slurm:{first}", "running")
    expected = {
        ("--gres=gpu:2", "-t5"): "QOS few allows 3 GPUs per user, with 2 in use",
        ("-t100",): "QOS few allows 1h30m per job",
        ("--mem=2500M", "-t5"): "QOS few allows 3G of memory, with 1G in use",
    }
    jobs = [sbatch(slurm, "true", "--qos=few", *asked) for asked in expected]
    for job, words in zip(jobs, expected.values(), strict=True):
        reason_with(deck, f"slurm:{job}", words)
    reason_with(
        deck, f"slurm:{sbatch(slurm, 'true', '-t2-0')}", "partition gpu allows 1d0h per job"
    )
    own = deck.run("true", gpus=2, time="5m", sbatch=["--qos=few"])
    reason_with(deck, own, "QOS few allows 3 GPUs per user, with 2 in use")


@pytest.mark.slow
def test_only_the_gpus_that_this_user_can_get_are_free(slurm, deck):
    slurm.add_qos("three", "MaxTRESPerUser=gres/gpu=3")
    closed = ("AllowAccounts=other", "DenyAccounts=lab,root", "AllowGroups=nogroup", "ReqResv=YES")
    slurm.reconfigure(
        *(f"PartitionName=closed{n} Nodes=n1 {rule}" for n, rule in enumerate(closed)),
        "PartitionName=capped Nodes=n[1-2] QOS=three",
        "PartitionName=either Nodes=n[1-2] AllowQos=three,normal",
        "PartitionName=only Nodes=n[1-2] DenyQos=normal",
        "PartitionName=off Nodes=n2 State=DOWN",
    )
    for asked in (("-pcapped", "--gres=gpu:1", "-wn2"), ("-c8", "-wn1")):
        in_state(deck, f"slurm:{sbatch(slurm, 'sleep 99', *asked)}", "running")
    free = {}
    for node in gpudeck_json("gpus"):
        assert node["total"] == 4
        free[node["partition"]] = free.get(node["partition"], 0) + node["free"]
    assert free == {"gpu": 3, "capped": 2, "either": 3, "only": 2, "off": 0}


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("AssocGrpCPUMinutesLimit", "your account's limit on CPU-minutes in all is reached"),
        ("AssocMaxJobsLimit", "your account's limit on running jobs in all is reached"),
        ("MaxNodePerAccount", "your QOS's limit on nodes per account is reached"),
        ("QOSMinGRES", "it asks for less than your QOS's minimum of GPUs"),
        ("Priority", None),
    ],
)
def test_a_limit_whose_value_is_hidden_is_still_named(code, words):
    assert limit_in_words(code) == words
