"""What every back end does before it grows trees, and after."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.binning.categories import categories_in
from gpuforest.backends.protocol import Rules, Table, Targets
from gpuforest.backends.sampling.random_choices import count_shuffles, feature_orders, row_order
from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.constants import IS_CATEGORICAL, SUM_BITS
from gpuforest.core.criteria import SQUARED_ERROR, Criterion, Statistic
from gpuforest.model.tree import Tree, TreeArrays


class Plan(NamedTuple):
    """How a fit's trees are searched, as follows from its table, targets and rules."""

    rules: Rules
    # The criterion whose sums the search adds up: see `_searched_criterion`.
    criterion: Criterion
    n_classes: int
    order: NDArray[np.uint32] | None  # See `row_order`.
    orders: NDArray[np.int32]  # See `feature_orders`.
    n_draws: int  # Without bootstrap, the rows of each tree.
    # Real weights, squares and deviances need all bits, so each node then has its own scale.
    # Otherwise weights are draw counts, and a node keeps its parent's scale while that resolves
    # its targets, which is what makes sibling subtraction possible.
    rescale: bool
    sum_scale: float  # Of those inherited scales.
    # Whether the generic splitter is used, which the remaining fields are for: see
    # cpu/splitters/generic/search.py.
    is_generic: bool = False
    by_median: bool = False  # Whether the criterion is absolute error.
    n_outputs: int = 1
    # `Targets.y`, flattened, after one zero and before three, so that a row's targets can be read
    # in whole SIMD vectors.
    padded_outputs: Floats = np.zeros(4)
    sizes: tuple[int, ...] = ()  # The number of classes of each output. Empty for regression.
    # Only the CPU fills this in: see cpu/splitters/generic/class_terms.py.
    class_bits: Integers = np.zeros((0, 0), np.int64)

    @property
    def n_columns(self) -> int:
        """The number of output sums: one for each class of each output, or else for each output."""
        return sum(self.sizes) or self.n_outputs

    @property
    def by_class(self) -> bool:
        """Whether the search for splits sums each class apart.

        Monotonic constraints need each side's mean, so under them two classes are summed as
        numbers, except by the generic splitter.
        """
        return self.criterion.is_for_classes and (self.is_generic or self.rules.signs is None)

    @property
    def packed(self) -> bool:
        """Whether a bin's statistics fit in two words: its weight and its sum."""
        return not (self.rescale or self.criterion.is_for_classes)


def _searched_criterion(asked: Criterion, n_classes: int, is_generic: bool) -> Criterion:
    """Return the criterion that the search works with, for the one that the rules ask for.

    Absolute error is scored by medians, from the same sums as squared error. Gini impurity ranks
    splits as the squared error of class indicators does, which is quicker to add up.
    """
    if asked.needs_medians:
        return SQUARED_ERROR
    if asked.for_two_classes and (is_generic or n_classes <= 2):
        return asked.for_two_classes
    return asked


def plan_growth(table: Table, targets: Targets, rules: Rules) -> Plan:
    """Return the plan by which every back end grows trees on this table, targets and rules.

    The plan has the splitter and criterion to search with, the orders of rows and features, and the
    fixed-point scaling. The rules' fields are cast to plain types, so that compiled code always
    sees the same ones.
    """
    by_median = rules.criterion.needs_medians
    is_generic, signs = by_median or targets.has_several_outputs, rules.signs
    criterion = _searched_criterion(rules.criterion, targets.n_classes, is_generic)
    # The order of categories needs means, as constraints do. So a class criterion is searched as
    # under constraints, with every feature free.
    orders_categories = rules.categorical_indices and not rules.is_random
    if orders_categories and criterion.is_for_classes and signs is None:
        signs = np.zeros(table.n_features, np.int8)
    needs_all_bits = criterion.statistic in (Statistic.SQUARES, Statistic.DEVIANCE)
    rules = Rules(
        rules.criterion,
        int(rules.max_features),
        int(rules.max_depth),
        int(max(rules.min_samples_split, 2 * rules.min_samples_leaf)),
        int(rules.min_samples_leaf),
        float(rules.min_weight_leaf),
        bool(rules.is_random),
        rules.categorical_indices,
        None if signs is None else np.array(signs, np.int8),
    )
    order = row_order(targets, by_median)
    n_draws = table.n_rows if order is None else len(order)
    if targets.bootstrap is not None:
        n_draws = int(targets.bootstrap.n_draws)
    return Plan(
        rules,
        criterion,
        int(targets.n_classes),
        order,
        feature_orders(table.n_features, count_shuffles(table.n_features, rules.max_features)),
        n_draws,
        rescale=bool(
            targets.weights is not None or targets.balance or needs_all_bits or is_generic
        ),
        sum_scale=2.0 ** (SUM_BITS - n_draws.bit_length()),
        is_generic=is_generic,
        by_median=by_median,
        n_outputs=targets.y.size // len(targets.y),
        padded_outputs=np.pad(targets.y.ravel(), (1, 3)) if is_generic else np.zeros(4),
        sizes=targets.sizes or ((targets.n_classes,) if targets.n_classes else ()),
    )


def divide_into_trees(arrays: TreeArrays, first_leaves: list[int]) -> list[Tree]:
    """Return the trees whose arrays lie end to end in `arrays`, as views where possible.

    `first_leaves` has each tree's first leaf. A tree has as many items of `internal_nodes` there as
    leaves, and its last one is unused.
    """
    internal_nodes, n_rows, weight, value, variance, first, label, _ = arrays
    trees = []
    for start, stop in itertools.pairwise([*first_leaves, len(n_rows)]):
        own = items = slice(start, stop)
        bounds = first[start : stop + 1]
        if len(bounds):
            items = slice(bounds[0], bounds[-1])
            bounds = bounds - items.start if start else bounds
        leaf_arrays = n_rows[own], weight[own], value[items], variance[own]
        own_arrays = TreeArrays(
            internal_nodes[start : stop - 1], *leaf_arrays, bounds, label[items]
        )
        trees.append(own_arrays.as_tree())
    return trees


def with_listed_categories(tree: Tree, words: Integers, table: Table) -> Tree:
    """Return a grown tree with the categories of each categorical split listed by value.

    `words` has a row of CATEGORY_WORDS for each such split, which is a bit mask of the feature's
    bins. The bits of bins that are not in use, and of the missing bin, mean nothing.
    """
    tests = tree.internal_nodes["test"][tree.is_categorical].astype(np.int64)
    features = (tests - IS_CATEGORICAL) // 2
    widths = table.widths[features]
    width = int(widths.max(initial=1))
    bits = np.unpackbits(words.view(np.uint8), axis=1, count=width, bitorder="little").view(bool)
    # NumPy finds the bits several times faster in one dimension than in two.
    listed = np.flatnonzero(bits & (np.arange(width, dtype=widths.dtype) < widths[:, None]))
    starts = np.arange(len(features) + 1) * width
    counts = np.diff(np.searchsorted(listed, starts))
    members = categories_in(table, features.repeat(counts), listed - starts[:-1].repeat(counts))
    return tree._replace(pools=table.pools).with_categories(counts, members)
