"""Copy a fitted estimator into scikit-learn's own classes, for tools that accept only those."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn import tree as sklearn_tree
from sklearn.tree import _tree

from gpuforest.fit.fitted import Fitted
from gpuforest.io.float32 import require_float32
from gpuforest.model.structure import TreeStructure
from gpuforest.model.tree import Tree

# scikit-learn 1.10 added splits on sets of categories. These mark a model that has none.
_HAS_CATEGORIES = "split_kind" in _tree.NODE_DTYPE.names
_SPLIT_LEAF, _SPLIT_NUMERIC, _NOT_CATEGORICAL = -1, 0, -1
_NO_CATEGORIES = dict.fromkeys(
    ("is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts")
    if _HAS_CATEGORIES
    else ()
)

_OUT_OF_BAG = ("oob_score_", "oob_prediction_", "oob_decision_function_")


def to_sklearn(estimator: Any) -> Any:
    """The fitted scikit-learn estimator of the same name, sharing nothing with `estimator`.

    It takes the matrix that `estimator.encode` gives, and so has no feature names. It rounds that
    to float32, so a model that needs finer values is refused.
    """
    fitted: Fitted = estimator._fitted
    require_float32(fitted)
    trees = fitted.forest.trees
    classes = None if fitted.classes is None else np.asarray(estimator.classes_)
    task = "Regressor" if classes is None else "Classifier"
    tree_class = getattr(sklearn_tree, f"DecisionTree{task}")
    if "n_estimators" not in estimator.get_params(deep=False):
        return _fill_tree(_unfitted(tree_class, estimator), trees[0], fitted, classes)

    forest = _unfitted(getattr(ensemble, f"RandomForest{task}"), estimator)
    # With threads, scikit-learn adds trees in no fixed order, and the last bits vary.
    forest.set_params(n_estimators=len(trees), n_jobs=None, oob_score=bool(forest.oob_score))
    shared = {name: getattr(forest, name) for name in forest.estimator_params}
    codes = None if classes is None else np.arange(len(classes), dtype=np.float64)
    forest.estimator_ = forest.estimator
    forest.estimators_ = [
        _fill_tree(tree_class(**shared | {"random_state": seed % 2**31}), tree, fitted, codes)
        for tree, seed in zip(trees, fitted.seeds.tolist(), strict=True)
    ]
    for name in vars(estimator).keys() & _OUT_OF_BAG:
        setattr(forest, name, copy.copy(getattr(estimator, name)))
    return _mark_fitted(forest, fitted, classes)


def _unfitted(cls: type, estimator: Any) -> Any:
    """An instance of scikit-learn's `cls`, with those of the estimator's settings that it has."""
    result, settings = cls(), estimator.get_params(deep=False)
    names = (result.get_params(deep=False).keys() & settings.keys()) - {"criterion"}
    result.set_params(**{name: copy.deepcopy(settings[name]) for name in names})
    criterion = estimator._fitted.criterion.in_sklearn or estimator._fitted.criterion
    is_synonym = settings["criterion"] in criterion.synonyms
    result.criterion = settings["criterion"] if is_synonym else criterion.name
    return result


def _mark_fitted(result: Any, fitted: Fitted, classes: NDArray[Any] | None) -> Any:
    vars(result).update(_NO_CATEGORIES, n_features_in_=fitted.forest.n_features, n_outputs_=1)
    if classes is not None:
        result.classes_, result.n_classes_ = classes.copy(), len(classes)
    return result


def _fill_tree(result: Any, tree: Tree, fitted: Fitted, classes: NDArray[Any] | None) -> Any:
    # scikit-learn's tools print impurities under the name of its own criterion.
    criterion = fitted.criterion.in_sklearn or fitted.criterion
    structure = TreeStructure(tree, criterion, fitted.forest.n_features, fitted.forest.n_classes)
    result.tree_, result.max_features_ = _native_tree(structure), fitted.max_features
    return _mark_fitted(result, fitted, classes)


def _native_tree(structure: TreeStructure) -> Any:
    """scikit-learn's private `Tree`, built as unpickling builds it."""
    nodes = np.zeros(structure.node_count, _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = structure.children_left, structure.children_right
    for name in "feature", "threshold", "impurity", "n_node_samples", "weighted_n_node_samples":
        nodes[name] = getattr(structure, name)
    nodes["missing_go_to_left"] = structure.missing_go_to_left
    arguments = [structure.n_features, structure.n_classes.copy(), structure.n_outputs]
    if _HAS_CATEGORIES:
        nodes["split_kind"] = np.where(structure.feature < 0, _SPLIT_LEAF, _SPLIT_NUMERIC)
        arguments.append(np.full(structure.n_features, _NOT_CATEGORICAL, np.intp))
    native = _tree.Tree(*arguments)
    native.__setstate__(
        {
            "max_depth": structure.max_depth,
            "node_count": structure.node_count,
            "nodes": nodes,
            "values": np.ascontiguousarray(structure.value),
        }
    )
    return native
