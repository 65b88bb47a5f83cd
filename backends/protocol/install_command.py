"""The command that adds packages to this interpreter, whichever tool installed gpudeck."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit


def install_command(packages: dict[str, str]) -> str:
    """Return the command that installs these packages, each given with its extra ("" for none)."""
    extras = set(packages.values()) - {""}
    loose = [name for name, extra in packages.items() if not extra]
    named = [name + declared(extra).get(name, "") for name, extra in packages.items()]
    prefix = Path(sys.prefix)
    # pipx and `uv tool` rebuild their environments, and keep only what they were told of.
    if (prefix / "pipx_metadata.json").exists():
        rest = [n + b for e in sorted(extras) for n, b in declared(e).items() if not version_of(n)]
        force = ["--force"] if any(map(version_of, packages)) else []  # or it refuses what is there
        return shlex.join(["pipx", "inject", *force, prefix.name, *dict.fromkeys(named + rest)])
    with suppress(OSError):
        receipt = (prefix / "uv-receipt.toml").read_text().partition("requirements = ")[2]
        receipt = re.split(r"\n\w", receipt)[0]  # up to the next key; 3.10 has no tomllib
        had = re.findall(r"[\w-]+", "".join(re.findall(r"extras = \[(.*?)\]", receipt)))
        source = _source(sorted({*had, *extras}), pinned=False)
        if source and receipt.count("name = ") == 1:  # else it would drop an earlier --with
            return shlex.join(["uv", "tool", "install", source, *(f"--with={n}" for n in loose)])
    source = _source(sorted(extras), pinned=True) if extras else None
    return f"{_installer()} {shlex.join([source, *loose] if source else named)}"


def torch_command(build: str) -> str:
    """Return the command that replaces torch with a build such as `cu126`."""
    index = f"https://download.pytorch.org/whl/{build}"
    return f"{_installer()} --force-reinstall torch --index-url {index}"


def declared(extra: str) -> dict[str, str]:
    """Map the packages of an extra, or for "" of the base install, to their bounds."""
    # This copy's record is beside the installed package, or in a clone with its entry point.
    package = Path(os.path.abspath(__file__)).parents[2]
    ours = _distribution([str(package.parent), str(package), *sys.path])
    found = {}
    for line in (ours and ours.requires) or ():
        requirement, _, marker = line.partition(";")
        if "".join(re.findall(r"""extra == ["'](.+?)["']""", marker)) == extra:
            name, bounds = re.findall(r"([\w.-]+)(.*)", requirement.replace(" ", ""))[0]
            found[name] = bounds
    return found


def version_of(package: str) -> str | None:
    """Return a package's installed version, or None."""
    return next((found.version for found in distributions(name=package)), None)


def _distribution(path: list[str]) -> Distribution | None:
    return next(iter(distributions(name="gpudeck", path=path)), None)


def _installer() -> str:
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip install"
    if shutil.which("uv"):
        return f"uv pip install --python {python}"
    return f"{python} -m ensurepip && {python} -m pip install"


def _source(extras: Sequence[str], *, pinned: bool) -> str | None:
    """Return where this interpreter's gpudeck came from, as a requirement with these extras."""
    ours = _distribution(sys.path)
    origin = json.loads((ours and ours.read_text("direct_url.json")) or "null")
    if not origin or origin.get("dir_info", {}).get("editable"):
        return None  # installing it again by path would end an editable install
    url, wanted = origin["url"], f"[{','.join(extras)}]" if extras else ""
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23 wants a host after a name
        revision = vcs["commit_id"] if pinned else vcs.get("requested_revision")
        return f"gpudeck{wanted} @ {vcs['vcs']}+{url}{f'@{revision}' if revision else ''}"
    if not url.startswith("file:"):
        return f"gpudeck{wanted} @ {url}"
    path = unquote(urlsplit(url).path)
    return path + wanted if os.path.exists(path) else None
