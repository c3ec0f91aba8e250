"""The parameter `interaction_cst`, which says what features may share a path from the root."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.core.arrays import Flags
from gpuforest.core.constants import MAX_FEATURES
from gpuforest.fit.parameters.choices import is_integer
from gpuforest.tables import Schema

InteractionCst = Sequence[Collection[int | str]] | str | None

_PATH_FEATURES = {"no_interactions": 1, "pairwise": 2}
_MAX_CELLS = 2**28  # Groups times features.


class Interactions(NamedTuple):
    """The limits on the features of one path."""

    groups: Flags | None = None  # By group and feature. A path keeps to one group.
    max_path_features: int = MAX_FEATURES


def interactions_of(given: InteractionCst, schema: Schema) -> Interactions:
    """Return the limits that the parameter sets, or raise a ValueError if it does not suit X.

    The features that are in no listed group form one more.
    """
    if isinstance(given, str):
        return Interactions(max_path_features=_PATH_FEATURES[given])
    if not given:
        return Interactions()
    if (len(given) + 1) * schema.n_features > _MAX_CELLS:
        raise ValueError(
            f"interaction_cst has {len(given):,} groups for {schema.n_features:,} features, and "
            f"their product may be at most {_MAX_CELLS:,}. Use fewer groups, or 'pairwise'."
        )
    index_of = {name: index for index, name in enumerate(schema.names or ())}
    groups = np.zeros((len(given) + 1, schema.n_features), bool)
    for flags, group in zip(groups, given, strict=False):
        if isinstance(group, str) or not isinstance(group, Collection):
            raise ValueError(
                "Interaction constraints must be a sequence of tuples or lists or sets, one for "
                f"each group of features, but interaction_cst holds {group!r}."
            )
        flags[[_feature(item, index_of, schema.n_features) for item in group]] = True
    groups[-1] = ~groups.any(axis=0)
    return Interactions(groups[groups.any(axis=1)])


def _feature(item: int | str, index_of: dict[str, int], n_features: int) -> int:
    """Return the index of the feature that a group lists by index or name, or raise ValueError."""
    if isinstance(item, str) and item in index_of:
        return index_of[item]
    if not (is_integer(item) and 0 <= int(item) < n_features):
        raise ValueError(
            "Interaction constraints must consist of integer indices in [0, n_features - 1] = "
            f"[0, {n_features - 1}], specifying the position of features, or of names of columns "
            f"of X. interaction_cst holds {item!r}."
        )
    return int(item)
