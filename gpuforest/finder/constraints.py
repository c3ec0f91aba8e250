"""Keeping a partition's values monotonic in its constrained features.

When a node is split on such a feature, the value halfway between its sides becomes an upper bound
under one child, and a lower bound under the other. Every value is clipped to its leaf's bounds. So
each leaf on one side is at most each leaf on the other, whatever the rounding, and a leaf's value
does not change when others are split. With x rising and z free:

    node   split     sides' values   bounds under it
    0      x <= 3    2 and 8         none
    1      z <= 0    1 and 6         at most 5, so its children predict 1 and 5
    2                                at least 5

A missing value is neither above nor below present ones. So a split that has only missing values on
its right sets no bound, and frees that side from the bounds that its feature has set before. For
two classes, the value is the probability of the second.
"""

import math
from typing import Self

import numpy as np

from gpuforest.core.arrays import Floats, Records, Signs
from gpuforest.core.jit import allocating
from gpuforest.finder.growth import NO_CHILD
from gpuforest.finder.results import SplitRecords

Interval = tuple[float, float]  # A lower and an upper bound.
# The bounds that the splits above a node have set, by their feature. A dict is never changed.
ByFeature = dict[int, Interval]
_UNBOUNDED = -math.inf, math.inf
_BOUNDS = np.dtype([("lower", "f8"), ("upper", "f8")])


def _tightest(by_feature: ByFeature) -> Interval:
    """Return the bounds on a node's value: the tightest that any feature has set."""
    lowers, uppers = zip(_UNBOUNDED, *by_feature.values(), strict=True)
    return max(lowers), min(uppers)


def _clip(value: float, bounds: Interval) -> float:
    return min(max(value, bounds[0]), bounds[1])


def _with_second_class(second: Floats) -> Floats:
    """Return both classes' probabilities, along a new last axis, from those of the second."""
    return np.stack([1 - second, second], axis=-1)


def _constrained(values: Floats) -> Floats:
    """Return the number that constraints apply to in each of some nodes' values: the value itself,
    or of a row of probabilities, the second."""
    return values[:, 1] if values.ndim > 1 else values


def within_bounds(values: Floats, nodes: Records) -> Floats:
    """Return the nodes' values, or rows of probabilities, clipped to their records' bounds."""
    clipped = np.minimum(np.maximum(_constrained(values), nodes["lower"]), nodes["upper"]) + 0.0
    return _with_second_class(clipped) if values.ndim > 1 else clipped


def sides_of(records: SplitRecords) -> Floats:
    """Return the values, or rows of probabilities, of each split's left and then its right side."""
    if n_classes := records.probabilities.shape[2]:
        return records.probabilities.reshape(-1, n_classes)
    return np.column_stack([records.found["value_left"], records.found["value_right"]]).ravel()


class LeafBounds:
    """The bounds on the values of a partition's leaves, under the constraints `signs`."""

    def __init__(self, signs: Signs) -> None:
        self.signs = signs
        self._of_leaves: dict[int, ByFeature] = {0: {}}

    def copy(self) -> Self:
        """Return the same bounds, for a partition that goes on by itself."""
        other = type(self)(self.signs)
        other._of_leaves = dict(self._of_leaves)
        return other

    def clip_splits(self, records: SplitRecords) -> None:
        """Replace the values of each split's sides by what its children would predict."""
        sides = sides_of(records)
        bounds = [_tightest(child) for child in self._under(records, sides)]
        clipped = within_bounds(sides, np.array(bounds, _BOUNDS))
        if clipped.ndim > 1:
            records.probabilities[:] = clipped.reshape(records.probabilities.shape)
        else:
            records.found["value_left"], records.found["value_right"] = clipped[::2], clipped[1::2]

    def divide(self, records: SplitRecords, sides: Floats, first: int, nodes: Records) -> None:
        """Replace some leaves by their children, which are numbered from `first`, and write the
        children's bounds to their records in `nodes`.

        `records` has the splits, and `sides` their values as `sides_of` gives them, clipped or not.
        """
        children = self._under(records, sides)
        nodes[first : first + len(children)][["lower", "upper"]] = list(map(_tightest, children))
        self._of_leaves.update(enumerate(children, first))
        for node in records.node.tolist():
            del self._of_leaves[node]

    def _under(self, records: SplitRecords, sides: Floats) -> list[ByFeature]:
        """Return the bounds under the left and then the right child of each split."""
        found, pairs = records.found, _constrained(sides).reshape(-1, 2)
        columns = (
            each.tolist() for each in (records.node, found["feature"], found["threshold"], pairs)
        )
        return [child for pair in map(self._under_split, *columns) for child in pair]

    def _under_split(
        self, node: int, feature: int, threshold: float, sides: list[float]
    ) -> list[ByFeature]:
        """Return the bounds under the left and the right child of one leaf, whose split has sides
        with these values."""
        above, sign = self._of_leaves[node], int(self.signs[feature])
        if not sign:
            return [above, above]
        if threshold == math.inf:
            return [above, {other: own for other, own in above.items() if other != feature}]
        bounds, (lower, upper) = _tightest(above), above.get(feature, _UNBOUNDED)
        left, right = (_clip(value, bounds) for value in sides)
        middle = left * 0.5 + right * 0.5  # Newton steps may be infinite both ways.
        middle = _clip(0.0 if math.isnan(middle) else middle, bounds)
        return [above | {feature: (lower, middle)}, above | {feature: (middle, upper)}][::sign]


def obeys(grown: Records, values: Floats, signs: Signs) -> bool:
    """Return whether a tree with these `values` of its leaves is monotonic split by split: each
    leaf on one side of a constrained split is at most each leaf on the other.

    `grown` and `values` are indexed by the partition's node numbers.
    """
    tested = np.unique(grown["test"][grown["left"] != NO_CHILD] // 2)
    features = tested[tested < len(signs)].tolist()  # The others are of categorical splits.
    values = np.ascontiguousarray(_constrained(values))
    return all(_is_ordered(grown, values, j, int(signs[j])) for j in features if signs[j])


@allocating
def _is_ordered(grown: Records, values: Floats, feature: int, sign: int) -> bool:
    """Return whether the leaves' values are in the order `sign` at each split on one feature.

    Children come after their parent, so one pass backwards finds the min and max under each node.
    Those leave out the leaves that only rows without a value of the feature reach.
    """
    least, most = values.copy(), values.copy()
    for node in range(len(grown) - 1, -1, -1):
        left, right = grown[node].left, grown[node].left + 1
        if left == NO_CHILD:
            continue
        if grown[node].test // 2 == feature:
            if grown[node].threshold == np.inf:
                right = left
            elif most[left] > least[right] if sign > 0 else most[right] > least[left]:
                return False
        least[node], most[node] = min(least[left], least[right]), max(most[left], most[right])
    return True
