"""What a pack asks of Slurm."""

import pytest

from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.packing.request import for_pack
from gpudeck.engine.targets.slurm.user_options import merged

ONE_CPU = "--ntasks-per-core=1"


@pytest.mark.parametrize(
    ("options", "target", "expected"),
    [
        ({"gpus": 0}, {}, ONE_CPU),
        ({"gpus": 2, "time": 600}, {}, f"{ONE_CPU} --gpus-per-task=2 --time=10"),
        ({"gpus": 1, "gpu_type": "a100"}, {}, f"{ONE_CPU} --gpus-per-task=a100:1"),
        ({"gpus": 1, "gpu_type": "2080"}, {"gres": "gpus"}, f"{ONE_CPU} --gpus-per-task=2080:1"),
        ({"gpus": 0, "cpus": 4, "memory": 10 << 30}, {}, "--cpus-per-task=4 --mem-per-cpu=2560M"),
        (
            {"gpus": 2, "sbatch": ("--gres=gpu:v100:2,scratch:9", "-N1")},
            {},
            f"{ONE_CPU} --gpus-per-task=v100:2 --gres=scratch:9 --nodes=1",
        ),
        (
            {"gpus": 2},
            {"sbatch": ("--cpus-per-gpu=3 --mem=8G",)},
            "--cpus-per-gpu=3 --gpus-per-task=2 --mem-per-gpu=4096M",
        ),
    ],
)
def test_each_slot_gets_what_one_point_asks_for(options, target, expected):
    options = JobOptions(pack=8, **options)
    asked = for_pack(merged(options, SlurmConfig(**target), {}), options, points=5)
    assert sorted(map(str, asked)) == sorted(["--ntasks=5", *expected.split()])
