"""Growing trees on a back end, and adding the leaf values that it omits: see leaf_values.py."""

from collections.abc import Generator

import numpy as np

from gpuforest.backends.protocol import Backend, Rules, Table, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Floats, Seeds
from gpuforest.core.constants import MAX_MAGNITUDE
from gpuforest.core.summation import pairwise_sum
from gpuforest.fit.leaves.leaf_values import LeafAssignment, with_medians, with_outputs
from gpuforest.fit.parameters.class_weight import class_totals, row_factors
from gpuforest.model.tree import Tree

Trees = Generator[Tree, None, None]


def grow_complete_trees(
    backend: Backend, table: Table, targets: Targets, rules: Rules, seeds: Seeds, keep: bool
) -> Trees:
    """Return a generator of one complete tree for each seed, with arguments as in `Backend.grow`.

    Back ends do not compute medians or the values of several outputs, so the host adds those.
    """
    if targets.has_several_outputs and targets.balance:
        return _grow_balanced(backend, table, targets, rules, seeds)
    if targets.has_several_outputs or rules.criterion.needs_medians:
        return _grow_and_complete(backend, table, targets, rules, seeds)
    return backend.grow(table, targets, rules, seeds, keep)


def _weights_in(targets: Targets, seed: np.uint64) -> Floats:
    """Return each row's weight in the tree with this seed. Under bootstrap, it is a count of
    draws."""
    if targets.bootstrap is None:
        return np.ones(len(targets.y)) if targets.weights is None else targets.weights
    return np.bincount(
        random_choices.draw_rows(targets.bootstrap, seed), minlength=len(targets.y)
    ).astype(np.float64)


def _grow_and_complete(
    backend: Backend, table: Table, targets: Targets, rules: Rules, seeds: Seeds
) -> Trees:
    """Return a generator of one tree for each seed. The back end grows it, and the host then fills
    in its leaf values: the medians, or the values of several outputs."""
    order = (
        None if targets.has_several_outputs else random_choices.row_order(targets, by_target=True)
    )

    def complete(tree: Tree, seed: np.uint64, leaves: np.ndarray) -> Tree:
        """Return the tree with its leaves' medians or outputs, given each row's leaf."""
        reached = LeafAssignment(leaves, _weights_in(targets, seed))
        if order is None:
            return with_outputs(tree, reached, targets, rules.criterion.is_centred)
        return with_medians(tree, reached, targets.y, order)

    return backend.grow_and_finish(table, targets, rules, seeds, complete)


def _grow_balanced(
    backend: Backend, table: Table, targets: Targets, rules: Rules, seeds: Seeds
) -> Trees:
    """Yield one tree for each seed, for several outputs under "balanced_subsample".

    A row's weight then depends on its class in every output, which back ends cannot work out. So
    each tree is grown alone, with its draws and class weights given to it as sample weights.
    """
    strata, ends = targets.y.astype(np.intp), np.cumsum(targets.sizes)
    for index, seed in enumerate(seeds):
        draws = _weights_in(targets, seed)
        totals = np.split(class_totals(strata, draws, ends[-1]), ends[:-1])
        weights = draws * row_factors(
            np.concatenate([*map(random_choices.balancing_weights, totals)]), strata
        )
        if not weights.max() <= MAX_MAGNITUDE:
            raise ValueError("The balancing weights of so many outputs multiply to over 1e100.")
        own = targets._replace(bootstrap=None, balance=False, weights=weights)
        least_weight = rules.min_weight_leaf / pairwise_sum(draws) * pairwise_sum(weights)
        limits = rules._replace(min_weight_leaf=least_weight)
        yield from _grow_and_complete(backend, table, own, limits, seeds[index : index + 1])
