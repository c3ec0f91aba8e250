"""What every back end does before it grows trees, and after."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.protocol import Rules, Table, Targets
from gpuforest.backends.sampling import feature_orders, row_order
from gpuforest.core.constants import SUM_BITS
from gpuforest.core.criteria import Statistic
from gpuforest.model.tree import Tree, TreeArrays


class Plan(NamedTuple):
    rules: Rules
    n_classes: int
    order: NDArray[np.uint32] | None  # See `row_order`.
    orders: NDArray[np.int32]  # See `feature_orders`.
    n_draws: int  # Without bootstrap, the rows of each tree.
    # Real weights and squares need all the bits there are, so each node then has its own scale.
    # Otherwise weights are draw counts, and a node keeps its parent's scale while that resolves
    # its targets, which is what makes sibling subtraction possible.
    rescale: bool
    sum_scale: float  # Of those inherited scales.

    @property
    def by_class(self) -> bool:
        """Constraints need each side's mean, so under them two classes are summed as numbers."""
        return self.rules.criterion.is_for_classes and self.rules.signs is None

    @property
    def packed(self) -> bool:
        return not (self.rescale or self.rules.criterion.is_for_classes)


def plan_growth(table: Table, targets: Targets, rules: Rules) -> Plan:
    criterion = rules.criterion
    if criterion.for_two_classes and targets.n_classes <= 2:
        criterion = criterion.for_two_classes
    has_squares = criterion.statistic is Statistic.SQUARES
    rules = Rules(
        criterion,
        int(rules.max_features),
        int(rules.max_depth),
        int(max(rules.min_samples_split, 2 * rules.min_samples_leaf)),
        int(rules.min_samples_leaf),
        float(rules.min_weight_leaf),
        bool(rules.is_random),
        None if rules.signs is None else np.array(rules.signs, np.int8),
    )
    order = row_order(targets)
    n_draws = table.n_rows if order is None else len(order)
    if targets.bootstrap is not None:
        n_draws = int(targets.bootstrap.n_draws)
    return Plan(
        rules,
        int(targets.n_classes),
        order,
        feature_orders(table.n_features),
        n_draws,
        rescale=bool(targets.weights is not None or targets.balance or has_squares),
        sum_scale=2.0 ** (SUM_BITS - n_draws.bit_length()),
    )


def cut_into_trees(arrays: TreeArrays, first_leaves: list[int]) -> list[Tree]:
    """Views of trees that lie end to end, each with as many branches as leaves, the last unused."""
    branches, n_rows, weight, value, variance, first, label = arrays
    trees = []
    for start, stop in itertools.pairwise([*first_leaves, len(n_rows)]):
        own = items = slice(start, stop)
        bounds = first[start : stop + 1]
        if len(bounds):
            items = slice(bounds[0], bounds[-1])
            bounds = bounds - items.start if start else bounds
        figures = n_rows[own], weight[own], value[items], variance[own]
        own_arrays = TreeArrays(branches[start : stop - 1], *figures, bounds, label[items])
        trees.append(own_arrays.as_tree())
    return trees
