"""The tables of names, against every family that they claim."""

import pytest

from gpudeck.backends.export.extraction.contents import takes_lora
from gpudeck.backends.export.extraction.loaded_model import LoadedModel
from gpudeck.backends.weights.families import BODY
from tests.support.loaded_shapes import SavedShapes, empty_model

pytest.importorskip("transformers")


@pytest.mark.slow
@pytest.mark.parametrize("kind", BODY)
def test_a_known_family_has_the_names_and_linear_layers_that_transformers_gives_it(kind):
    model = empty_model(kind)
    loaded = LoadedModel(SavedShapes(model))
    shapes = {name: info.shape for name, info in loaded.tensors.items()}
    assert shapes == {name: tuple(value.shape) for name, value in model.state_dict().items()}
    adapted = [name for name in shapes if name.endswith(".weight") and takes_lora(loaded, name)]
    layers = {type(model.get_submodule(name.removesuffix(".weight"))).__name__ for name in adapted}
    assert layers and layers <= {"Linear", "FalconLinear", "Conv1D"}
    assert ("Conv1D" in layers) == (kind == "gpt2")
