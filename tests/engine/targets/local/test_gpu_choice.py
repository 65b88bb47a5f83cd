"""A job gets the GPU that suits it, under the name by which CUDA knows that one."""

import json
import sys
from pathlib import Path

import pytest

from gpudeck import UserError
from tests.support.decks import UNTIL_GO, gpudeck, log_of, reason_with, started

DEVICES = "echo ${CUDA_VISIBLE_DEVICES-unset}"


def sees(deck, **options):
    (job,) = deck.wait(deck.run(DEVICES, **options))
    return job.gpus, log_of(deck, job).strip()


def test_the_order_of_the_users_variable_is_kept(gpus, deck, monkeypatch):
    gpus("4x24GiB")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,-1,0")
    assert (sees(deck), sees(deck, gpus=2)) == (((3,), "3"), ((3, 1), "3,1"))
    with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES leaves 2"):
        deck.run(["true"], gpus=3)


def test_only_a_value_that_asks_for_no_gpu_gives_none_by_default(gpus, deck):
    gpus("2x24GiB")
    for value in ("", "-1"):
        assert deck.preview(["true"], env={"CUDA_VISIBLE_DEVICES": value}).gpus == 0
    for value in ("2", "1,1", "GPU-simul"):
        with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES leaves none"):
            deck.run(["true"], env={"CUDA_VISIBLE_DEVICES": value})


def test_the_job_gets_cudas_number_for_its_gpu(nvml, deck):
    nvml("gpu bus=9", "gpu fail=NoPermission", "gpu bus=3")
    assert sees(deck, gpu_ids=[0]) == ((0,), "1")


def test_a_mig_slice_is_chosen_by_its_label(nvml, deck):
    nvml("gpu mig_mode=1", "mig", "mig")
    assert sees(deck, gpu_ids="0:1")[1] == deck.gpus()[1].uuid


def test_a_small_display_card_gets_only_the_jobs_that_ask_for_it(nvml, deck):
    nvml("gpu mem_total=2048 display=1", "gpu mem_total=49140")
    assert started(deck, deck.run(UNTIL_GO)).gpus == (1,)
    reason_with(deck, deck.run(["true"]), "--gpu-ids 0 uses it")
    assert "kept for the screen" in gpudeck("gpus").stdout
    assert sees(deck, gpu_ids=[0]) == ((0,), "0")


def test_a_share_needs_its_memory_to_be_free(nvml, deck):
    nvml("gpu mem_total=24564 mem_reserved=300 mem_used=900 display=1")
    with pytest.raises(UserError, match="24264M for jobs; leave out --gpu-memory"):
        deck.run(["true"], gpu_memory="24G")
    reason_with(deck, deck.run(["true"], gpu_memory="23.5G"), "22.5G free; lower --gpu-memory")
    assert sees(deck, gpu_memory="22G")[0] == (0,)


def test_exclusive_gpus_are_not_shared(nvml, deck):
    nvml("gpu compute_mode=3", "gpu compute_mode=2", "gpu compute_mode=3")
    jobs = [started(deck, deck.run(UNTIL_GO, gpu_memory="1G")) for _ in range(2)]
    assert [job.gpus for job in jobs] == [(0,), (2,)]
    reason = reason_with(deck, deck.run(["true"], gpu_memory="1G"), "one process at a time")
    assert "nvidia-smi -i 1 -c DEFAULT" in reason


def test_gpus_of_another_make_stay_as_visible_as_they_were(nvml, deck):
    assert sees(deck) == ((), "unset")
    assert sees(deck, env={"CUDA_VISIBLE_DEVICES": "1"}) == ((), "1")
    assert "are not scheduled" in gpudeck("doctor").stdout


def test_a_driver_that_loads_late_is_used_by_the_next_job(nvml, deck):
    assert sees(deck) == ((), "unset")
    nvml("gpu")
    assert (sees(deck), sees(deck, gpus=0)) == (((0,), "0"), ((), ""))


def test_a_first_job_waits_for_a_driver_that_is_broken(nvml, deck):
    nvml("system fail.Init=LibRmVersionMismatch", "gpu")
    reason_with(deck, deck.run(["true"]), "differ in version")


@pytest.mark.slow
@pytest.mark.parametrize("in_script", [False, True], ids=["command", "script"])
def test_accelerates_saved_settings_do_not_move_a_job(gpus, deck, in_script):
    pytest.importorskip("accelerate")
    gpus("2x24GiB")
    saved = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "NO", "gpu_ids": "0"}
    Path("saved.yaml").write_text(json.dumps({**saved, "num_processes": 1, "num_machines": 1}))
    Path("show.py").write_text(
        "import os, psutil\n"
        "port = f\"--main_process_port={os.environ['MASTER_PORT']}\"\n"
        "flags = psutil.Process().parent().cmdline()\n"
        "print(os.environ['CUDA_VISIBLE_DEVICES'], port in flags, '--gpu_ids=all' in flags)\n"
    )
    words = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "saved.yaml"]
    Path("go.sh").write_text(" ".join([*words, "\\\n show.py\n"]))
    command = ["sh", "go.sh"] if in_script else [*words, "show.py"]
    (job,) = deck.wait(deck.run(command, gpu_ids=[1]))
    assert log_of(deck, job).splitlines()[-1] == "1 True True"
