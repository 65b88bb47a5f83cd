"""Methods that decide, value by value, whose change to take."""

from __future__ import annotations

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.methods.algebra import add_up, finite, rebased, scaled
from gpudeck.backends.merge.methods.ranking import cuts
from gpudeck.backends.merge.operands import Kernel, Operands
from gpudeck.backends.weights.tensors import Span


def nearswap(operands: Operands) -> Kernel:
    """Move the base toward the model, by at most `t`."""
    limit = max(operands.shared["t"], 0.0)

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        return rebased(operands.xp.clip(operands.delta(0, span, base), -limit, limit), base)

    return kernel


def sce(operands: Operands) -> Kernel:
    """Merge by select, calculate and erase (FuseChat, arXiv:2408.07990)."""
    xp, share, cut = operands.xp, operands.shared["select_topk"], None

    def variance(deltas: list[Values]) -> Values:
        mean = sum(deltas[1:], start=deltas[0]) / len(deltas)
        return add_up((delta - mean) ** 2 for delta in deltas) / len(deltas)

    def variances(span: Span) -> list[Values]:
        return [variance(operands.deltas(span, operands.base(span)))]

    if share < 1:
        varying = operands.total(lambda span: [xp.count_nonzero(variances(span)[0] != 0)])[0]
        [[cut]] = cuts(operands, variances, [[int(varying * max(share, 0))]])

    def selected(span: Span, base: Values) -> list[Values]:
        deltas = operands.deltas(span, base)
        mask = cut.above(operands, span, variance(deltas)) if cut else 1.0
        return [scaled(delta, mask) for delta in deltas]

    energy = finite(operands.total(lambda s: [d @ d for d in selected(s, operands.base(s))]))
    if energy.sum() / operands.size < 1e-6:
        energy[:] = 1
    weights = (energy / energy.sum()).tolist()

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        deltas = selected(span, base)
        positive = sum(deltas[1:], start=deltas[0]) >= 0
        masks = (xp.asarray(((d > 0) == positive) & (d != 0), dtype=d.dtype) for d in deltas)
        shares = list(map(scaled, masks, weights))
        merged = add_up(map(scaled, deltas, shares))
        merged /= xp.clip(add_up(shares), 1e-6, None)
        return rebased(merged, base)

    return kernel


def arcee_fusion(operands: Operands) -> Kernel:
    """Take the changes that are outliers by size, weighted by their row's KL divergence."""
    xp = operands.xp

    def softmax(values: Values) -> Values:
        rows = operands.rows(values)
        powers = xp.exp(rows - xp.amax(rows, axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True) + 1e-8

    def importance(base: Values, model: Values) -> Values:
        # The divergence is a small difference of large sums, which float32 would turn to noise.
        p, q = (softmax(xp.asarray(values, dtype=xp.float64)) for values in (model, base))
        divergence = xp.asarray((p * xp.log(p / q)).sum(axis=1, keepdims=True), dtype=base.dtype)
        return xp.asarray(abs(operands.rows(model - base) * divergence), dtype=xp.float32).ravel()

    ranks = [operands.size - int(share * (operands.size - 1)) for share in (0.25, 0.5, 0.75)]
    [found] = cuts(
        operands, lambda s: [importance(operands.base(s), operands.model(0, s))], [ranks]
    )
    lower, median, upper = (cut.threshold for cut in found)
    threshold = median + 1.5 * (upper - lower)

    def kernel(span: Span) -> Values:
        base, model = operands.base(span), operands.model(0, span)
        return rebased(scaled(model - base, importance(base, model) >= threshold), base)

    return kernel


def ram(operands: Operands) -> Kernel:
    """Average the changes that models share, and keep the others (Reinforced Agent Merging).

    With `r`, a model's own changes are scaled up by how much of its work is shared.
    """
    xp, epsilon = operands.xp, operands.shared["epsilon"]
    boosts = [0.0 for _ in operands.indices]

    def changes(span: Span, base: Values) -> tuple[list[Values], list[Values], Values]:
        deltas = operands.deltas(span, base)
        active = [xp.asarray(abs(delta) > epsilon, dtype=delta.dtype) for delta in deltas]
        return deltas, active, sum(active[1:], start=active[0] + 0)

    def overlap(span: Span) -> list[Values]:
        _, active, count = changes(span, operands.base(span))
        return [(mask * kind).sum() for mask in active for kind in (count > 1, count == 1)]

    if "r" in operands.shared:
        for index, (shared, own) in enumerate(operands.total(overlap).reshape(-1, 2).tolist()):
            ratio = shared / max(own, epsilon, 1e-30)
            boosts[index] = operands.shared["r"] * min(ratio, operands.shared["alpha"])

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        deltas, active, count = changes(span, base)
        alone = xp.asarray(count == 1, dtype=count.dtype)
        factors = (mask + alone * boost * mask for mask, boost in zip(active, boosts, strict=True))
        merged = add_up(map(scaled, deltas, factors))
        merged /= xp.clip(count, 1, None)
        return rebased(merged, base)

    return kernel
