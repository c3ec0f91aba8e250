"""Extremely randomized trees: the two single trees, and their forests."""

from numpy.typing import ArrayLike

from gpuforest.estimators.averaging import Classifier, Regressor
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.forest import BaseForest
from gpuforest.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.parameters.record import ClassWeightParameter, RandomState
from gpuforest.fit.task import ScoreFunction
from gpuforest.tables.monotonic_cst import MonotonicCst


@documented
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A regression tree that tries one random split of each drawn feature, as in scikit-learn.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    $tree_attributes

    Examples
    --------
    >>> from gpuforest import ExtraTreeRegressor
    >>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
    >>> ExtraTreeRegressor(random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    [10.0, 20.0]
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        random_state: RandomState = None,
        min_impurity_decrease: float = 0.0,
        max_leaf_nodes: int | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicCst = None,
        categorical_features: ArrayLike | None = None,
        keep_targets: bool = False,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


@documented
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A classification tree that tries one random split of each drawn feature, as in scikit-learn.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    $class_attributes
    $tree_attributes

    Examples
    --------
    >>> from gpuforest import ExtraTreeClassifier
    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["top"] * 3
    >>> ExtraTreeClassifier(random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    ['low', 'top']
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        random_state: RandomState = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: ClassWeightParameter = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicCst = None,
        categorical_features: ArrayLike | None = None,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


@documented
class ExtraTreesRegressor(Regressor, BaseForest):
    """A forest of `ExtraTreeRegressor` trees, with the interface of scikit-learn's.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    $forest_attributes
    $oob_prediction

    Examples
    --------
    >>> from gpuforest import ExtraTreesRegressor
    >>> X, y = [[0], [1], [2], [7], [8], [9]], [10, 10, 10, 20, 20, 20]
    >>> ExtraTreesRegressor(3, random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    [10.0, 20.0]
    """

    _tree_class, _splitter = ExtraTreeRegressor, "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float | str = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | ScoreFunction = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicCst = None,
        categorical_features: ArrayLike | None = None,
        keep_targets: bool = False,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


@documented
class ExtraTreesClassifier(Classifier, BaseForest):
    """A forest of `ExtraTreeClassifier` trees, with the interface of scikit-learn's.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    $class_attributes
    $forest_attributes
    $oob_decision_function

    Examples
    --------
    >>> from gpuforest import ExtraTreesClassifier
    >>> X, y = [[0], [1], [2], [7], [8], [9]], ["low"] * 3 + ["top"] * 3
    >>> ExtraTreesClassifier(3, random_state=0).fit(X, y).predict([[0], [9]]).tolist()
    ['low', 'top']
    """

    _tree_class, _splitter = ExtraTreeClassifier, "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float | str = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | ScoreFunction = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: ClassWeightParameter = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: MonotonicCst = None,
        categorical_features: ArrayLike | None = None,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())
