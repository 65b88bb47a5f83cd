"""A family's model without values, beside what transformers would save of it."""

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT32
from gpudeck.backends.weights.tensors import TensorInfo

_CLASSES = ("IMAGE_TEXT_TO_TEXT", "SPEECH_SEQ_2_SEQ", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM")
_CLASSES += ("CAUSAL_LM", "IMAGE_CLASSIFICATION")


class SavedShapes:
    """The names and shapes that `save_pretrained` would write, which read as zeros."""

    def __init__(self, model):
        from transformers.core_model_loading import revert_weight_conversion

        tied = model.get_expanded_tied_weights_keys(all_submodels=True)
        state = {name: value for name, value in model.state_dict().items() if name not in tied}
        self.config = model.config.to_dict() | {"architectures": [type(model).__name__]}
        self.tensors = {
            name: TensorInfo(name, tuple(value.shape), FLOAT32)
            for name, value in revert_weight_conversion(model, state).items()
        }

    def read(self, name, start, stop):
        return np.zeros(stop - start, FLOAT32)


def empty_model(kind):
    """The usual class of a model type, with its default sizes, few layers and tied embeddings."""
    import torch
    import transformers
    from transformers.models.auto import modeling_auto

    tables = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _CLASSES)
    name = next(table[kind] for table in tables if kind in table)
    config = transformers.AutoConfig.for_model(kind)
    for part in config, config.get_text_config():
        part.tie_word_embeddings = True
        if kind == "ministral":
            part.head_dim = 128  # its default is None, with which it cannot be built
        if getattr(part, "num_hidden_layers", 0) > 6 and not hasattr(part, "layers_block_type"):
            part.num_hidden_layers = 6
    with torch.device("meta"):
        return getattr(transformers, name)(config)
