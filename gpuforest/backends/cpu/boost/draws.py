"""Which features a node may search: interaction constraints, and then a random draw of those."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.backends.boosting.plan import BoostingPlan
from gpuforest.backends.sampling.random_choices import feature_positions
from gpuforest.core.intrinsics import Pointer, as_int, at
from gpuforest.core.jit import by_reference, inlined, stage


@by_reference
class FeatureDraws(NamedTuple):
    """The rules on a node's features, and scratch for the leader to apply them."""

    is_active: bool  # False if every node searches every feature.
    n_features: int
    fraction: float
    max_path_features: int
    n_groups: int  # 0 if there are no groups.
    groups: Pointer[int]  # By group and feature.
    n_orders: int
    orders: Pointer[int]  # See `feature_orders`.
    indices: Pointer[int]  # See `feature_positions`.
    path: Pointer[int]  # The distinct features on the path to the node at hand.
    is_allowed: Pointer[int]  # By feature.


def feature_draws(rules: BoostingRules, plan: BoostingPlan, n_features: int) -> FeatureDraws:
    """Return the rules on features for compiled code."""
    groups = np.zeros((0, 0), np.bool_) if rules.interactions is None else rules.interactions
    n_orders, limits_paths = len(plan.orders), rules.max_path_features < n_features
    return FeatureDraws(
        bool(n_orders or len(groups) or limits_paths),
        n_features,
        float(rules.max_features),
        int(rules.max_path_features),
        len(groups),
        np.array(groups, np.uint8, order="C"),
        n_orders,
        plan.orders,
        feature_positions(n_features, n_orders // 2) if n_orders else plan.orders,
        np.empty(n_features, np.int32),
        np.empty(n_features, np.uint8),
    )


@inlined
def add_to_path(draws: FeatureDraws, n_path: int, feature: int) -> int:
    """Add a feature to the n_path in `draws.path` unless it is there, and return their number."""
    for i in range(n_path):
        if draws.path[i] == feature:
            return n_path
    draws.path[n_path] = feature
    return n_path + 1


@inlined
def _allow(draws: FeatureDraws, n_path: int) -> int:
    """Fill in `is_allowed` for a node with a full path or with groups, and return how many are."""
    is_allowed, n_features = draws.is_allowed, draws.n_features
    for feature in range(n_features):
        is_allowed[feature] = 0
    if n_path >= draws.max_path_features:
        for i in range(n_path):
            is_allowed[draws.path[i]] = 1
        return n_path
    for group in range(draws.n_groups):
        members, holds_path = at(draws.groups, group * n_features), True
        for i in range(n_path):
            holds_path &= members[draws.path[i]] != 0
        if holds_path:
            for feature in range(n_features):
                is_allowed[feature] |= members[feature]
    n_allowed = 0
    for feature in range(n_features):
        n_allowed += is_allowed[feature]
    return n_allowed


@stage
def draw(
    draws: FeatureDraws,
    n_path: int,
    key: np.uint64,
    numbers: Pointer[int],
    n: int,
    is_drawn: Pointer[int],
) -> None:
    """Write whether a node searches each of the n features that have these numbers.

    The node has this random key, and the first n_path of `draws.path` on its path. It takes the
    first few allowed features of its own random order, which is made as in a forest.
    """
    n_features = draws.n_features
    allows_all = n_path < draws.max_path_features and draws.n_groups == 0
    n_allowed = n_features if allows_all else _allow(draws, n_path)
    for i in range(n):
        is_drawn[i] = 1 if allows_all else draws.is_allowed[numbers[i]]
    n_drawn = max(1, as_int(np.ceil(draws.fraction * n_allowed)))
    if n_drawn >= n_allowed:
        return
    shuffle = as_int(key) >> 32 & draws.n_orders - 1
    first, n_tried = (as_int(key) & 0xFFFFFFFF) * n_features >> 32, n_drawn
    if not allows_all:
        order, n_tried = at(draws.orders, 2 * n_features * shuffle + first), 0
        while n_drawn:
            n_drawn, n_tried = n_drawn - as_int(draws.is_allowed[order[n_tried]]), n_tried + 1
    indices = at(draws.indices, n_features * shuffle)
    for i in range(n):
        index = indices[numbers[i]] - first
        is_drawn[i] &= as_int((index + n_features if index < 0 else index) < n_tried)
