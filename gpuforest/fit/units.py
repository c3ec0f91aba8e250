"""The units in which trees are grown, so that the scale of y or of the weights changes no split."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpuforest.backends.protocol import Targets
from gpuforest.core.arrays import Floats
from gpuforest.core.constants import CLASS_BITS, TINY_SCALE, TINY_TARGET
from gpuforest.core.criteria import Criterion
from gpuforest.core.summation import pairwise_sum
from gpuforest.fit.parameters.class_weight import class_totals
from gpuforest.model.leaves.means import Means
from gpuforest.model.tree import Tree

_ROUNDING = 2.0**-49  # The relative error of a whole weight after a few multiplications.
_MOST_UNITS = 2**31  # The heaviest weight must be fewer common units than this.
# The least fraction of the weight that all classes but the heaviest must have together. It is about
# 20 times the resolution of CLASS_BITS, or where classes are scored as numbers, 45 times float64's.
_LEAST_FRACTION, _LEAST_SQUARED_FRACTION = 1e-8, 1e-14
_MOST_UNITS_IN_LIGHTEST = 10**4


class Units(NamedTuple):
    """A fit's targets and weights in the units of growth, and how to convert back to the user's."""

    targets: Targets  # In these units.
    is_tiny: bool  # Whether y was multiplied by TINY_SCALE, so that variances do not underflow.
    weight: float  # The user's weight for which a weight of 1 stands.

    @property
    def is_unscaled(self) -> bool:
        """Whether neither y nor the weights were rescaled, so that grown trees need no
        conversion."""
        return not self.is_tiny and self.weight == 1

    def restored(self, tree: Tree) -> Tree:
        """Return a tree that was grown on rescaled targets and weights, with its leaves' weights,
        means and variances converted back to the user's units."""
        leaves = tree.leaves._replace(weight=tree.leaves.weight * self.weight)
        if self.is_tiny and isinstance(leaves, Means):
            leaves = leaves._replace(
                mean=leaves.mean / TINY_SCALE + 0.0, variance=0.0 - leaves.variance
            )
        return tree._replace(leaves=leaves)


def units_of(targets: Targets, criterion: Criterion) -> Units:
    """Return the targets rescaled for growth, with what is needed to undo that: tiny y is enlarged,
    and weights are made whole numbers if they are all multiples of one unit.

    Raise a ValueError if class weights are too unequal for splits to be scored.
    """
    is_small = 0 < max(targets.y.max(), -targets.y.min()) < TINY_TARGET
    # Only a single output is enlarged, and not for medians, which square nothing.
    if is_tiny := is_small and not (criterion.needs_medians or targets.has_several_outputs):
        targets = targets._replace(y=targets.y * TINY_SCALE)
    unit = 1.0 if targets.weights is None else _common_unit(targets.weights)
    if targets.weights is not None and unit != 1:
        targets = targets._replace(weights=np.rint(targets.weights / unit))
    if criterion.is_for_classes:
        _require_weighty_classes(targets, criterion)
    return Units(targets, bool(is_tiny), unit)


def _require_weighty_classes(targets: Targets, criterion: Criterion) -> None:
    """Raise a ValueError if the heaviest class has nearly all the weight, but not all of it.

    Splits are scored to a fixed fraction of a node's weight, so the other classes would be lost in
    rounding.
    """
    if (weights := targets.weights) is None:
        return
    if (weight := pairwise_sum(weights)) < 2**CLASS_BITS and (weights == np.rint(weights)).all():
        return  # Nothing is rounded.
    totals = class_totals(targets.y.astype(np.intp), weights)
    by_output = np.split(totals, np.cumsum(targets.sizes[:-1], dtype=np.intp))
    fraction = max(np.sort(each)[:-1].sum() for each in by_output) / weight
    is_squared = criterion.for_two_classes and targets.n_classes <= 2
    if 0 < fraction < (least := _LEAST_SQUARED_FRACTION if is_squared else _LEAST_FRACTION):
        raise ValueError(
            f"Under sample_weight and class_weight, all classes but the heaviest have only "
            f'{fraction:.2g} of the weight. The criterion "{criterion.name}" needs {least:g} to '
            f"tell splits apart. Give those classes {2 * least / fraction:.2g} times their weight, "
            "or more."
        )


def total_weight(targets: Targets) -> float:
    """Return the weight of each tree's root, which under bootstrap is the number of draws."""
    if targets.bootstrap is not None:
        return float(targets.bootstrap.n_draws)
    return float(len(targets.y) if targets.weights is None else pairwise_sum(targets.weights))


def _common_unit(weights: Floats) -> float:
    """Return the largest number of which all weights are whole multiples, or 1 if none is found.

    Once weights are divided by it, splits that tie under whole weights also tie under any multiple
    of those weights. Otherwise rounding would choose among them.
    """
    lightest, n_units = float(weights.min(where=weights > 0, initial=np.inf)), 1
    for some in (weights[:64], weights):  # The first few nearly always settle it.
        while float(some.max()) * n_units < _MOST_UNITS * lightest:
            counts = some / lightest * n_units
            is_off = np.abs(counts - np.rint(counts)) > _ROUNDING * counts
            if not is_off.any():
                break
            most = _MOST_UNITS_IN_LIGHTEST // n_units
            denominator = Fraction(counts[is_off.argmax()]).limit_denominator(most).denominator
            if denominator == 1:
                return 1.0
            n_units *= denominator
        else:
            return 1.0
    return lightest / n_units
