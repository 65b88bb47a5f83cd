"""Makes models and adapters in which every weight is random, and loads a model strictly."""

import json
import warnings
from pathlib import Path


def random_model(kind, settings, *, seed=0, noise=0.08):
    """Return a model of the transformers class of this name, with no weight left at 0 or 1."""
    import torch
    import transformers

    torch.manual_seed(seed)
    kind = getattr(transformers, kind)
    return _disturbed(kind(kind.config_class(**settings)), noise, frozen_too=True)


def save_random_adapter(model, folder, settings, *, noise):
    """Adapt a model as if by training, save the adapter, and return the live PEFT model."""
    import peft

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
        _disturbed(adapted, noise, frozen_too=False).save_pretrained(folder)
    return adapted.eval()


def load_whole(folder):
    """Load a model in transformers, which must miss no weight and leave none unused."""
    import transformers

    config = json.loads(Path(folder, "config.json").read_text())
    kind = getattr(transformers, config["architectures"][0])
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def _disturbed(model, noise, *, frozen_too):
    import torch

    with torch.no_grad():
        for weight in model.parameters():
            if frozen_too or weight.requires_grad:
                weight.add_(torch.randn_like(weight), alpha=noise)
    return model
