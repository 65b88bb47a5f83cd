import pytest


@pytest.fixture(autouse=True)
def no_installed_converter(monkeypatch, tmp_path_factory):
    """Hides a converter that the developer has installed."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.getbasetemp() / "no-data"))
