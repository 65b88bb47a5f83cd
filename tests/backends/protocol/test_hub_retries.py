"""Passing errors and branches, with the real huggingface_hub and a stand-in server."""

from types import SimpleNamespace

import pytest

from gpudeck.backends.protocol import hub_retries
from gpudeck.backends.sources.locating import fetch_model
from gpudeck.common.errors import UserError
from tests.backends.outputs.test_upload import FILES, REPO, Job
from tests.support.hub_server import hub  # noqa: F401

SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]


@pytest.fixture
def server(request):
    server = request.getfixturevalue("hub")
    server.repos["lab/tiny"] = {name: name.encode() for name in ("config.json", *SHARDS)}
    return server


@pytest.mark.parametrize("fault", [429, 503, None])
def test_a_download_outlasts_a_passing_error(server, fault):
    server.faults["/api/models/lab/tiny"] = [fault, fault]
    assert (fetch_model("lab/tiny") / SHARDS[1]).is_file()


def test_a_lasting_error_is_named_and_half_a_model_is_not_used(server):
    server.faults["/api/models/lab/tiny"] = [503] * 4
    with pytest.raises(UserError, match="several tries: the Hub answered 503"):
        fetch_model("lab/tiny")
    folder = fetch_model("lab/tiny")
    server.faults["/api/models/lab/tiny"] = faults = [503] * 5
    assert fetch_model("lab/tiny") == folder and len(faults) == 4
    (folder / SHARDS[1]).unlink()
    with pytest.raises(UserError, match="503"):
        fetch_model("lab/tiny")


def test_a_refusal_is_not_tried_again(server):
    with pytest.raises(UserError, match="no such model"):
        fetch_model("lab/other")
    assert len(server.requests) == 1


def test_waits_grow_and_heed_the_hub(monkeypatch):
    waits = []
    monkeypatch.setattr(hub_retries, "time", SimpleNamespace(sleep=waits.append))

    def work():
        inner = OSError()
        inner.response = SimpleNamespace(status_code=429, headers={"Retry-After": "5"})
        raise FileNotFoundError("as a library wraps it") from inner

    with pytest.raises(FileNotFoundError):
        hub_retries.with_retries(work)
    assert waits == [5, 5, 5, 8, 16, 32]


def test_an_upload_outlasts_passing_errors(server, tmp_path):
    server.faults = {"whoami": [502], "/repos/create": [None], "/commit/": [503, 429]}
    Job(server, tmp_path).run()
    assert server.repos[REPO] == FILES and not any(server.faults.values())


def test_an_outage_is_not_blamed_on_the_token(server, tmp_path):
    server.faults["whoami"] = [503] * 4
    with pytest.raises(UserError, match="could not be checked: the Hub answered 503"):
        Job(server, tmp_path).run()


def test_an_upload_to_a_branch_leaves_main_alone(server, tmp_path):
    server.repos[REPO] = {"adapter_model.safetensors": b"released"}
    for _ in range(2):
        result = Job(server, tmp_path).run(hub_revision="trial")
    assert server.repos[REPO] == {"adapter_model.safetensors": b"released"}
    assert server.branches[REPO, "trial"] == FILES
    assert result["hub_url"].endswith(f"{REPO}/tree/trial")
