"""Runs an export: plan from the headers, write beside the output, verify, rename, upload."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.programs import find_program
from gpudeck.backends.outputs.cards import write_card
from gpudeck.backends.outputs.destination import building, require_space
from gpudeck.backends.outputs.file_stamps import stamp
from gpudeck.backends.outputs.manifest import read_record, update_record
from gpudeck.backends.outputs.set_aside import replace_file
from gpudeck.backends.outputs.upload import with_upload
from gpudeck.backends.outputs.upload_files import card_beside, projector_beside
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.protocol.stages import stage
from gpudeck.common.units import format_size


def run(options: ExportOptions) -> dict[str, Any]:
    """Export the model, and upload it if that was asked for."""
    options.check_combination()
    # Every core already has a slice of its own. This must be set before numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if options.can_use_gpu():
        from gpudeck.backends.inference.gpu_check import require_gpu

        require_gpu()
    for program in options.programs() if options.gguf else ():
        find_program(program)
    return with_upload(options, lambda: _export(options), inputs=options.inputs)


def _export(options: ExportOptions) -> dict[str, Any]:
    from gpudeck.backends.export.plan import choose_exporter, describe, open_models

    stage("planning")
    model, base = open_models(options)
    exporter = choose_exporter(model, options, base)
    sources = model.layers | (base.layers if base else {})
    inputs = [*options.inputs, *map(str, sources.values())]
    scores: dict[str, float] = {}
    with building(options, "export", inputs=inputs, file=options.one_file) as new:
        output = Path(str(options.output))
        require_space(output, exporter.size + exporter.scratch_size)
        folder = new.with_name("files") if options.one_file else new
        folder.mkdir(exist_ok=True)
        if options.verify:
            from gpudeck.backends.export.verify.verifier import Verifier

            stage("reading the source's answers")
            verifier = Verifier(model, gguf=options.gguf)
        stage("writing")
        written = exporter.write(folder, new.parent)
        if options.verify:
            stage("verifying")
            scores = verifier.check(written, exporter.precision)
            emit(metrics=scores)
        write_card(
            folder,
            "export",
            title=options.title,
            models=sources,
            datasets=[source.name] if (source := options.calibration()) else [],
            arguments={**options.params(), **exporter.facts, "model": None, "base": None},
            scores=scores,
            relation="quantized" if exporter.tags else None,
            tags=exporter.tags,
        )
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        loadable = output if options.one_file else output / written.relative_to(folder)
        if options.one_file:
            size = written.stat().st_size
            written.rename(new)
            beside = _place_beside(folder, output)
    if options.one_file:
        update_record(output, beside=beside)
    print(f"Wrote {format_size(size)} to {loadable}", file=sys.stderr)
    return {
        **describe(model, exporter),
        "output": str(output),
        "path": str(loadable),
        "bytes": size,
        "verified": scores or None,
    }


def _place_beside(folder: Path, file: Path) -> dict[str, str | None]:
    """Put the card, the Modelfile and any projector beside a lone file, and return their stamps."""
    from gpudeck.backends.export.gguf.modelfile import modelfile_beside

    projector, file = projector_beside(file).name, file.resolve()
    places = {"README.md": card_beside(file), "Modelfile": modelfile_beside(file)}
    if (folder / projector).exists():
        places[projector] = file.with_name(projector)
    earlier, written = read_record(file).get("beside", {}), {}
    for name, place in places.items():
        written[name] = stamp(folder / name)
        replace_file(folder / name, place, earlier.get(name))
    return written
