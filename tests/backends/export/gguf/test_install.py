import io
import tarfile

import pytest

from gpudeck.backends.export.gguf import install
from gpudeck.backends.export.programs import converter_folder, find_converter

SOURCE = ("convert_hf_to_gguf.py", "conversion/base.py", "conversion/../../out", "src/llama.cpp")


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Stands in for pip's download, in an environment that has the converter's packages."""
    with tarfile.open(tmp_path / "source.tar.gz", "w:gz") as archive:
        for name in SOURCE:
            archive.addfile(tarfile.TarInfo(f"release/vendor/llama.cpp/{name}"), io.BytesIO())
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(install, "_download", lambda scratch: tmp_path / "source.tar.gz")
    monkeypatch.setattr(install, "CONVERTER_MODULES", ())
    return tmp_path / "source.tar.gz"


def test_export_finds_what_is_installed_and_a_second_install_fetches_nothing(release, tmp_path):
    assert install.main([]) == 0
    files = sorted(path for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert files == sorted(converter_folder() / name for name in SOURCE[:2])
    assert find_converter(None, "")[1] == str(converter_folder() / SOURCE[0])
    release.unlink()
    assert install.main([]) == 0


def test_missing_packages_are_installed_from_the_extra(release, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(install, "CONVERTER_MODULES", ("numpy", "absent_module"))
    commands = {(("absent_module", "gguf"),): f"touch {tmp_path}/ran"}
    monkeypatch.setattr(install, "install_command", lambda wanted: commands[tuple(wanted.items())])
    assert install.main([]) == 0 and (tmp_path / "ran").exists()
    monkeypatch.setattr(install, "install_command", lambda wanted: "false")
    assert install.main([]) == 1
    assert "It needs absent_module, and this failed: false" in capsys.readouterr().err


def test_a_folder_that_holds_something_else_is_left_alone(release, tmp_path, capsys):
    assert install.main([str(tmp_path)]) == 1
    assert "holds something else" in capsys.readouterr().err and release.exists()


def test_a_failed_download_leaves_nothing(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert install.main([str(tmp_path / "converter")]) == 1
    assert "pip failed" in capsys.readouterr().err and not list(tmp_path.iterdir())
