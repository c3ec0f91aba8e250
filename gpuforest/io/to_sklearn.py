"""Copy a fitted estimator into scikit-learn's own classes, for tools that accept only those."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import BaseEstimator
from sklearn.tree import _tree

from gpuforest.backends.sampling.random_choices import OWN_SEEDS
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.task import Labels, of_one_type
from gpuforest.io.float32 import require_float32
from gpuforest.model.structure import TreeStructure

# scikit-learn 1.10 added categorical splits. These mark a model that has none.
_HAS_CATEGORIES = "split_kind" in _tree.NODE_DTYPE.names
_SPLIT_LEAF, _SPLIT_NUMERIC, _NOT_CATEGORICAL = -1, 0, -1
_NO_CATEGORIES = ("is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts")


def to_sklearn(name: str, parameters: Mapping[str, object], fitted: Fitted) -> BaseEstimator:
    """Return a fitted scikit-learn estimator of the class `name`, sharing nothing with `fitted`.

    The copy takes the encoded matrix, and so has no feature names. It rounds that to float32, so a
    model that needs finer values is refused.
    """
    require_float32(fitted)
    # scikit-learn's tools print impurities under the name of its own criterion.
    fitted = replace(fitted, criterion=fitted.criterion.in_sklearn or fitted.criterion)
    is_forest, classes = "n_estimators" in parameters, fitted.task.labels
    if isinstance(classes, list):  # scikit-learn casts every output to the type of the first.
        classes = of_one_type(classes)
    result = getattr(ensemble if is_forest else tree, name)()
    names = result.get_params(deep=False).keys() & parameters.keys()
    result.set_params(**{key: copy.deepcopy(parameters[key]) for key in names})
    signs = fitted.forest.signs  # By position, since the copy has no names.
    result.monotonic_cst = None if signs is None else signs.tolist()
    if result.criterion not in fitted.criterion.synonyms:
        result.criterion = fitted.criterion.name
    if isinstance(result.random_state, int) and result.random_state >= OWN_SEEDS:
        result.random_state %= 2**31
    if not is_forest:
        return _fill_tree(result, fitted, 0, classes)

    seeds, bare = fitted.seeds.tolist(), replace(fitted, out_of_bag=None)
    # With threads, scikit-learn adds trees in no fixed order, and the last bits vary.
    result.set_params(n_estimators=len(seeds), n_jobs=None, oob_score=bool(result.oob_score))
    shared = {key: getattr(result, key) for key in result.estimator_params}
    each = [np.arange(size, dtype=np.float64) for size in fitted.task.sizes]
    result.estimator_, codes = result.estimator, each if len(each) > 1 else each[0]
    trees = [type(result.estimator)(**shared | {"random_state": seed % 2**31}) for seed in seeds]
    result.estimators_ = [_fill_tree(each, bare, i, codes) for i, each in enumerate(trees)]
    return _mark_fitted(result, fitted, classes)


def _mark_fitted(result: BaseEstimator, fitted: Fitted, classes: Labels) -> BaseEstimator:
    """Give a scikit-learn estimator copies of the model's fitted attributes, and return it."""
    attributes = fitted.attributes() | ({"classes_": classes} if fitted.task.is_for_classes else {})
    vars(result).update({name: copy.deepcopy(value) for name, value in attributes.items()})
    vars(result).update(dict.fromkeys(_NO_CATEGORIES if _HAS_CATEGORIES else ()))
    return result


def _fill_tree(result: BaseEstimator, fitted: Fitted, i: int, classes: Labels) -> BaseEstimator:
    """Make the scikit-learn tree estimator `result` a copy of the model's tree i, and return it.

    scikit-learn's private `Tree` is built as unpickling builds it.
    """
    structure = TreeStructure(fitted.forest, i, fitted.criterion)
    nodes = np.zeros(structure.node_count, _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = structure.children_left, structure.children_right
    for name in "feature", "threshold", "impurity", "n_node_samples", "weighted_n_node_samples":
        nodes[name] = getattr(structure, name)
    nodes["missing_go_to_left"] = structure.missing_go_to_left
    arguments = [structure.n_features, structure.n_classes.copy(), structure.n_outputs]
    if _HAS_CATEGORIES:
        nodes["split_kind"] = np.where(structure.feature < 0, _SPLIT_LEAF, _SPLIT_NUMERIC)
        arguments.append(np.full(structure.n_features, _NOT_CATEGORICAL, np.intp))
    result.tree_, result.max_features_ = _tree.Tree(*arguments), fitted.max_features
    state = {"max_depth": structure.max_depth, "node_count": structure.node_count, "nodes": nodes}
    result.tree_.__setstate__(state | {"values": np.ascontiguousarray(structure.value)})
    return _mark_fitted(result, fitted, classes)
