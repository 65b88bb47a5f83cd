"""Applying the advice on a failure."""

from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine.model.cluster import Cluster, Stock
from gpudeck.engine.reports.mending.gpu_sizes import memory_of_type
from gpudeck.engine.reports.mending.proposals import Failure, proposals
from tests.support.decks import UNTIL_GO, log_of

G = 2**30
NO_RAM = "echo MemoryError; exit 1"
NO_VRAM = "echo 'torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 39.39 GiB'; exit 1"  # noqa: E501


def test_the_advice_becomes_options_and_the_job_runs_again(deck):
    deck.run(UNTIL_GO, time="1s")
    deck.run(NO_RAM, memory="100M")
    deck.run("echo debug=$NCCL_DEBUG; echo 'RuntimeError: NCCL error'; exit 1", env=["A=b"])
    deck.run("echo 'KeyError: 1'; exit 1")
    deck.run("exit 3")
    deck.run("true")
    deck.wait()
    plan = deck.plan_mend("1-6")
    words = [("--time 1s → 5m",), ("--memory 100M → 256M",), ("--env NCCL_DEBUG=INFO",)]
    assert [remedy.words for remedy in plan] == [*words, (), (), ()]
    for remedy, why in zip(plan[3:], ("No job option", "is unknown", "It is done"), strict=True):
        assert why in remedy.reason
    assert deck.job(1).request.time == 1
    Path("go").touch()
    assert [job.id for job in deck.mend(plan)] == [1, 2, 3]
    timed, larger, debugged = deck.wait("1-3")
    assert (timed.state, timed.request.time, larger.request.memory) == ("done", 300, G // 4)
    assert "debug=INFO" in log_of(deck, 3) and "A=b" in debugged.options["env"]
    with pytest.raises(UserError, match="retried since"):
        deck.mend(plan[:3])
    with pytest.raises(UserError, match="plan_mend"):
        deck.mend([1])


def test_gpu_memory_grows_until_there_is_no_more(deck, nvml):
    nvml("gpu name=Small mem_total=24000", "gpu name=Large mem_total=80000")
    job = deck.run(NO_VRAM, gpu_memory="8G", gpu_ids="0")
    for words in (
        ("--gpu-memory 8G → 16G",),
        ("no --gpu-memory 16G, so whole GPUs",),
        ("--gpu-type Large", "no --gpu-ids 0"),
    ):
        deck.wait(job)
        plan = deck.plan_mend(job)
        assert plan[0].words == words
        deck.mend(plan)
    assert deck.wait(job)[0].gpus == (1,)
    assert "No GPU for jobs has more" in deck.plan_mend(job)[0].reason


def test_a_cluster_offers_its_next_larger_types(deck):
    job = deck.wait(deck.run(NO_VRAM))[0]
    record = deck._listing.find.one(job).record
    options = record.spec.options.replace(target="slurm", gpus=1)
    record = record._replace(spec=record.spec._replace(options=options))
    kinds = [("a", "h100", 1), ("a", "a100", 1), ("b", "l40s", 1), ("b", "h200", 0), ("b", "x", 1)]
    cluster = Cluster(1, tuple(Stock(part, "n", kind, 0, used, 1) for part, kind, used in kinds))
    assert proposals(Failure(job, record, job.diagnosis, None, list, lambda: cluster)) == [
        {"gpu_type": "l40s"},
        {"gpu_type": "h100"},
        {"gpu_type": "l40s", "partition": "b"},
        {"gpu_type": "h100", "partition": "a"},
    ]


def test_a_type_tells_its_memory():
    sizes = {
        "a100": 40,
        "nvidia_a100-sxm4-80gb": 80,
        "a100_80": 80,
        "a100_3g.20gb": 20,
        "v100-32g": 32,
        "a10g": 24,
        "rtx_a6000": 48,
        "rtx_6000_ada": 48,
        "geforce_rtx_2080_ti": 11,
        "rtx3090": 24,
        "tesla": 0,
    }
    assert {name: (memory_of_type(name) or 0) >> 30 for name in sizes} == sizes


@pytest.mark.slow
def test_slurm_gets_as_much_as_it_would_take(slurm, deck):
    Path("job.sbatch").write_text(f"#!/bin/bash\n#SBATCH --mem=1G\n{NO_RAM}\n")
    deck.run(NO_RAM, gpus=0, memory="9G")
    deck.submit("job.sbatch")
    deck.run(NO_RAM, gpus=0, sbatch=["--mem=2G"])
    deck.wait()
    plan = deck.plan_mend("1-3")
    assert [remedy.reason or remedy.words for remedy in plan] == [
        ("--memory 9G → 14G",),  # a node has 16,000M
        ("--memory 1G → 2G",),
        ("--memory 4G", "no --sbatch=--mem=2G"),
    ]
    deck.mend(plan)
    sizes = [slurm.field(job.remote_id, "MinMemory") for job in deck.wait()]
    assert sizes == ["14G", "2G", "4G"]
