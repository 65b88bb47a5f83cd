"""A model's tensors as transformers holds them once it is loaded, which is what PEFT adapts."""

from __future__ import annotations

from gpudeck.backends.weights.experts import fused_experts
from gpudeck.backends.weights.families import BODY
from gpudeck.backends.weights.loaded_names import name_loader
from gpudeck.backends.weights.shared_tensors import find_shared
from gpudeck.backends.weights.tensors import Array, ConfiguredSource
from gpudeck.backends.weights.views import Pieces, Rearranged


class LoadedModel:
    """A model of a known family, with its experts fused and a tensor under each loaded name.

    `tables` have a row per token, and `aliases` are the further names of shared tensors.
    """

    def __init__(self, stored: ConfiguredSource) -> None:
        fused, shared = fused_experts(stored), find_shared(stored)
        aliases = shared.aliases if shared else {}
        homes = {name: name for name in fused.tensors} | aliases
        names = _loaded_names(stored, list(homes))
        changes: dict[str, list[Pieces]] = {name: [] for name in fused.tensors}
        for name, home in homes.items():
            changes[home].append(Pieces(fused.tensors[home]._replace(name=names[name]), [home]))
        self._view = Rearranged(fused, changes)
        self.config, self.tensors = stored.config, self._view.tensors
        self.tables = {names[name] for name in (shared.tables if shared else ()) if name in names}
        self.aliases = {names[alias] for alias in aliases}

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._view.read(name, start, stop)


def class_name(model: ConfiguredSource) -> str:
    """Return the transformers class that a model was saved from, or "" if it does not say."""
    return str(next(iter(model.config.get("architectures") or ()), ""))


def _loaded_names(model: ConfiguredSource, stored: list[str]) -> dict[str, str]:
    names = dict(zip(stored, map(name_loader(model.config), stored), strict=True))
    body, kind = BODY[model.config["model_type"]] + ".", class_name(model)
    if kind.endswith("Model") and not kind.endswith("HeadModel"):
        return {old: new.removeprefix(body) for old, new in names.items()}
    if body == "." or any(name.startswith(body) for name in names.values()):
        return names
    # Early checkpoints, such as GPT-2's, hold the bare model of a class that has a head.
    return {old: new if new == "lm_head.weight" else body + new for old, new in names.items()}
