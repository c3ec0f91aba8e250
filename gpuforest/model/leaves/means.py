"""Leaves that hold a vector of values: those of regression."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.constants import TINY_SCALE, TINY_TARGET
from gpuforest.core.criteria import (
    SQUARED_ERROR,
    Criterion,
    Parting,
    Statistic,
    Token,
    by_statistic,
)
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.logarithm import deviance
from gpuforest.model.nodes import NO_NODE, Impurities, NodeTable, decrease_of, impurity_of, sides

_TARGET_BITS = 330  # Targets are scaled up to about MAX_MAGNITUDE, whose squares are still finite.


class Means(NamedTuple):
    """Under a criterion that is not centred, `variance` holds the mean deviance instead.

    One that might underflow is negative, and is that of the targets times TINY_SCALE.
    """

    n_rows: NDArray[np.uint32]
    weight: Floats
    mean: Floats  # This and `variance` hold a number for each output, one leaf after another.
    variance: Floats

    def impurities(self, nodes: NodeTable, criterion: Criterion) -> Impurities:
        """Means over the outputs."""
        each = [rated for _, _, rated in self._of_nodes(nodes, criterion)]
        if len(each) == 1:
            return each[0]
        exponent = min((own.exponent for own in each if own.error.any()), default=0)
        with np.errstate(under="ignore"):
            errors = sum(
                np.ldexp([own.error, own.decrease], exponent - own.exponent) for own in each
            )
        error, decrease = np.divide(errors, len(each))
        impurity = np.mean([own.impurity for own in each], axis=0)
        return Impurities(impurity, error, decrease, exponent)

    def node_values(self, nodes: NodeTable, width: int) -> Floats:
        return np.column_stack([mean for mean, _, _ in self._of_nodes(nodes, SQUARED_ERROR)])

    def merged(self, nodes: NodeTable, kept: Integers, criterion: Criterion) -> "Means":
        each = self._of_nodes(nodes, SQUARED_ERROR if criterion.is_centred else criterion)
        moments = np.array([(mean[kept], variance[kept]) for mean, variance, _ in each])
        sizes = nodes.add_up(self.n_rows)[kept].astype(np.uint32), nodes.add_up(self.weight)[kept]
        return Means(*sizes, moments[:, 0].T.ravel(), moments[:, 1].T.ravel())

    def _of_nodes(
        self, nodes: NodeTable, by: Criterion
    ) -> Iterator[tuple[Floats, Floats, Impurities]]:
        """For each output, every node's mean, variance and impurity."""
        weight, n_outputs = nodes.add_up(self.weight), len(self.mean) // len(self.weight)
        for k in range(n_outputs):
            moments, rated = np.zeros((2, len(nodes.right))), np.zeros((3, len(nodes.right)))
            moments[0][nodes.leaves] = self.mean[k::n_outputs]
            moments[1][nodes.leaves] = self.variance[k::n_outputs]
            bits = _merge_moments(
                nodes.right, weight, by.token, by.degree, by.is_centred, moments, rated
            )
            yield moments[0], moments[1], Impurities(rated[0], rated[1], rated[2], by.degree * bits)


@inlined
def _variance_between(
    share_a: float, share_b: float, a: float, b: float, _: float, scale: float
) -> float:
    """Only differences of means are squared, so targets far from zero lose nothing."""
    return share_a * share_b * ((b - a) * scale) * ((b - a) * scale)


@inlined
def _deviance_between(
    share_a: float, share_b: float, a: float, b: float, mean: float, scale: float
) -> float:
    if a == b or mean <= 0:
        return 0.0
    return (share_a * deviance(a / mean) + share_b * deviance(b / mean)) * (mean * scale)


_between = by_statistic(
    dict.fromkeys(Statistic, _variance_between) | {Statistic.DEVIANCE: _deviance_between}
)


@compiled
def _merge_moments(
    right: Integers,
    weight: Floats,
    criterion: Token,
    degree: int,
    is_centred: bool,
    moments: Floats,
    rated: Floats,
) -> int:
    """`error` and `decrease` are those of the targets times 2**bits, and `bits` is returned."""
    mean, variance, impurity, error, decrease = moments[0], moments[1], rated[0], rated[1], rated[2]
    largest = low = high = 0.0
    for node in range(len(right)):
        largest = max(largest, abs(mean[node]))
        low, high = min(low, variance[node]), max(high, variance[node])
    largest = max(largest, max(np.sqrt(-low) / TINY_SCALE, np.sqrt(high)))
    bits = min(_TARGET_BITS - math.frexp(largest)[1], 1000)
    scale = math.ldexp(1.0, bits)
    for node in range(len(right) - 1, -1, -1):
        a, b = node + 1, right[node]
        if b == NO_NODE:
            own = scale / TINY_SCALE if variance[node] < 0 else scale
            variance[node] = abs(variance[node]) * own * (own if is_centred else 1.0)
            error[node] = impurity_of(criterion)(mean[node] * scale, variance[node])
            continue
        share_a, share_b = sides(weight, node, b)
        gap = mean[b] - mean[a]
        mean[node] = mean[a] + share_b * gap if share_b < share_a else mean[b] - share_a * gap
        between = _between(criterion)(share_a, share_b, mean[a], mean[b], mean[node], scale)
        variance[node] = share_a * variance[a] + share_b * variance[b] + between
        error[node] = impurity_of(criterion)(mean[node] * scale, variance[node])
        parting = Parting(share_a, share_b, error[a], error[b], error[node], between)
        decrease[node] = decrease_of(criterion)(parting)
    back = 1 / scale
    for node in range(len(right)):
        plain = variance[node] * back * (back if is_centred else 1.0)
        impurity[node] = error[node]
        for _ in range(degree):
            impurity[node] *= back
        if variance[node] > 0 and plain < TINY_TARGET**2:
            plain = (
                -variance[node] * (back * TINY_SCALE) * (back * TINY_SCALE if is_centred else 1.0)
            )
        variance[node] = plain
        error[node] *= weight[node] / weight[0]
        decrease[node] *= weight[node] / weight[0]
    return bits
