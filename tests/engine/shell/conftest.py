import shutil

import pytest


@pytest.fixture(params=["bash", "dash", "zsh"])
def shell(request):
    return shutil.which(request.param) or pytest.skip(f"{request.param} is not installed")
