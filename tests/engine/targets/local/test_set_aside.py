"""The user can keep jobs off a GPU, and put it back."""

import os

import pytest

from gpudeck import Deck, UserError
from tests.support.decks import gpudeck, gpudeck_json, in_state, reason_with


def test_a_gpu_that_is_set_aside_gets_no_job_until_it_is_put_back(nvml, deck):
    nvml("gpu", "gpu")
    first, second = gpudeck_json("gpus", "--set-aside", "0", "--reason", "loud [b]fan")
    assert (first["set_aside"], first["available"]) == ("loud [b]fan", False)
    assert (second["set_aside"], second["available"]) == (None, True)
    assert deck.wait(deck.run(["true"]))[0].gpus == (1,)
    job = deck.run(["true"], gpus=2)
    reason_with(deck, job, "GPU 0 is set aside: loud [b]fan")
    (back,) = deck.put_gpu_back(first["uuid"][:12])
    assert back.set_aside is None
    assert in_state(deck, job, "done").gpus == (0, 1)


def test_a_mistaken_name_changes_nothing(nvml, deck):
    nvml("gpu", "gpu")
    for name, words in (("0,7", "no GPU 7. This machine has 0, 1"), ("GPU-fa", "several UUIDs")):
        with pytest.raises(UserError, match=words):
            deck.set_gpu_aside(name)
    assert "not set aside" in gpudeck("gpus", "--put-back", "0", code=2).stderr


def test_a_rebuilt_store_still_knows_what_is_set_aside(nvml, deck):
    nvml("gpu")
    deck.set_gpu_aside(0)
    deck.close()
    for name in os.listdir(deck.folder.path):
        if name.startswith("store-"):
            os.unlink(f"{deck.folder.path}/{name}")
    with Deck() as again:
        assert again.gpus()[0].set_aside == "you asked for it"
