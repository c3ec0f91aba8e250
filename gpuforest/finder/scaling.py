"""The split finder's integer scales, and the way back from integers to y's units.

A tree centres a node on its midrange. The finder reports scores, so it spends two more passes:
it centres on the mean and scales each sum by its actual size, which keeps a score exact to
about 1e-12 of the parent's error even beside a far outlier.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import Nodes
from gpuforest.core.arrays import Floats, Integers, Records
from gpuforest.core.constants import SCALE, SUM_BITS
from gpuforest.core.criteria import Criterion, Gains


def _power_of_two(bound: np.ndarray, bits: int = SUM_BITS) -> Floats:
    """The power of two that brings `bound` just under 2**bits."""
    return np.ldexp(1.0, np.minimum(bits - np.frexp(bound)[1], 1023))


class Scaling(NamedTuple):
    """Each node's SCALE, and its total count, sum, weight and square under that."""

    scales: Records
    totals: Integers

    def errors(self) -> Floats:
        """Each node's squared error, in integer weights and scaled targets."""
        _, sums, weights, squares = self.totals.T
        moments = sums / self.scales["sum_scale"]
        return squares / self.scales["square_scale"] - moments * (moments / weights)

    def scores(self, cuts: Records, criterion: Criterion) -> Floats:
        """The children's error for a cut of each node, or for many cuts of a single node."""
        _, unit, weight_scale, sum_scale, _ = (self.scales[name] for name in SCALE.names or ())
        assert criterion.children_error is not None
        gains = Gains(cuts["gain"], sum_scale, self.totals[:, 2].astype(np.float64), self.errors())
        scores = criterion.children_error(gains) / weight_scale
        for _ in range(criterion.degree):  # The unit's square could overflow.
            scores /= unit
        return scores

    def prefixes(self, cuts: Records) -> tuple[Floats, Floats, Floats]:
        """The weight, the sum of w * y and that of w * y * y left of a single node's cuts."""
        centre, unit, weight_scale, sum_scale, square_scale = self.scales[0].item()
        weight = cuts["weight"] / weight_scale
        offset = cuts["sum"] / sum_scale / weight_scale / unit
        square = cuts["square"] / square_scale / weight_scale / unit / unit
        return weight, offset + centre * weight, square + centre * (2 * offset + centre * weight)


def fit_scales(nodes: Nodes, sizes: Integers, lightest: float | None) -> Scaling:
    """`lightest` is the least weight of any row, or None if rows are not weighted."""
    low, high, heaviest = nodes.extremes().T
    scales = np.empty(len(sizes), SCALE)
    midrange = scales["centre"] = (low + high) * 0.5
    unit = scales["unit"] = _power_of_two(np.maximum(high - midrange, midrange - low), 0)
    scales["weight_scale"] = 1.0 if lightest is None else _power_of_two(sizes * heaviest)
    scales["sum_scale"] = scales["square_scale"] = _power_of_two(sizes) if lightest is None else 1.0
    _, sums, steps, squares = nodes.totals(scales).T

    mean = sums / scales["sum_scale"] / steps
    # A round centre keeps the sums of round targets exact.
    scales["centre"] = midrange + np.round(mean * 2**20) / 2**20 / unit
    shift = (scales["centre"] - midrange) * unit - mean
    rounding = 2.0**-40 + 4.0 * sizes / (steps * scales["square_scale"])
    spread = squares / scales["square_scale"] / steps - mean * mean + shift * shift + rounding
    weight = steps.astype(np.float64)
    if lightest is not None:
        room = _power_of_two(weight + 2 * sizes)
        scales["weight_scale"] *= room
        weight = (weight + 2 * sizes) * room
    scales["sum_scale"] = _power_of_two(weight * np.sqrt(spread))
    scales["square_scale"] = _power_of_two(weight * spread)
    scaling = Scaling(scales, nodes.totals(scales))

    if lightest is not None:
        # Rounding moves each weight by up to a step, and so the error by up to four.
        is_coarse = (lightest * scales["weight_scale"] < 2**20) & (low < high)
        if (is_coarse & (4.0 * sizes > 1e-6 * scaling.errors())).any():
            raise ValueError(
                f"sample_weight ranges from {lightest:g} to {heaviest.max():g}, too widely to "
                "score the light rows beside the heavy ones. Clip the weights to a range of 1e12."
            )
    return scaling
