"""Model cards that say how a model was made, from its base through every job since.

Each output keeps its history in `lineage.json`, so that the next job's card continues it.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.backends.sources.checkpoints import checkpoint_step
from gpudeck.backends.sources.locating import hub_id, is_adapter
from gpudeck.backends.weights.json_files import read_json
from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text, write_atomic
from gpudeck.common.redaction import redacted

LINEAGE = "lineage.json"
_HEADINGS = {"train": "Trained", "merge": "Merged", "export": "Exported"}
_NOT_ABOUT_THE_MODEL = (
    *("output", "overwrite", "converter"),
    *("push_to_hub", "hub_repo_id", "hub_revision", "private"),
)


def write_card(
    folder: Path,
    kind: str,
    *,
    title: str,
    models: Mapping[str, Path],
    datasets: Sequence[str] = (),
    arguments: Mapping[str, Any] | None = None,
    recipe: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    relation: str | None = None,
    tags: Sequence[str] = (),
) -> None:
    """Write README.md and lineage.json into `folder`, once its weights are there.

    Pass everything as the user gave it: local paths and secrets are taken out here.

    title       the model's name, usually that of the output folder
    models      each input's name, with the folder that `fetch_model` gave for it
    datasets    the names or paths of the data
    arguments   usually `options.params()`
    recipe      a merge's config, as data
    scores      final metrics by name
    relation    the Hub's `base_model_relation`; by default it follows from the history
    """
    earlier = [_lineage(name, source) for name, source in models.items()]
    given = ((key, value) for key, value in (arguments or {}).items() if value is not None)
    kept = {key: value for key, value in given if key not in _NOT_ABOUT_THE_MODEL}
    step = {
        "kind": kind,
        "name": title,
        "models": [_label(name, source) for name, source in models.items()],
        "datasets": list(datasets),
        "arguments": kept,
        "recipe": recipe,
        "scores": scores,
    }
    steps = _unique(step for parent in earlier for step in parent["steps"])
    steps.append({key: value for key, value in step.items() if value})
    adapters = [is_adapter(source) for source in models.values()]
    # An adapter that states no licence is under its base's; any other model's is unknown.
    stated = zip((parent["license"] for parent in earlier), adapters, strict=True)
    licenses = _unique(name for name, adapter in stated if name or not adapter)
    lineage = redacted(
        {
            "base_model": _unique(base for parent in earlier for base in parent["base_model"]),
            "license": licenses[0] if len(licenses) == 1 else None,
            "steps": steps,
        }
    )
    relation = "finetune" if any(adapters) else relation
    metadata = _metadata(lineage, relation, tags, adapter=is_adapter(folder))
    write_atomic(folder / LINEAGE, strict_json.dumps(lineage, indent=2) + "\n")
    write_atomic(folder / "README.md", "\n\n".join(_paragraphs(metadata, lineage["steps"])) + "\n")


def _on_hub(name: str) -> str | None:
    repo = None if os.path.exists(name) else hub_id(name)
    return repo[0] if repo else None


def _label(name: str, source: Path) -> str:
    return name if _on_hub(name) else str(source)


def _lineage(name: str, source: Path) -> dict[str, Any]:
    """Return what an input says of its own history, in our record or else in its card."""
    places = [source] if checkpoint_step(source) is None else [source.parent, source]
    header = next(filter(None, map(_card_header, places)), {})
    found = {"base_model": header.get("base_model"), "license": header.get("license")}
    for place in places:
        with suppress(UserError):
            found |= read_json(place / LINEAGE)
            break
    bases = _on_hub(name) or found["base_model"]
    bases = bases if isinstance(bases, list) else [bases]
    steps = found.get("steps")
    return {
        "base_model": [base for base in bases if isinstance(base, str) and _on_hub(base)],
        "license": found["license"],
        "steps": [s for s in steps if isinstance(s, dict)] if isinstance(steps, list) else [],
    }


def _card_header(folder: Path) -> dict[str, Any]:
    from gpudeck.backends.protocol.documents import parse

    with suppress(UserError):  # someone else's card is never a reason to fail a job
        match = re.match(r"---\n(.*?)\n---", read_text(folder / "README.md"), re.DOTALL)
        if match and isinstance(header := parse(match[1], "README.md"), dict):
            return header
    return {}


def _unique(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value, default=str): value for value in values}.values())


def _metadata(
    lineage: dict[str, Any], relation: str | None, tags: Sequence[str], *, adapter: bool
) -> dict[str, Any]:
    kinds = [step.get("kind") for step in lineage["steps"]]
    if "merge" in kinds and len(lineage["base_model"]) > 1:
        relation = "merge"
    elif adapter:
        relation = "adapter"
    elif "train" in kinds or "merge" in kinds:  # a quantised fine-tune is not its base, quantised
        relation = "finetune"
    metadata = {
        "base_model": lineage["base_model"],
        "base_model_relation": relation if lineage["base_model"] else None,
        "license": lineage["license"],
        "library_name": "peft" if adapter else "gguf" if "gguf" in tags else "transformers",
        "tags": ["gpudeck", *(["merge"] if "merge" in kinds else []), *tags],
    }
    return {key: value for key, value in metadata.items() if value}


def _paragraphs(metadata: dict[str, Any], steps: list[dict[str, Any]]) -> Iterator[str]:
    yield f"---\n{_yaml(metadata)}---"
    yield f"# {_plain(steps[-1].get('name', 'Model'))}"
    yield "Made with gpudeck, in these steps."
    for number, step in enumerate(steps, 1):
        heading = _HEADINGS.get(str(step.get("kind")), "Made")
        yield f"## {number}. {heading}: {_plain(step.get('name', ''))}"
        for label, key in (("From", "models"), ("Data", "datasets")):
            if isinstance(step.get(key), list):
                yield f"{label}: {', '.join(map(_plain, step[key]))}"
        for key in ("arguments", "recipe"):
            if step.get(key):
                text = _yaml(step[key])
                fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
                yield f"{key.capitalize()}:\n\n{fence}yaml\n{text}{fence}"
        if isinstance(scores := step.get("scores"), dict):
            rows = (f"| {_plain(name)} | {_plain(value)} |" for name, value in scores.items())
            yield "\n".join(["| Score | Value |", "|---|---|", *rows])


def _yaml(value: Any) -> str:
    import yaml

    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)


def _plain(value: object) -> str:
    """Escape a value so that Markdown shows it as it is."""
    text = f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text)
