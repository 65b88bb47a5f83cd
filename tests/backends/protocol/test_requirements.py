import pytest

import gpudeck
from gpudeck.backends.protocol.requirements import require


def test_a_missing_package_is_named_with_the_command_that_installs_it():
    with pytest.raises(gpudeck.UserError, match=r"(?s)needs absent_one, .* install .*(_one|ml)"):
        require("train", {"json": "", "absent_one": "ml"})
