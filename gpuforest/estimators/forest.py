"""The two random forest estimators."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends import sampling
from gpuforest.estimators.base import BaseTrees, Classifier, Regressor
from gpuforest.estimators.tree import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from gpuforest.fit.fitted import Fitted
from gpuforest.model.kept_targets import KeptTargets
from gpuforest.model.tree import Forest


class BaseForest(BaseTrees):
    _tree_class: type[BaseDecisionTree]

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """Each tree as an estimator that shares the forest's arrays, and pickles without them."""
        fitted, settings = self._fitted, (self.device, self.n_jobs)
        if settings not in fitted.views:
            fitted.views[settings] = tuple(self._make_views(fitted))
        return fitted.views[settings]

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """The rows that each tree drew, with repeats. They are drawn again at each use."""
        if not all(batch.n_rows for batch in self._fitted.batches):
            raise AttributeError("estimators_samples_ is not kept by a fit on a Dask collection.")
        return [
            np.asarray(sampling.draw_rows(bootstrap, seed), np.int32)
            if bootstrap
            else np.arange(n_rows, dtype=np.int32)
            for seeds, n_rows, bootstrap, _ in self._fitted.batches
            for seed in seeds
        ]

    @property
    def estimator_(self) -> BaseDecisionTree:
        """An unfitted tree with the forest's settings."""
        self._fitted  # noqa: B018 - raises before a fit.
        tree = self._tree_class()
        shared = (tree.get_params().keys() & self.get_params().keys()) - {"class_weight"}
        return tree.set_params(**{name: getattr(self, name) for name in shared})

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The node in which each row ends, in each tree: (n_rows, n_trees)."""
        return self._apply(X)

    def decision_path(self, X: Any) -> tuple[Any, NDArray[np.intp]]:
        """A CSR matrix that marks the nodes through which each row goes, and `n_nodes_ptr`.

        Tree i has columns n_nodes_ptr[i] to n_nodes_ptr[i + 1].
        """
        return self._decision_path(X)

    def _make_views(self, fitted: Fitted) -> Iterator[BaseDecisionTree]:
        parameters, forest = self.estimator_.get_params(), fitted.forest
        for i, (tree, seed) in enumerate(zip(forest.trees, fitted.seeds.tolist(), strict=True)):
            view = self._tree_class(**parameters | {"random_state": seed % 2**31})
            view.n_jobs = self.n_jobs
            alone = Forest([tree], forest.n_features, forest.n_classes)
            kept = fitted.targets and KeptTargets(fitted.targets.values, [fitted.targets.trees[i]])
            yield view._adopt(
                replace(fitted, forest=alone, batches=(), out_of_bag=None, targets=kept)
            )

    def __len__(self) -> int:
        return len(self._fitted.forest.trees)

    def __bool__(self) -> bool:
        return True  # Else `if forest` would ask for the length, and fail before a fit.

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)


class RandomForestRegressor(Regressor, BaseForest):
    """A random forest that predicts the mean of its regression trees.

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
    n_jobs : int or None
        CPU threads. None uses every core.
    max_samples : int, float or None
        Bootstrap draws of each tree. A float is a fraction of the rows, whatever their weights.
    """

    _tree_class = DecisionTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: None = None,
        keep_targets: bool = False,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


class RandomForestClassifier(Classifier, BaseForest):
    """A random forest that predicts the mean class shares of its trees.

    Parameters have scikit-learn's names, defaults and meanings; docs/estimators.md lists them.
    These are new or differ:

    criterion : "gini", "entropy" or "log_loss"
    max_bins : int, 2 to 255
        The most histogram bins of a feature. Nodes of up to 255 rows are searched exactly.
    device : "auto", "cpu", "cuda" or "cuda:N"
        Where to fit and predict. The result is the same on each; `device_` says what ran.
    n_jobs : int or None
        CPU threads. None uses every core.
    max_samples : int, float or None
        Bootstrap draws of each tree. A float is a fraction of the rows, whatever their weights.
    """

    _tree_class = DecisionTreeClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Mapping[Any, float] | str | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: None = None,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())
