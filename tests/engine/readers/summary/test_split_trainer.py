import re
from pathlib import Path

from gpudeck.engine.readers.summary.split_trainer import SplitTrainerLog

RECORDED = (Path(__file__).parents[1] / "recorded/trainer.txt").read_bytes()
DICT = re.compile(rb"\{'.*\}\n")
OUTPUT, ERRORS = b"".join(DICT.findall(RECORDED)), DICT.sub(b"", RECORDED)


def test_each_dict_gets_the_step_of_its_bar_however_the_files_grow(tmp_path):
    output, errors = tmp_path / "out", tmp_path / "err"
    log = SplitTrainerLog(str(output), str(errors))
    output.write_bytes(OUTPUT)
    for end in range(0, len(ERRORS) + 37, 37):
        errors.write_bytes(ERRORS[:end])
        rows = log.rows()
    assert [row["step"] for row in rows] == [2, 4, 6, 8, 10, 12]
    assert (rows[1]["loss"], rows[1]["eval_loss"], rows[3]["eval_loss"]) == (2.996, 2.976, 2.925)


def test_files_that_do_not_pair_up_give_no_rows(tmp_path):
    (tmp_path / "out").write_bytes(OUTPUT.partition(b"\n")[2])
    (tmp_path / "err").write_bytes(ERRORS)
    assert SplitTrainerLog(str(tmp_path / "out"), str(tmp_path / "err")).rows() == []
