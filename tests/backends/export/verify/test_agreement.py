import numpy as np
import pytest

from gpudeck.backends.export import formats
from gpudeck.backends.export.verify.agreement import LIMITS, compare, limit_for, top_predictions

LOGITS, OTHER = np.random.default_rng(0).normal(size=(2, 40, 2000))


def test_log_probabilities_agree_with_the_logits_that_they_came_from():
    scores = compare(LOGITS, top_predictions(LOGITS - np.arange(40)[:, None]))
    assert scores == {"logit_error": pytest.approx(0, abs=1e-9), "top_token_agreement": 1}


@pytest.mark.parametrize("sureness", [0.001, 1, 30])
def test_no_format_explains_an_unrelated_model_however_unsure(sureness):
    scores = compare(LOGITS * sureness, top_predictions(OTHER * sureness))
    assert scores["logit_error"] > max(LIMITS.values())


def test_tokens_that_were_never_trained_do_not_hide_an_error():
    source, export = LOGITS.copy(), OTHER.copy()
    source[:, :50] = export[:, :50] = -1000
    assert compare(source, top_predictions(export))["logit_error"] > max(LIMITS.values())


def test_narrower_types_are_allowed_more():
    limits = [limit_for(kind) for kind in ("f16", "q8_0", *formats.GGUF_BY_QUANTIZER)]
    assert limits == sorted(limits) and limits[0] < limits[-1]
