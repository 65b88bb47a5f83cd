"""The merge methods, under mergekit's names and with its defaults. A new one is a line here."""

from functools import partial

from gpudeck.backends.merge.methods import averages, selective, spherical, task_vectors, thinning
from gpudeck.backends.merge.methods.method import BaseRole, Method

_WEIGHT = {"weight": None}


def _task_vectors(
    name: str,
    thin: thinning.Thinning | None,
    *,
    elect: bool = False,
    normalize: bool = False,
    rescale: bool = False,
    **each: float,
) -> Method:
    return Method(
        name,
        partial(task_vectors.add_task_vectors, thin=thin, elect=elect),
        each={**_WEIGHT, "density": 1.0, **each} if thin else _WEIGHT,
        shared={"lambda": 1.0, "normalize": normalize, "rescale": rescale, "int8_mask": False},
        check=thinning.check if thin else lambda step: None,
    )


COPY = Method("copy", averages.passthrough)

METHODS = {
    method.name: method
    for method in (
        Method(
            "linear",
            averages.linear,
            BaseRole.ORDINARY,
            _WEIGHT,
            {"normalize": True},
            check=averages.check_weights,
        ),
        Method("passthrough", averages.passthrough, BaseRole.UNUSED, {"scale": 1.0}, most=1),
        Method("model_stock", averages.model_stock, shared={"filter_wise": False}, least=2),
        Method("slerp", spherical.slerp, shared={"t": None}, most=1),
        Method(
            "nuslerp",
            spherical.nuslerp,
            BaseRole.OPTIONAL,
            _WEIGHT,
            {"nuslerp_flatten": True, "nuslerp_row_wise": False},
            least=2,
            most=2,
        ),
        Method(
            "multislerp",
            spherical.multislerp,
            BaseRole.OPTIONAL,
            _WEIGHT,
            {"normalize_weights": True, "eps": 1e-8},
            check=averages.check_weights,
        ),
        Method(
            "karcher", spherical.karcher, BaseRole.ORDINARY, shared={"max_iter": 10, "tol": 1e-5}
        ),
        _task_vectors("task_arithmetic", None),
        _task_vectors("ties", thinning.largest, elect=True, normalize=True),
        _task_vectors("dare_linear", thinning.at_random, rescale=True),
        _task_vectors("dare_ties", thinning.at_random, elect=True, rescale=True),
        _task_vectors("breadcrumbs", thinning.without_outliers, gamma=0.01),
        _task_vectors("breadcrumbs_ties", thinning.without_outliers, elect=True, gamma=0.01),
        _task_vectors("della_linear", thinning.by_rank, rescale=True, epsilon=0.15),
        _task_vectors(
            "della", thinning.by_rank, elect=True, normalize=True, rescale=True, epsilon=0.15
        ),
        Method("sce", selective.sce, shared={"select_topk": 1.0}),
        Method("nearswap", selective.nearswap, shared={"t": None}, most=1),
        Method("arcee_fusion", selective.arcee_fusion, most=1),
        Method("ram", selective.ram, shared={"epsilon": 1e-5}),
        Method("ramplus_tl", selective.ram, shared={"epsilon": 1e-5, "r": 0.1, "alpha": 0.2}),
    )
}
