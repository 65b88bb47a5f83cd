from collections import Counter

import pytest

from gpudeck.backends.demo.facts import SUBJECTS, noisy_rows, split_rows


@pytest.mark.parametrize("subject", SUBJECTS.values(), ids=SUBJECTS)
def test_the_base_hears_mostly_wrong_answers_to_questions_that_training_can_put_right(subject):
    train, test = split_rows(subject)
    assert not {row["prompt"] for row in train} & {row["prompt"] for row in test}
    assert {row["completion"] for row in test} <= {row["completion"] for row in train}
    noisy = noisy_rows()
    for row in test:
        heard = Counter(r["completion"] for r in noisy if r["prompt"] == row["prompt"])
        assert 0 < heard[row["completion"]] < max(heard.values())
