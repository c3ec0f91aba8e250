"""The two decision tree estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuforest.estimators.base import BaseTrees, Classifier, Regressor
from gpuforest.model.nodes import layout_of
from gpuforest.model.prune import pruning_path
from gpuforest.model.structure import TreeStructure


class BaseDecisionTree(BaseTrees):
    @property
    def tree_(self) -> TreeStructure:
        """The nodes as read-only arrays under scikit-learn's names, made on first use."""
        return self._fitted.structure

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return int(layout_of(self._fitted.forest.trees[0]).depth.max())

    def get_n_leaves(self) -> int:
        return self._fitted.forest.trees[0].n_leaves

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The node of `tree_` in which each row ends: (n_rows,)."""
        return self._apply(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A CSR matrix (n_rows, n_nodes) that marks the nodes through which each row goes."""
        return self._decision_path(X)[0]

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Fit a copy, and give the `ccp_alphas` at which it shrinks and its `impurities` there."""
        fitted = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._fitted
        alphas, impurities = pruning_path(fitted.forest.trees[0], fitted.criterion)
        return Bunch(ccp_alphas=alphas, impurities=impurities)


class DecisionTreeRegressor(Regressor, BaseDecisionTree):
    """A regression tree.

    Parameters have scikit-learn's names, defaults and meanings; docs/estimators.md lists them.
    These are new or differ:

    criterion : "squared_error" or "std"
        "std" minimizes the sum of each side's weight times its standard deviation.
    keep_targets : bool
        Keep the training targets in the leaves, which `predict_quantiles` needs.
    max_bins : int, 2 to 255
        The most histogram bins of a feature. Nodes of up to 255 rows are searched exactly.
    device : "auto", "cpu", "cuda" or "cuda:N"
        Where to fit and predict. The result is the same on each; `device_` says what ran.
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: None = None,
        keep_targets: bool = False,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


class DecisionTreeClassifier(Classifier, BaseDecisionTree):
    """A classification tree.

    Parameters have scikit-learn's names, defaults and meanings; docs/estimators.md lists them.
    These are new or differ:

    criterion : "gini", "entropy" or "log_loss"
    max_bins : int, 2 to 255
        The most histogram bins of a feature. Nodes of up to 255 rows are searched exactly.
    device : "auto", "cpu", "cuda" or "cuda:N"
        Where to fit and predict. The result is the same on each; `device_` says what ran.
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: None = None,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())
