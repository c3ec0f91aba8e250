"""From a node's integer totals back to the user's units, for each kind of statistic."""

from typing import NamedTuple

from gpuforest.backends.cpu.split.statistics import Moments
from gpuforest.core.constants import MIN_SPAN
from gpuforest.core.criteria import Statistic, Token, by_statistic
from gpuforest.core.jit import inlined
from gpuforest.core.logarithm import deviance
from gpuforest.core.records import PartitionNode, ScaleRecord


class Summary(NamedTuple):
    value: float
    spread: float  # The squared error or deviance, in integer weights and scaled targets.
    is_resolved: bool  # Whether the scale has steps enough for both, and for a search.


@inlined
def whole_of(node: PartitionNode) -> Moments:
    return Moments(node.total.count, node.total.sum, node.total.weight, node.total.square)


@inlined
def sides_of(node: PartitionNode) -> tuple[Moments, Moments]:
    """Of its cut."""
    split, total = node.split, node.total
    left = Moments(split.count, split.sum, split.weight, split.square)
    rest = total.sum - split.sum, total.weight - split.weight, total.square - split.square
    return left, Moments(total.count - split.count, *rest)


@inlined
def least_steps(n_rows: int) -> float:
    """Rounding moves a sum by up to half a step a row. One of so many steps does not notice."""
    return float(MIN_SPAN) * max(n_rows, 1024)


@inlined
def is_coarse(n_rows: int, spread: float) -> bool:
    """Rounding moves each weight by up to a step, and so the spread by up to four."""
    return 4.0 * n_rows > 1e-6 * spread


@inlined
def _resolves(sums: Moments, spread: float, steps: float, is_weighted: bool) -> bool:
    """`steps` is the spread in the units of `sums.square`, from which it is a difference."""
    least = least_steps(sums.n_rows)
    if is_weighted and (sums.weight < least or is_coarse(sums.n_rows, spread)):
        return False
    return steps >= least and steps >= sums.square * 2.0**-16


@inlined
def _of_sums(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    moment = sums.sum / scale.sum_scale
    spread = max(sums.square / scale.square_scale - moment * (moment / sums.weight), 0.0)
    is_resolved = _resolves(sums, spread, spread * scale.square_scale, is_weighted)
    return Summary(scale.centre + moment / sums.weight / scale.unit, spread, is_resolved)


@inlined
def _of_deviance(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    mean = sums.sum / scale.sum_scale / sums.weight / scale.unit
    if sums.square == 0 or sums.sum == 0:  # Each target is the centre, or each is zero.
        return Summary(scale.centre if sums.sum else 0.0, 0.0, False)
    rest = max(sums.square / scale.square_scale - sums.weight * deviance(mean / scale.centre), 0.0)
    spread = rest * (scale.centre * scale.unit)
    is_resolved = _resolves(sums, spread, rest * scale.square_scale, is_weighted)
    return Summary(mean, spread, is_resolved and sums.sum >= least_steps(sums.n_rows))


@inlined
def _of_gradients(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    weight, least = sums.weight / scale.weight_scale + l2, least_steps(sums.n_rows)
    value = 0.0 - sums.sum / scale.sum_scale / scale.unit / weight if weight else 0.0
    return Summary(value, 0.0, not (0 < sums.square < least or 0 < sums.weight < least))


@inlined
def _of_classes(sums: Moments, scale: ScaleRecord, is_weighted: bool, l2: float) -> Summary:
    """Their figures come from class weights."""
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


class Terms(NamedTuple):
    """What a search's figures are reckoned by."""

    criterion: Token
    degree: int
    is_for_classes: bool
    is_deviance: bool
    has_hessians: bool
    is_weighted: bool
    l2: float


@inlined
def summary_of(terms: Terms, sums: Moments, scale: ScaleRecord) -> Summary:
    return _summary(terms.criterion)(sums, scale, terms.is_weighted, terms.l2)


@inlined
def unscaled(terms: Terms, error: float, scale: ScaleRecord) -> float:
    for _ in range(terms.degree):  # The unit's square could overflow.
        error /= scale.unit
    return error
