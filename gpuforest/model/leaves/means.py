"""The leaves of a regression tree, which hold a mean and a variance for each output."""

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
    FittedSplit,
    Statistic,
    Token,
    by_statistic,
)
from gpuforest.core.intrinsics import at, pointers
from gpuforest.core.jit import compiled, inlined
from gpuforest.core.logarithm import deviance
from gpuforest.model.nodes import (
    NO_NODE,
    Impurities,
    NodeTable,
    child_fractions,
    decrease_of,
    impurity_of,
)

_TARGET_BITS = 330  # Targets are scaled up to about MAX_MAGNITUDE, whose squares are still finite.


class Means(NamedTuple):
    """The leaves of a regression tree: each one's count of distinct rows, weight, mean and
    variance.

    Under a criterion that is not centred (Poisson), `variance` holds half the mean deviance
    instead. A variance so small that it might underflow is stored negated, and is then that of the
    targets times TINY_SCALE.
    """

    n_rows: NDArray[np.uint32]
    weight: Floats
    mean: Floats  # This and `variance` hold a number for each output, one leaf after another.
    variance: Floats

    def impurities(self, nodes: NodeTable, criterion: Criterion) -> Impurities:
        """Return every node's impurity and the decrease by its split, averaged over the outputs."""
        each = [results for _, _, results in self._of_nodes(nodes, criterion)]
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
        """Return every node's mean, as a table of nodes by outputs."""
        return np.column_stack([mean for mean, _, _ in self._of_nodes(nodes, SQUARED_ERROR)])

    def merged(self, nodes: NodeTable, kept: Integers, criterion: Criterion) -> "Means":
        """Return the leaves of a pruned tree, in which each of the nodes `kept` is a leaf."""
        each = self._of_nodes(nodes, SQUARED_ERROR if criterion.is_centred else criterion)
        moments = np.array([(mean[kept], variance[kept]) for mean, variance, _ in each])
        sizes = nodes.add_up(self.n_rows)[kept].astype(np.uint32), nodes.add_up(self.weight)[kept]
        return Means(*sizes, moments[:, 0].T.ravel(), moments[:, 1].T.ravel())

    def _of_nodes(
        self, nodes: NodeTable, by: Criterion
    ) -> Iterator[tuple[Floats, Floats, Impurities]]:
        """Yield, for each output, every node's mean, variance and impurities under a criterion."""
        weight, n_outputs = nodes.add_up(self.weight), len(self.mean) // len(self.weight)
        for k in range(n_outputs):
            moments, results = np.zeros((2, len(nodes.right))), np.zeros((3, len(nodes.right)))
            moments[0][nodes.leaves] = self.mean[k::n_outputs]
            moments[1][nodes.leaves] = self.variance[k::n_outputs]
            bits = _merge_moments(
                nodes.right, weight, by.token, by.degree, by.is_centred, moments, results
            )
            yield (
                moments[0],
                moments[1],
                Impurities(results[0], results[1], results[2], by.degree * bits),
            )


@inlined
def _variance_between(
    fraction_a: float, fraction_b: float, a: float, b: float, _: float, scale: float
) -> float:
    """Return the variance between two children's means `a` and `b`, for the targets times `scale`.

    The fractions are the children's weights. Only the difference of the means is squared, so
    targets far from zero lose no precision.
    """
    return fraction_a * fraction_b * ((b - a) * scale) * ((b - a) * scale)


@inlined
def _deviance_between(
    fraction_a: float, fraction_b: float, a: float, b: float, mean: float, scale: float
) -> float:
    """Return half the weighted Poisson deviance of two children's means `a` and `b` from their
    parent's `mean`, for the targets times `scale`."""
    if a == b or mean <= 0:
        return 0.0
    return (fraction_a * deviance(a / mean) + fraction_b * deviance(b / mean)) * (mean * scale)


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
    results: Floats,
) -> int:
    """Compute every node's mean, variance and impurity for one output, from the leaves upwards.

    The two rows of `moments` are the means and variances by node. They come with the leaves filled
    in, and get the internal nodes. The three rows of `results` get the `impurity`, `error` and
    `decrease` of `Impurities`. The last two are those of the targets times 2**bits, so that they do
    not underflow, and `bits` is returned.
    """
    n_nodes, mean, impurity = len(right), pointers(moments), pointers(results)
    variance, error, decrease = at(mean, n_nodes), at(impurity, n_nodes), at(impurity, 2 * n_nodes)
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
        fraction_a, fraction_b = child_fractions(weight, node, b)
        gap = mean[b] - mean[a]
        mean[node] = (
            mean[a] + fraction_b * gap if fraction_b < fraction_a else mean[b] - fraction_a * gap
        )
        between = _between(criterion)(fraction_a, fraction_b, mean[a], mean[b], mean[node], scale)
        variance[node] = fraction_a * variance[a] + fraction_b * variance[b] + between
        error[node] = impurity_of(criterion)(mean[node] * scale, variance[node])
        parting = FittedSplit(fraction_a, fraction_b, error[a], error[b], error[node], between)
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
