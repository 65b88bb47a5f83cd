"""Reads which files make up each split from the README.md of a data set copied from the Hub."""

from __future__ import annotations

import glob
import os
import re
from typing import Any

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import read_text


def files_by_split(folder: str, config: str | None) -> dict[str, list[str]] | None:
    """Return the files of each split of one configuration, or None if the card lists none."""
    path = os.path.join(folder, "README.md")
    header = os.path.isfile(path) and re.match(r"---\n(.*?)\n---", read_text(path), re.DOTALL)
    if not header or not re.search(r"^configs:", header.group(1), re.MULTILINE):
        return None
    from gpudeck.backends.protocol.documents import parse

    try:
        configs = {
            str(each["config_name"]): each for each in parse(header.group(1), path)["configs"]
        }
        patterns = _patterns(_chosen(configs, config, path))
    except (KeyError, TypeError, AttributeError):
        raise UserError(f"{path}: its 'configs' are not in the Hub's form. Mend them.") from None
    found = {}
    for split, listed in patterns.items():
        matches = [m for each in listed for m in glob.glob(each, root_dir=folder, recursive=True)]
        if files := [p for m in sorted(matches) if os.path.isfile(p := os.path.join(folder, m))]:
            found[split] = files
    return found or None


def _chosen(configs: dict[str, Any], wanted: str | None, path: str) -> Any:
    if wanted:
        if wanted not in configs:
            raise UserError(f"{path} lists no configuration '{wanted}'.{suggest(wanted, configs)}")
        return configs[wanted]
    for name, config in configs.items():
        if len(configs) == 1 or name == "default" or config.get("default"):
            return config
    raise UserError(f"{path} lists {', '.join(configs)}. Choose one with --dataset-config.")


def _patterns(config: Any) -> dict[str, list[str]]:
    def listed(value: Any) -> list[str]:
        inside = config.get("data_dir") or ""
        return [os.path.join(inside, p) for p in (value if isinstance(value, list) else [value])]

    files = config.get("data_files")
    if not files:
        return {}
    if isinstance(files, list) and isinstance(files[0], dict):
        return {str(entry["split"]): listed(entry["path"]) for entry in files}
    return {"train": listed(files)}
