"""Works out how CUDA numbers the GPUs that NVML lists."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from gpudeck.engine.model.gpu import Gpu


def with_cuda_names(
    gpus: Sequence[Gpu], buses: Mapping[int, str], forbidden: Container[int]
) -> tuple[Gpu, ...]:
    """Give each GPU its `ordinal` and `cuda_name`. `buses` and `forbidden` go by index.

    CUDA counts in the order of the bus, and does not count a GPU that we may not open. The name
    is that number, because UUIDs crash some launchers. It is the UUID wherever the number is in
    doubt: beside MIG, and after a GPU that CUDA may or may not still count.
    """
    indices = sorted({gpu.index for gpu in gpus if gpu.index not in forbidden})
    if all(index in buses for index in indices):
        indices.sort(key=buses.__getitem__)
    placed = [buses[index] for index in indices if index in buses]
    failing = [indices.index(gpu.index) for gpu in gpus if gpu.error and gpu.index in indices]
    in_doubt = placed != sorted(placed) or any(gpu.mig is not None for gpu in gpus)
    sure = 0 if in_doubt else min(failing, default=len(indices))

    def named(gpu: Gpu) -> Gpu:
        if gpu.index in forbidden:
            return gpu
        ordinal = indices.index(gpu.index)
        if ordinal < sure:
            return gpu._replace(ordinal=ordinal, cuda_name=str(ordinal))
        if gpu.uuid.startswith(("GPU-", "MIG-")):
            return gpu._replace(ordinal=ordinal, cuda_name=gpu.uuid)
        return gpu._replace(ordinal=ordinal, error=gpu.error or "gives no UUID to name it by")

    return tuple(map(named, gpus))
