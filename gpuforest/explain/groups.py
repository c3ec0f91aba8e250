"""The groups of features that `oob_importances` permutes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuforest.core.arrays import Features
from gpuforest.fit.parameters.choices import is_integer
from gpuforest.tables import Schema, argument_to_host


class Layer(NamedTuple):
    """Groups that have no feature in common, and so can be scored in one pass over the trees."""

    groups: list[int]  # Their indices among all the groups.
    group_of: Features  # For each feature, the position of its group in `groups`, or -1.


def names_and_layers(groups: object, schema: Schema) -> tuple[list[object], list[Layer]]:
    """Check the user's groups of features, and return their names and the groups sorted into
    layers.

    `groups` is a dict from names to columns, or None for a group of each feature. A layer holds
    groups with no feature in common, which can be scored in one pass over the trees. Each group
    joins the first layer that it fits.
    """
    n = schema.n_features
    if groups is None:
        names: list[object] = [*(schema.labels or range(n))]
        return names, [Layer(list(range(n)), np.arange(n, dtype=np.int32))]
    if not (isinstance(groups, Mapping) and groups):
        raise ValueError(
            'groups must be a dict from names to lists of columns, such as {"when": ["day", '
            f'"hour"]}}, or None. Got {groups!r}.'
        )
    indices = {label: index for index, label in enumerate(schema.labels or ())}
    layers: list[Layer] = []
    for index, (name, columns) in enumerate(groups.items()):
        if not (features := list(_features(name, argument_to_host(columns), indices, n))):
            raise ValueError(f"The group {name!r} has no columns.")
        layer = next((own for own in layers if (own.group_of[features] < 0).all()), None)
        if layer is None:
            layers.append(layer := Layer([], np.full(n, -1, np.int32)))
        layer.group_of[features] = len(layer.groups)
        layer.groups.append(index)
    return list(groups), layers


def _features(name: object, columns: Any, indices: Mapping[object, int], n: int) -> Iterator[int]:
    """Yield the feature of each column in the group `name`, or raise ValueError for an unknown one.

    `indices` maps the labels of the n columns to their features. An integer is taken for a position
    only if no column has an integer for its label.
    """
    takes_positions = not any(map(is_integer, indices))
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        columns = [columns]
    for column in columns:
        if takes_positions and is_integer(column) and 0 <= column < n:
            yield int(column)
        elif column.__hash__ and not isinstance(column, bool | np.bool_) and column in indices:
            yield indices[column]
        else:
            positions = f", or positions from 0 to {n - 1}" * takes_positions
            raise ValueError(
                f"The group {name!r} holds {column!r}, which is no column of X. Give labels of "
                f"its columns{positions}."
            )
