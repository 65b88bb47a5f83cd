import subprocess
import sys

import pytest

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources import hub_models, locating
from gpudeck.backends.sources.hub_models import needed_files
from gpudeck.backends.sources.locating import adapter_base, check_model, fetch_model
from gpudeck.common.errors import UserError
from tests.support.hub_server import hub  # noqa: F401
from tests.support.weights import write_json

pytestmark = pytest.mark.usefixtures("hub")
FILES = ["config.json", "tokenizer.json", "model.safetensors", "pytorch_model.bin", "onnx/a.json"]


@pytest.fixture
def server(request):
    server = request.getfixturevalue("hub")
    server.repos["lab/tiny"] = {name: name.encode() for name in FILES}
    return server


@pytest.fixture
def said():
    return []


@pytest.fixture
def submission(tmp_path, said):
    return CheckContext(str(tmp_path), sys.executable, warn=said.append)


def folder_with(path, *names):
    path.mkdir(parents=True)
    for name in names:
        (path / name).write_text("{}")
    return path


def test_a_local_model_is_found_from_the_submitters_folder(submission, tmp_path, server):
    model = folder_with(tmp_path / "runs" / "sft", "model.safetensors")
    assert check_model("runs/sft", submission, key="model") == model
    assert not server.requests


@pytest.mark.parametrize("name", ["./runs/stf", "runs/stf", "rnus/sft"])
def test_a_typo_is_answered_with_the_nearest_folder(name, submission, tmp_path):
    model = folder_with(tmp_path / "runs" / "sft", "model.safetensors")
    with pytest.raises(UserError, match=f"Did you mean {model}") as caught:
        check_model(name, submission, key="base")
    assert (caught.value.key, caught.value.cause) == ("base", "missing_file")


def test_a_folder_above_a_model_and_a_file_within_one_each_point_to_it(submission, tmp_path):
    model = folder_with(tmp_path / "runs" / "final", "model.safetensors")
    for name in "runs", "runs/final/model.safetensors":
        with pytest.raises(UserError, match=f"(mean|folder:) {model}"):
            check_model(name, submission, key="model")


def test_what_an_earlier_job_makes_is_not_checked(tmp_path):
    submission = CheckContext(str(tmp_path), "", expected=lambda path: path.endswith("soup"))
    assert check_model("./soup", submission, key="model") is None
    assert check_model("${sft.best}", submission, key="model") is None


def test_a_hub_model_is_asked_about_once_a_submission(submission, server):
    for _ in range(3):
        assert check_model("lab/tiny@v1", submission, key="model") is None
    assert server.requests == ["GET /api/models/lab/tiny/revision/v1"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("lab/tinny", "no such model"), ("lab/tiny@v9", "no revision 'v9'"), ("lab/closed", "gated")],
)
def test_the_hubs_refusal_is_one_message_at_submit_and_at_run(name, message, submission, server):
    server.repos["lab/closed"] = server.repos["lab/tiny"]
    server.gated.add("lab/closed")
    with pytest.raises(UserError, match=message):
        check_model(name, submission, key="model")
    with pytest.raises(UserError, match=message):
        fetch_model(name)


def test_a_silent_hub_is_waited_for_once_and_only_warns(submission, server, said, monkeypatch):
    monkeypatch.setattr(hub_models, "HUB_TIMEOUT", 0.05)
    server.answering.clear()
    for name in "lab/a", "lab/b", "lab/c":
        check_model(name, submission, key="model")
    assert len(said) == 1 and "lab/a" in said[0]
    assert len(server.requests) <= 1


def test_one_format_of_the_weights_is_downloaded_and_then_works_offline(
    server, submission, monkeypatch
):
    folder = fetch_model("lab/tiny")
    assert sorted(path.name for path in folder.iterdir()) == sorted(FILES[:3])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    server.requests.clear()
    check_model("lab/tiny", submission, key="model")
    assert fetch_model("lab/tiny") == locating.cached_model("lab/tiny") == folder
    assert not server.requests
    with pytest.raises(UserError, match="hf download lab/other"):
        fetch_model("lab/other")


def test_a_second_copy_of_the_weights_is_never_needed():
    shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    assert needed_files([*shards, "consolidated.safetensors", "optimizer.pt"]) == shards
    assert needed_files(["pytorch_model.bin", "training_args.bin"]) == ["pytorch_model.bin"]
    assert needed_files(FILES, weights=False) == FILES[:2]


def test_an_adapters_missing_base_is_known_at_submit_unless_replaced(submission, tmp_path):
    adapter = folder_with(tmp_path / "lora", "adapter_model.safetensors")
    write_json(adapter / "adapter_config.json", {"base_model_name_or_path": "/gone/base"})
    with pytest.raises(UserError, match=r"adapter_config.json names a base.*/gone/base"):
        check_model("lora", submission, key="model")
    assert check_model("lora", submission, key="model", base="other") == adapter


def test_a_relative_base_is_found_above_the_adapter(tmp_path):
    base = folder_with(tmp_path / "models" / "small", "config.json")
    adapter = folder_with(tmp_path / "runs" / "lora")
    write_json(adapter / "adapter_config.json", {"base_model_name_or_path": "models/small"})
    assert adapter_base(adapter) == str(base)
    assert adapter_base(base) is None


def test_checking_a_job_imports_nothing_heavy():
    code = (
        "import sys, gpudeck.backends.export.options, gpudeck.backends.outputs.cards;"
        "print({'numpy', 'torch', 'huggingface_hub', 'gguf'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
