import numpy as np
import pytest

from gpudeck.backends.weights.dtypes import BFLOAT16, FLOAT16, FLOAT32, all_finite, cast, convert
from gpudeck.common.errors import UserError
from tests.support import weights

EVERY_PATTERN = np.arange(1 << 16, dtype=np.uint16)
HALVES = pytest.mark.parametrize(
    ("ours", "reference"), [(BFLOAT16, weights.BFLOAT16), (FLOAT16, FLOAT16)], ids=["bf16", "f16"]
)


@HALVES
def test_every_16_bit_value_widens_exactly(ours, reference):
    expected = EVERY_PATTERN.view(reference).astype(FLOAT32)
    np.testing.assert_array_equal(cast(EVERY_PATTERN.view(ours), FLOAT32), expected)
    finite = np.isfinite(expected)
    assert cast(EVERY_PATTERN[finite].view(ours), FLOAT32).tobytes() == expected[finite].tobytes()


@HALVES
def test_rounding_is_to_the_nearest_even_at_and_around_every_tie(ours, reference):
    exact = EVERY_PATTERN.view(reference).astype(FLOAT32)
    exact = np.sort(exact[np.isfinite(exact)])
    ties = exact[:-1] / 2 + exact[1:] / 2
    values = np.sort([*exact, *ties, *np.nextafter(ties, np.inf), *np.nextafter(ties, -np.inf)])
    for part in np.array_split(values, 4000):  # small parts take the quick way, if they may
        assert cast(part, ours).tobytes() == part.astype(reference).tobytes()


@HALVES
def test_only_infinities_and_nans_are_not_finite(ours, reference):
    finite = np.isfinite(EVERY_PATTERN.view(reference).astype(FLOAT32))
    assert all_finite(EVERY_PATTERN[finite].view(ours))
    assert not any(all_finite(np.array([bits]).view(ours)) for bits in EVERY_PATTERN[~finite])


def test_a_cast_keeps_the_shape_and_order_of_a_transposed_array():
    values = np.arange(6, dtype=FLOAT32).reshape(2, 3)
    np.testing.assert_array_equal(cast(cast(values, BFLOAT16).T, FLOAT16), values.T)


@HALVES
def test_a_cast_leaves_its_input_alone(ours, reference):
    values = np.full(3, 0.1, FLOAT32)
    cast(values, ours)
    assert (values == np.float32(0.1)).all()


def test_bfloat16_has_its_usual_name():
    assert BFLOAT16.name == cast(np.ones(1), BFLOAT16).dtype.name == "bfloat16"


def test_an_overflow_names_the_tensor_and_a_wider_dtype():
    values = cast(np.array([1.0, 70000.0]), BFLOAT16)
    with pytest.raises(UserError, match=r"head overflows float16: it reaches 7.*bfloat16"):
        convert(values, FLOAT16, "head")


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT16, FLOAT32])
def test_the_nan_that_a_gpu_makes_is_not_rounded_to_zero(dtype):
    values = np.array([0, 0x7FFFFFFF], np.uint32).view(FLOAT32)
    with pytest.raises(UserError, match="head holds NaN"):
        convert(values, dtype, "head")
