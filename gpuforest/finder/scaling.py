"""The split finder's integer frames, and the way back from integers to y's units.

A tree centres a node on its midrange. The finder reports scores, so it spends two more passes:
it centres on the mean and scales each sum by its actual size, which keeps a score exact to
about 1e-12 of the parent's error even beside a far outlier.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Nodes
from gpuforest.core.constants import FRAME, SUM_BITS
from gpuforest.core.criteria import Criterion, Gains


def _scale(bound: Any, bits: Any = SUM_BITS) -> Any:
    """The power of two that brings `bound` just under 2**bits."""
    return np.ldexp(1.0, np.minimum(bits - np.frexp(bound)[1], 1023))


class Scaling(NamedTuple):
    """Each node's FRAME, and its total count, sum, weight and square under that."""

    frames: NDArray[np.void]
    totals: NDArray[np.int64]

    def errors(self) -> NDArray[np.float64]:
        """Each node's squared error, in integer weights and scaled targets."""
        _, sums, weights, squares = self.totals.T
        moments = sums / self.frames["sum_scale"]
        return squares / self.frames["square_scale"] - moments * (moments / weights)

    def scores(self, cuts: NDArray[np.void], criterion: Criterion) -> NDArray[np.float64]:
        """The children's error for a cut of each node, or for many cuts of a single node."""
        _, unit, weight_scale, sum_scale, _ = (self.frames[name] for name in FRAME.names or ())
        assert criterion.children_error is not None
        gains = Gains(cuts["gain"], sum_scale, self.totals[:, 2].astype(np.float64), self.errors())
        scores = criterion.children_error(gains) / weight_scale
        for _ in range(criterion.degree):  # The unit's square could overflow.
            scores /= unit
        return scores

    def prefixes(self, cuts: NDArray[np.void]) -> tuple[Any, Any, Any]:
        """The weight, the sum of w * y and that of w * y * y left of a single node's cuts."""
        centre, unit, weight_scale, sum_scale, square_scale = self.frames[0].item()
        weight = cuts["weight"] / weight_scale
        offset = cuts["sum"] / sum_scale / weight_scale / unit
        square = cuts["square"] / square_scale / weight_scale / unit / unit
        return weight, offset + centre * weight, square + centre * (2 * offset + centre * weight)


def fit_frames(nodes: Nodes, sizes: NDArray[np.int64], lightest: float | None) -> Scaling:
    """`lightest` is the least weight of any row, or None if rows are not weighted."""
    low, high, heaviest = nodes.extremes().T
    frames = np.empty(len(sizes), FRAME)
    midrange = frames["centre"] = (low + high) * 0.5
    unit = frames["unit"] = _scale(np.maximum(high - midrange, midrange - low), 0)
    frames["weight_scale"] = 1.0 if lightest is None else _scale(sizes * heaviest)
    frames["sum_scale"] = frames["square_scale"] = _scale(sizes) if lightest is None else 1.0
    _, sums, steps, squares = nodes.totals(frames).T

    mean = sums / frames["sum_scale"] / steps
    # A round centre keeps the sums of round targets exact.
    frames["centre"] = midrange + np.round(mean * 2**20) / 2**20 / unit
    shift = (frames["centre"] - midrange) * unit - mean
    rounding = 2.0**-40 + 4.0 * sizes / (steps * frames["square_scale"])
    spread = squares / frames["square_scale"] / steps - mean * mean + shift * shift + rounding
    weight = steps.astype(np.float64)
    if lightest is not None:
        room = _scale(weight + 2 * sizes)
        frames["weight_scale"] *= room
        weight = (weight + 2 * sizes) * room
    frames["sum_scale"] = _scale(weight * np.sqrt(spread))
    frames["square_scale"] = _scale(weight * spread)
    scaling = Scaling(frames, nodes.totals(frames))

    if lightest is not None:
        # Rounding moves each weight by up to a step, and so the error by up to four.
        is_coarse = (lightest * frames["weight_scale"] < 2**20) & (low < high)
        if (is_coarse & (4.0 * sizes > 1e-6 * scaling.errors())).any():
            raise ValueError(
                f"sample_weight ranges from {lightest:g} to {heaviest.max():g}, too widely to "
                "score the light rows beside the heavy ones. Clip the weights to a range of 1e12."
            )
    return scaling
