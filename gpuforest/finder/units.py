"""Turning a node's fixed-point sums back into the user's units, and telling if they are precise.

A *step* is the smallest difference that a fixed-point sum can show: one integer unit.
"""

from typing import NamedTuple

from gpuforest.backends.cpu.split.statistics import Moments
from gpuforest.core.constants import MIN_SPAN
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.jit import inlined
from gpuforest.core.logarithm import deviance
from gpuforest.core.records import PartitionNode, ScaleRecord


class Summary(NamedTuple):
    """What the fixed-point sums of some rows say about those rows."""

    value: float  # What they predict, in the user's units. It is 0 for classes.
    spread: float  # The squared error or deviance, in integer weights and scaled targets.
    is_resolved: bool  # Whether the scale is fine enough for both of those, and for a search.


@inlined
def whole_of(node: PartitionNode) -> Moments:
    """Return the fixed-point sums of all the node's rows."""
    return Moments(node.total.count, node.total.sum, node.total.weight, node.total.square)


@inlined
def sides_of(node: PartitionNode) -> tuple[Moments, Moments]:
    """Return the fixed-point sums of the left and the right side of the node's best split."""
    split, total = node.split, node.total
    left = Moments(split.count, split.sum, split.weight, split.square)
    rest = total.sum - split.sum, total.weight - split.weight, total.square - split.square
    return left, Moments(total.count - split.count, *rest)


@inlined
def least_steps(n_rows: int) -> float:
    """Return the least fixed-point sum of `n_rows` rows in which rounding is negligible.

    Rounding moves a sum by up to half a step (an integer unit) for each row.
    """
    return float(MIN_SPAN) * max(n_rows, 1024)


@inlined
def is_coarse(n_rows: int, spread: float) -> bool:
    """Return whether rounding the rows' weights to integers could change their error by over a
    millionth.

    `spread` is that error, at the fixed-point scale. Rounding moves each weight by up to 1, and so
    the error by up to 4 for each row.
    """
    return 4.0 * n_rows > 1e-6 * spread


@inlined
def _resolves(sums: Moments, spread: float, steps: float, is_weighted: bool) -> bool:
    """Return whether fixed-point sums are precise enough to give the error of their rows.

    `spread` is that error, and `steps` is the same in the units of `sums.square`. It is computed as
    a difference from `sums.square`, so it must not be tiny beside that.
    """
    least = least_steps(sums.n_rows)
    if is_weighted and (sums.weight < least or is_coarse(sums.n_rows, spread)):
        return False
    return steps >= least and steps >= sums.square * 2.0**-16


@inlined
def _of_sums(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    """Return the mean and squared error of some rows, from their sums of centred targets.

    The mean is in the user's units, and the error is still scaled. The `Summary` also says whether
    the fixed-point `scale` is fine enough for both.
    """
    moment = sums.sum / scale.sum_scale
    spread = max(sums.square / scale.square_scale - moment * (moment / sums.weight), 0.0)
    is_resolved = _resolves(sums, spread, spread * scale.square_scale, is_weighted)
    return Summary(scale.centre + moment / sums.weight / scale.unit, spread, is_resolved)


@inlined
def _of_deviance(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    """Return the mean and Poisson deviance of some rows, from their fixed-point sums.

    The mean is in the user's units, and the deviance is still scaled. The `Summary` also says
    whether the fixed-point `scale` is fine enough for both.
    """
    mean = sums.sum / scale.sum_scale / sums.weight / scale.unit
    if sums.square == 0 or sums.sum == 0:  # Each target is the centre, or each is zero.
        return Summary(scale.centre if sums.sum else 0.0, 0.0, False)
    rest = max(sums.square / scale.square_scale - sums.weight * deviance(mean / scale.centre), 0.0)
    spread = rest * (scale.centre * scale.unit)
    is_resolved = _resolves(sums, spread, rest * scale.square_scale, is_weighted)
    return Summary(mean, spread, is_resolved and sums.sum >= least_steps(sums.n_rows))


@inlined
def _of_gradients(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    """Return a `Summary` with the Newton step -G / (H + l2) of some rows, from their fixed-point
    sums, and with whether those sums are large enough to be precise.

    Here `sums.square` adds up the gradients' absolute values.
    """
    weight, least = sums.weight / scale.weight_scale + l2, least_steps(sums.n_rows)
    value = 0.0 - sums.sum / scale.sum_scale / scale.unit / weight if weight else 0.0
    return Summary(value, 0.0, not (0 < sums.square < least or 0 < sums.weight < least))


@inlined
def _of_classes(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    """Return a `Summary` that only says whether fixed-point rounding of the weights is negligible.

    Class probabilities and impurities come from the weights of the classes instead.
    """
    return Summary(0.0, 0.0, not is_weighted or sums.weight >= least_steps(sums.n_rows))


_summary = by_statistic(
    {
        Statistic.SUM: _of_sums,
        Statistic.SQUARES: _of_sums,
        Statistic.DEVIANCE: _of_deviance,
        Statistic.GRADIENTS: _of_gradients,
        Statistic.CLASSES: _of_classes,
    }
)


class SearchSettings(NamedTuple):
    """The criterion and options of a search, as compiled code needs them to interpret its sums."""

    criterion: Token
    degree: int  # The error grows as this power of the targets' magnitude.
    is_for_classes: bool
    is_deviance: bool  # The criterion is "poisson".
    has_hessians: bool  # The criterion is "newton", so the weights are hessians.
    is_weighted: bool
    l2: float


@inlined
def summary_of(settings: SearchSettings, sums: Moments, scale: ScaleRecord) -> Summary:
    """Return the value and error that some rows' fixed-point sums give under the criterion.

    The value is in the user's units, and the error is still scaled. The `Summary` also says whether
    the fixed-point `scale` is fine enough for both.
    """
    return _summary(settings.criterion)(sums, scale, settings.is_weighted, settings.l2)


@inlined
def unscaled(settings: SearchSettings, error: float, scale: ScaleRecord) -> float:
    """Return an error that was computed on scaled targets, in the units of the user's targets."""
    for _ in range(settings.degree):  # The unit's square could overflow.
        error /= scale.unit
    return error
