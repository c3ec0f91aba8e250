"""The groups of features that `oob_importances` permutes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuforest.core.arrays import Features
from gpuforest.fit.parameters.record import is_integer
from gpuforest.tables import Schema, argument_to_host


class Layer(NamedTuple):
    """Groups that share no feature, and so can be permuted in one pass."""

    groups: list[int]
    group_of: Features  # Each feature's position among those, or -1.


def names_and_layers(groups: object, schema: Schema) -> tuple[list[object], list[Layer]]:
    n = schema.n_features
    if groups is None:
        names: list[object] = [*(schema.labels or range(n))]
        return names, [Layer(list(range(n)), np.arange(n, dtype=np.int32))]
    if not (isinstance(groups, Mapping) and groups):
        raise ValueError(
            'groups must be a dict from names to lists of columns, such as {"when": ["day", '
            f'"hour"]}}, or None. Got {groups!r}.'
        )
    places = {label: index for index, label in enumerate(schema.labels or ())}
    layers: list[Layer] = []
    for index, (name, columns) in enumerate(groups.items()):
        if not (features := list(_features(name, argument_to_host(columns), places, n))):
            raise ValueError(f"The group {name!r} has no columns.")
        layer = next((own for own in layers if (own.group_of[features] < 0).all()), None)
        if layer is None:
            layers.append(layer := Layer([], np.full(n, -1, np.int32)))
        layer.group_of[features] = len(layer.groups)
        layer.groups.append(index)
    return list(groups), layers


def _features(name: object, columns: Any, places: Mapping[object, int], n: int) -> Iterator[int]:
    """An integer is a position only if no column has an integer for its label."""
    takes_positions = not any(map(is_integer, places))
    if isinstance(columns, str | bytes) or not isinstance(columns, Iterable):
        columns = [columns]
    for column in columns:
        if takes_positions and is_integer(column) and 0 <= column < n:
            yield int(column)
        elif column.__hash__ and not isinstance(column, bool | np.bool_) and column in places:
            yield places[column]
        else:
            positions = f", or positions from 0 to {n - 1}" * takes_positions
            raise ValueError(
                f"The group {name!r} holds {column!r}, which is no column of X. Give labels of "
                f"its columns{positions}."
            )
