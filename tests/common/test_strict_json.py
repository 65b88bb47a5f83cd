import math

from gpudeck.common import strict_json


def test_non_finite_numbers_are_strings_in_json():
    text = strict_json.dumps({"a": [math.nan, (math.inf, -math.inf)]})
    assert text == '{"a": ["NaN", ["Infinity", "-Infinity"]]}'
