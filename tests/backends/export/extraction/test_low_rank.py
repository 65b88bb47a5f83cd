"""The streamed approximation, against the exact SVD."""

import numpy as np
import pytest

from gpudeck.backends.export.extraction.low_rank import approximate

SPECTRA = {
    "flat": lambda place: np.ones(len(place)),
    "slow": lambda place: place**-0.3,
    "steep": lambda place: place**-1.5,
    "exponential": lambda place: 0.8**place,
    "a step just past the rank": lambda place: np.where(place <= 20, 1, 0.3),
}


@pytest.mark.parametrize("shape", [(300, 500), (500, 300)])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_error_is_within_two_percent_of_the_least_possible(spectrum, shape):
    random, values = np.random.default_rng(0), SPECTRA[spectrum](np.arange(1.0, 301))
    left, right = (np.linalg.qr(random.standard_normal((size, 300)))[0] for size in shape)
    matrix = (1e-3 * (left * values) @ right.T).astype(np.float32)
    up, down, kept, total = approximate(lambda: np.array_split(matrix, 7), shape, 16)
    error = np.linalg.norm(matrix - up @ down)
    assert error <= 1.02e-3 * np.linalg.norm(values[16:])
    assert kept / total == pytest.approx(1 - error**2 / total, abs=1e-5)


@pytest.mark.parametrize("matrix", [np.zeros((5, 3)), np.ones((5, 3)), np.eye(2, 9)])
def test_a_matrix_of_lower_rank_is_matched_exactly(matrix):
    up, down, _, _ = approximate(lambda: [matrix.astype(np.float32)], matrix.shape, 4)
    assert up.shape[1] == len(down) == 4
    np.testing.assert_allclose(up @ down, matrix, atol=1e-6)
