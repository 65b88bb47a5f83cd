"""Tells a GPU's memory from the name of its type, which is all that Slurm knows of it."""

from __future__ import annotations

import re

# In GiB. A card that is sold in several sizes is listed under the smallest.
_SIZES = {
    8: "2080 p4",
    11: "1080ti 2080ti k80",
    12: "p100 titanv titanx titanxp",
    16: "t4 v100 a2 a16 a4000 rtx5000 4080",
    24: "p40 m40 a10 a10g a30 l4 a5000 a5500 3090 4090 rtx6000 titanrtx",
    32: "v100s 5090 5000ada",
    40: "a100 a800",
    48: "a40 l20 l40 l40s a6000 rtx8000 6000ada",
    80: "h100 h800 a100l",
    96: "h20 gh200 pro6000",
    141: "h200",
    180: "b200 gb200",
}
_STATED = re.compile(r"(?<![a-z\d])(\d{1,3})(?:gb?(?![a-z.])|$)")
_MAKERS = re.compile(r"nvidia|tesla|geforce|quadro")


def memory_of_type(name: str) -> int | None:
    """Return the least memory that a GPU of a type such as `a100_80gb` or `l40s` has, if known."""
    name = _MAKERS.sub("", name.lower())
    if (stated := _STATED.findall(name)) and 4 <= int(stated[-1]) <= 400:
        return int(stated[-1]) << 30
    words = re.findall(r"[a-z\d]+", name)
    joined = {"".join(words[a:b]) for a in range(len(words)) for b in range(a + 1, len(words) + 1)}
    joined |= {re.sub("^[rg]tx", "", word) for word in joined}
    known = [(len(m), size) for size, models in _SIZES.items() for m in {*models.split()} & joined]
    return max(known)[1] << 30 if known else None
