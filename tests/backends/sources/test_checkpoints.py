import pytest

from gpudeck.backends.sources.checkpoints import best_checkpoint
from gpudeck.backends.sources.locating import fetch_model
from gpudeck.common.errors import UserError
from tests.support.weights import write_json


def save_run(folder, steps, *, final=None, losses=None, best=None):
    history = [{"step": step, "eval_loss": loss} for step, loss in (losses or {}).items()]
    places = {step: folder / f"checkpoint-{step}" for step in steps}
    for step, place in [*places.items(), *([(final, folder)] if final else [])]:
        place.mkdir(exist_ok=True)
        (place / "model.safetensors").touch()
        state = {"global_step": step, "log_history": history, "best_model_checkpoint": best}
        write_json(place / "trainer_state.json", state)


def test_the_runs_own_choice_wins_even_after_the_folder_has_moved(tmp_path, capsys):
    save_run(tmp_path, [5, 10], final=10, losses={5: 2, 10: 1}, best="/old/place/checkpoint-5")
    assert fetch_model(str(tmp_path)) == tmp_path / "checkpoint-5"
    assert "checkpoint-5: the run recorded it as its best" in capsys.readouterr().err


def test_otherwise_the_lowest_loss_among_those_that_remain(tmp_path):
    save_run(tmp_path, [10, 20, 30], losses={5: 0.1, 10: float("nan"), 20: 1.5, 30: 2})
    folder, why = best_checkpoint(tmp_path)
    assert folder.name == "checkpoint-20" and "1.5" in why


@pytest.mark.parametrize("losses", [{}, {10: 2, 15: 1}])
def test_the_final_weights_stand_unless_a_checkpoint_beat_them(losses, tmp_path):
    save_run(tmp_path, [10], final=15, losses=losses)
    assert fetch_model(str(tmp_path)) == tmp_path


def test_an_unfinished_run_gives_its_newest_whole_checkpoint(tmp_path):
    save_run(tmp_path, [9, 10, 11])
    (tmp_path / "checkpoint-11" / "checkpoint-is-incomplete.txt").touch()
    (tmp_path / "checkpoint-12").mkdir()
    assert fetch_model(str(tmp_path)) == tmp_path / "checkpoint-10"


def test_a_broken_state_file_is_named_with_its_line(tmp_path):
    save_run(tmp_path, [1])
    (tmp_path / "checkpoint-1" / "trainer_state.json").write_text('{\n"global_step": ')
    with pytest.raises(UserError, match=r"trainer_state\.json:2"):
        best_checkpoint(tmp_path)
