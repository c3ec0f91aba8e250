"""Whether a model still predicts what it did once its input is rounded to float32."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from gpuforest.core.arrays import Flags, Floats
from gpuforest.core.constants import SMALL_NODE
from gpuforest.fit.fitted import Fitted
from gpuforest.model.nodes import NodeTable
from gpuforest.model.thresholds import survive_float32, widened
from gpuforest.model.tree import Tree
from gpuforest.tables.messages import blame, deliver

# A split has a *float32 collision* if it separates values that float32 makes equal.
_MATERIAL = 0.01  # The fraction of a column's splits that may have collisions.
_UNLIKELY = 0.05  # The significance level of the test that a column exceeds that fraction.
_REMEDY = (
    "to which scikit-learn rounds its input. Use to_onnx(), which is exact, or fit again with "
    "the column converted to float32, less an offset if it is far from zero."
)


def require_float32(fitted: Fitted) -> None:
    """Raise ValueError if scikit-learn's trees, which round X to float32, would not match.

    That is so if the model has categorical splits, or separates a material fraction of values that
    are equal in float32. Plain midpoints as thresholds only draw a warning.
    """
    names, trees = fitted.schema.names, fitted.forest.trees
    if fitted.forest.has_categorical:
        raise ValueError(
            "This model has categorical splits, by categorical_features. Treelite and shap "
            "misread those in scikit-learn's trees, so it is not copied. Use to_onnx()."
        )
    for feature, column in enumerate(fitted.schema.columns):
        if column.float32_merges:
            problem = f"has distinct values that become equal in float32, {_REMEDY}"
            raise blame(names, feature, problem)
    if found := _feature_with_collisions([tree for tree in trees if not tree.has_midpoints]):
        feature, near = found
        problem = f"has distinct values near {near!r} that become equal in float32, {_REMEDY}"
        raise blame(names, feature, problem)
    old = np.concatenate([[], *(t.internal_nodes["threshold"] for t in trees if t.has_midpoints)])
    with np.errstate(over="ignore", under="ignore"):
        are_round = (old.astype(np.float32) == old).all()
    if not are_round:
        message = (
            "This model has trees from a partition or from format 1, with plain midpoints as "
            "thresholds. The copy is exact on float32 input, but a float64 value on a threshold, "
            "such as 0.24 between 0.23 and 0.25, can go the other way. to_onnx() is exact."
        )
        deliver.get()(UserWarning(message))


def _is_large(tree: Tree) -> Flags:
    """Return for each internal node whether it had more than SMALL_NODE distinct rows."""
    nodes = NodeTable(tree.internal_nodes)
    return nodes.add_up(tree.leaves.n_rows)[~nodes.is_leaf] > SMALL_NODE


def _feature_with_collisions(trees: Sequence[Tree]) -> tuple[int, float] | None:
    """Return a feature that needs more than float32, and a threshold that shows it, or None.

    A split collides if it separates values that float32 makes equal. A feature is returned if over
    1% of its splits collide, in all nodes or in the large ones, and that is not by chance.
    """
    thresholds = np.concatenate([[], *(tree.internal_nodes["threshold"] for tree in trees)])
    collides = ~survive_float32(thresholds)
    if not collides.any():
        return None
    features = np.concatenate([tree.features for tree in trees])
    # Large nodes split between values that are neighbours in the whole column. The many small ones
    # seldom do, and would dilute the fraction, so the large ones are also tested alone.
    is_large = np.concatenate([_is_large(tree) for tree in trees])
    for among in (slice(None), is_large):
        own, splits, own_collides = features[among], thresholds[among], collides[among]
        for feature in np.flatnonzero(
            np.bincount(own, own_collides) > _MATERIAL * np.bincount(own)
        ):
            if not _is_chance(splits[own == feature]):
                return int(feature), float(splits[(own == feature) & own_collides][0])
    return None


def _is_chance(thresholds: Floats) -> bool:
    """Return whether the float32 collisions among a column's thresholds may affect hardly any row.

    A threshold collides if it separates values that float32 makes equal. Among many continuous
    values some neighbours always do, and a shallow tree may split there by chance. But beside a
    short number, such as 1700000000.5 or 0.1 + 0.2, whole groups of rows collide.
    """
    distinct = np.unique(thresholds)
    colliding = distinct[~survive_float32(distinct)]
    if bdtrc(len(colliding) - 1, len(distinct), _MATERIAL) < _UNLIKELY:
        return False  # So many are unlikely, even if the fraction _MATERIAL collides.
    if len(np.unique(widened(colliding))) < len(colliding):
        return False  # Several lie within one float32.
    short = np.array([float(f"{value:.12g}") for value in colliding])
    return not (np.abs(short - colliding) <= 2 * np.spacing(np.abs(colliding))).any()
