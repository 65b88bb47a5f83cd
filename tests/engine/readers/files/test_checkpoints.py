import numpy as np
import pytest
from safetensors.numpy import save

from gpudeck.engine.readers.files.checkpoints import is_checkpoint_name, is_whole, step_in
from tests.support.runs import torch_file, trainer_checkpoint, trainer_state


@pytest.mark.parametrize(
    ("name", "folder", "step"),
    [
        ("checkpoint-500", True, 500),
        ("iter_0000100", True, 100),
        ("global_step7", True, 7),
        ("epoch=2-step=18.ckpt", False, 18),
        ("ckpt_3.pt", False, 3),
        ("last.ckpt", False, None),
        ("model_epoch_4.pth", False, None),
    ],
)
def test_a_checkpoint_is_known_by_its_name(name, folder, step):
    assert is_checkpoint_name(name, folder=folder) and step_in(name) == step


@pytest.mark.parametrize("name", ["tmp-checkpoint-5", "ckpt-3.tmp", "embeddings.pt", "checkpoints"])
def test_other_files_are_not_checkpoints(name):
    assert not is_checkpoint_name(name, folder=True) and not is_checkpoint_name(name, folder=False)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("optimizer.pt", torch_file()),
        ("model.safetensors", save({"w": np.zeros(500, "f4")})),
        ("trainer_state.json", trainer_state([{"step": 1}, {"step": 2}]).strip().encode()),
    ],
    ids=["zip", "safetensors", "state"],
)
def test_a_checkpoint_with_a_file_cut_short_is_not_whole(tmp_path, name, data):
    folder = trainer_checkpoint(tmp_path, 2)
    (folder / name).write_bytes(data)
    assert is_whole(str(folder))
    for length in [*range(0, len(data), len(data) // 40), len(data) - 1]:
        (folder / name).write_bytes(data[:length])
        assert not is_whole(str(folder)), length


@pytest.mark.parametrize(
    ("folder", "unfinished", "last"),
    [
        ("step-5", "__0_0.distcp", ".metadata"),
        ("checkpoint-5", "config.json", "model.bin"),
        ("checkpoint-5", "model-00001-of-00002.bin", "model.bin.index.json"),
        ("iter_0000005", "mp_rank_00", "../latest_checkpointed_iteration.txt"),
    ],
)
def test_a_checkpoint_is_whole_once_its_last_file_is_there(tmp_path, folder, unfinished, last):
    (path := tmp_path / folder).mkdir()
    (path / unfinished).write_text("5")
    assert not is_whole(str(path))
    (path / last).write_text("5")
    assert is_whole(str(path))


def test_the_trainers_own_mark_of_an_unfinished_save_is_believed(tmp_path):
    folder = trainer_checkpoint(tmp_path, 3)
    (folder / "checkpoint-is-incomplete.txt").write_text("x")
    assert not is_whole(str(folder))
