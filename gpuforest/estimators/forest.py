"""What all forests share, and the two random forests."""

from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import Bunch

from gpuforest.backends.estimates import Call
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Array, Integers
from gpuforest.estimators import tree
from gpuforest.estimators.averaging import BaseTrees, Classifier, Regressor
from gpuforest.estimators.base import adopt
from gpuforest.estimators.docstrings import documented
from gpuforest.estimators.tree import BaseDecisionTree
from gpuforest.explain.importances import Caller, bootstrap_of, oob_importances
from gpuforest.explain.query import ExplainedRows
from gpuforest.explain.similar import similar_rows
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.parameters.record import ClassWeightParameter, RandomState
from gpuforest.fit.task import ScoreFunction
from gpuforest.tables.monotonic_cst import MonotonicCst

# The `estimators_` of each model, by the device and threads that they predict with.
_views: WeakKeyDictionary[Fitted, dict[object, tuple[BaseDecisionTree, ...]]] = WeakKeyDictionary()


@documented
class BaseForest(BaseTrees):
    """The base of all forests: their trees as estimators, and the methods that only forests
    have."""

    _tree_class: type[BaseDecisionTree]
    _lists_samples = True  # Whether `dir` names `estimators_samples_`.

    @property
    def estimators_(self) -> tuple[BaseDecisionTree, ...]:
        """Each tree as an estimator that shares the forest's arrays, and pickles without them.

        Returns
        -------
        tuple of trees
            They take the forest's input, and predict its labels. A clone of one grows the same
            tree, if each row weighs its count in `estimators_samples_`.

        Examples
        --------
        $classifier
        >>> model.estimators_[0].predict([[9]]).tolist()
        ['top']
        """
        views, settings = _views.setdefault(self._fitted, {}), (self.device, self.n_jobs)
        if settings not in views:
            views[settings] = tuple(self._make_views(self._fitted))
        return views[settings]

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """The rows that each tree drew. They are drawn again at each use.

        Returns
        -------
        list of ndarray
            Row numbers, with repeats. A fit on a Dask collection does not have this attribute.

        Examples
        --------
        $regressor
        >>> [len(rows) for rows in model.estimators_samples_]
        [6, 6, 6]
        """
        if not self._knows_samples():
            raise AttributeError("estimators_samples_ is not kept by a fit on a Dask collection.")
        return [rows for tree_batch in self._fitted.tree_batches for rows in tree_batch.samples()]

    def _knows_samples(self) -> bool:
        """Return whether each tree's rows can be drawn again: not after a fit on a Dask table."""
        return all(tree_batch.n_rows for tree_batch in self._fitted.tree_batches)

    def __dir__(self) -> list[str]:
        """Return the names of the attributes that can be read now, as scikit-learn does.

        `estimators_samples_` is listed without being read, since that would draw every tree's rows.
        """
        samples = "estimators_samples_"
        names = [name for name in object.__dir__(self) if name != samples and hasattr(self, name)]
        is_listed = self._lists_samples and self.__sklearn_is_fitted__() and self._knows_samples()
        return [*names, samples] if is_listed else names

    def _get_fitted_attr_html(self, *arguments: Any, **named: Any) -> object:
        """Return scikit-learn's notebook table of fitted attributes, less `estimators_samples_`.

        It reads every name in `dir`, and reading that one would draw every tree's rows again.
        """
        shown = object.__new__(type(self))
        shown.__dict__ = vars(self) | {"_lists_samples": False}
        return super(BaseForest, shown)._get_fitted_attr_html(*arguments, **named)

    @property
    def estimator_(self) -> BaseDecisionTree:
        """The template of the forest's trees.

        Returns
        -------
        tree
            Unfitted, with the forest's settings.

        Examples
        --------
        $classifier
        >>> model.estimator_
        DecisionTreeClassifier(max_features='sqrt', random_state=0)
        """
        pattern, settings = self._tree_class(), self._fitted.settled(self._settings()[1])
        shared = (vars(pattern).keys() & settings.keys()) - {"class_weight"}
        return pattern.set_params(**{name: settings[name] for name in shared})

    @property
    def estimator(self) -> BaseDecisionTree:
        """The kind of the forest's trees.

        Returns
        -------
        tree
            Unfitted, with its own default settings.

        Examples
        --------
        $classifier
        >>> model.estimator
        DecisionTreeClassifier()
        """
        return self._tree_class()

    def apply(self, X: Any) -> Integers:
        """Return the leaf in which each row ends, in each tree.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_rows, n_trees)
            Node numbers in each tree's `tree_`.

        Examples
        --------
        $regressor
        >>> model.apply([[9]])
        array([[2, 2, 2]])
        """
        return self._apply(X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix | sparse.csr_array, Integers]:
        """Return the nodes through which each row goes, in all the trees.

        Parameters
        ----------
        $X

        Returns
        -------
        indicator : CSR matrix of shape (n_rows, n_nodes)
            1 at each node on the row's paths.
        n_nodes_ptr : ndarray of shape (n_trees + 1,)
            Tree i has the columns from `n_nodes_ptr[i]` to `n_nodes_ptr[i + 1]`.

        Examples
        --------
        $regressor
        >>> indicator, n_nodes_ptr = model.decision_path([[9]])
        >>> indicator.toarray(), n_nodes_ptr
        (array([[1, 0, 1, 1, 0, 1, 1, 0, 1]]), array([0, 3, 6, 9]))
        """
        return self._decision_path(X)

    def oob_importances(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Mapping[Any, Any] | None = None,
        random_state: RandomState = None,
    ) -> Bunch:
        """Return how much each tree's out-of-bag error grows when a feature is permuted.

        The error is the mean squared error, or for classes the Brier score: the sum over the
        classes of the squared errors of their probabilities. Several outputs give their mean.
        Unlike `feature_importances_`, this gives nothing to a column of noise.

        If the fit's weights put some rows in nearly every tree, side trees are grown with the
        fit's settings and scored instead, which takes about as long as the fit.

        Parameters
        ----------
        X : table of shape (n_rows, n_features)
            The rows of the fit, in their order. Others are refused.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            Their targets.
        $sample_weight
        groups : dict or None, default=None
            Lists of columns by a name of your choice. Each is permuted as one, and only these are
            reported. They may overlap. None is each feature alone.
        random_state : int, RandomState or None, default=None
            Seeds the permutations. None takes a seed from NumPy's global generator.

        Returns
        -------
        Bunch
            `importances` has the loss increase for each of `names` and each tree; it is NaN for a
            tree that drew every row. `importances_mean` and `importances_std` are over the trees.
            Side trees are as many as the forest's, rounded up to a multiple of five.

        Examples
        --------
        >>> from gpuforest import RandomForestRegressor
        >>> X = {"size": [i % 7 for i in range(70)], "shelf": [0] * 70}
        >>> model = RandomForestRegressor(10, random_state=0).fit(X, X["size"])
        >>> found = model.oob_importances(X, X["size"], random_state=0)
        >>> found.names, found.importances_mean > 0
        (['size', 'shelf'], array([ True, False]))
        """
        bootstrap_of(fitted := self._fitted)  # Raises before the table is read.
        query = ExplainedRows(*self._route(X, Call.IMPORTANCES), self.n_jobs)
        caller = Caller(self.device, self._checked_parameters)
        return oob_importances(fitted, query, caller, y, sample_weight, groups, random_state)

    def similar_rows(self, X: Any, reference: Any, k: int = 5) -> tuple[Array, Array]:
        """Return, for each row, the reference rows that share its leaf in most trees.

        The time grows with the pairs that share a leaf, so shallow trees are slow.
        $on_device

        Parameters
        ----------
        $X
        reference : table of shape (n_reference_rows, n_features)
            The rows to choose from, such as those of the fit, in any form that X may have.
        k : int, default=5
            How many to give for each row.

        Returns
        -------
        indices : array of shape (n_rows, k)
            Positions in `reference`, the best first; of equals, the earliest.
        shares : array of shape (n_rows, k)
            The fraction of the trees in which each has the row's leaf. It may be 0.

        Examples
        --------
        $regressor
        >>> model.similar_rows([[9]], [[0], [8], [1]], k=2)
        (array([[1, 0]]), array([[1., 0.]]))
        """
        fitted, owner = self._fitted, type(self).__name__
        matrix, others = (fitted.schema.encode(each, owner=owner) for each in (X, reference))
        return similar_rows(fitted.forest, matrix, others, k, self.device, self.n_jobs)

    def _make_views(self, fitted: Fitted) -> Iterator[BaseDecisionTree]:
        """Yield each tree as a fitted estimator that shares the forest's arrays.

        Its `random_state` is that tree's own seed, so that a clone can grow the same tree.
        """
        parameters = self.estimator_.get_params()
        for alone, seed in zip(fitted.each_tree, fitted.seeds.tolist(), strict=True):
            view = self._tree_class(
                **parameters | {"random_state": random_choices.OWN_SEEDS + seed}
            )
            view.n_jobs = self.n_jobs
            yield adopt(view, alone)

    def __len__(self) -> int:
        return len(self._fitted.forest.trees)

    def __bool__(self) -> bool:
        return True  # Else `if forest` would ask for the length, and fail before a fit.

    def __getitem__(self, index: int | slice) -> Any:  # A tree, or a tuple of them.
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseDecisionTree]:
        return iter(self.estimators_)


@documented
class RandomForestRegressor(Regressor, BaseForest):
    """A random forest that predicts the mean of its trees, with the interface of scikit-learn's.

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
    $regressor
    >>> model.predict([[0], [9]])
    array([10., 20.])
    """

    _tree_class = tree.DecisionTreeRegressor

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
        bootstrap: bool = True,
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
class RandomForestClassifier(Classifier, BaseForest):
    """A random forest that averages its trees' class probabilities, with scikit-learn's interface.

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
    $classifier
    >>> model.predict([[0], [9]]).tolist()
    ['low', 'top']
    """

    _tree_class = tree.DecisionTreeClassifier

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
        bootstrap: bool = True,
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
