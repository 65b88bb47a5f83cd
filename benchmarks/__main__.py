"""Runs benchmarks and prints their tables. Each is a module here with `measure() -> list[Row]`."""

import argparse
import compileall
import importlib
import os
import sys

from benchmarks import page
from benchmarks.table import markdown


def main() -> int:
    areas = page.areas()
    parser = argparse.ArgumentParser("benchmarks", description=__doc__)
    parser.add_argument("area", nargs="*", help=f"any of {', '.join(areas)}; by default all")
    parser.add_argument("--write", action="store_true", help=f"put the tables in {page.PATH}")
    options = parser.parse_args()
    if unknown := set(options.area) - set(areas):
        parser.error(f"there is no area {unknown.pop()}; there are {', '.join(areas)}")

    # As an install does; under PYTHONDONTWRITEBYTECODE, each start would compile the source again.
    for name in ("", ".backends", ".common", ".console", ".engine", ".widgets"):
        compileall.compile_dir(importlib.import_module(f"gpudeck{name}").__path__[0], quiet=2)

    missed = False
    for area in options.area or areas:
        cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
        print(f"{area}: {cores} cores, load {load:.1f} before", file=sys.stderr, flush=True)
        rows = importlib.import_module(f"benchmarks.{area}").measure()
        print(f"## {area}\n\n{markdown(rows)}\n", flush=True)
        if options.write:
            page.write(area, markdown(rows))
        missed |= any(row.met is False for row in rows)
    return missed


sys.exit(main())
