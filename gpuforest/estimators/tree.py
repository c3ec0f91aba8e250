"""The two decision tree estimators."""

from typing import Any

from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuforest.core.arrays import Integers
from gpuforest.estimators.averaging import BaseTrees, Classifier, Regressor
from gpuforest.estimators.docstrings import documented
from gpuforest.fit.parameters.record import ClassWeightParameter, RandomState
from gpuforest.fit.structure import RoutingStructure
from gpuforest.model.nodes import NodeTable
from gpuforest.model.prune import pruning_path
from gpuforest.tables.monotonic_cst import MonotonicCst


@documented
class BaseDecisionTree(BaseTrees):
    """The base of single trees: `tree_`, and the methods that only a single tree has."""

    @property
    def tree_(self) -> RoutingStructure:
        """The nodes, as read-only arrays under scikit-learn's names, made on first use.

        Returns
        -------
        TreeStructure
            `help(model.tree_)` lists the arrays, and the methods that take encoded rows.

        Examples
        --------
        $tree
        >>> model.tree_.n_node_samples
        array([6, 3, 3])
        """
        return self._fitted.structure

    def get_depth(self) -> int:
        """Return the depth of the tree.

        Returns
        -------
        int
            The most splits between the root and a leaf.

        Examples
        --------
        $tree
        >>> model.get_depth()
        1
        """
        return int(NodeTable(self._fitted.forest.trees[0].internal_nodes).depth.max())

    def get_n_leaves(self) -> int:
        """Return the number of leaves.

        Returns
        -------
        int
            One more than the number of splits.

        Examples
        --------
        $tree
        >>> model.get_n_leaves()
        2
        """
        return self._fitted.forest.trees[0].n_leaves

    def apply(self, X: Any) -> Integers:
        """Return the leaf in which each row ends.

        Parameters
        ----------
        $X

        Returns
        -------
        ndarray of shape (n_rows,)
            Node numbers in `tree_`.

        Examples
        --------
        $tree
        >>> model.apply([[0], [9]])
        array([1, 2])
        """
        return self._apply(X)[:, 0]

    def decision_path(self, X: Any) -> sparse.csr_matrix | sparse.csr_array:
        """Return the nodes through which each row goes.

        Parameters
        ----------
        $X

        Returns
        -------
        CSR matrix of shape (n_rows, n_nodes)
            1 at each node of `tree_` on the row's path.

        Examples
        --------
        $tree
        >>> model.decision_path([[9]]).toarray()
        array([[1, 0, 1]])
        """
        return self._decision_path(X)[0]

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Fit an unpruned copy, and find each `ccp_alpha` at which it would shrink.

        Parameters
        ----------
        $training_X
        $y
        $sample_weight

        Returns
        -------
        Bunch
            `ccp_alphas`, ascending from 0, and `impurities`: that of the leaves from each on.

        Examples
        --------
        $tree
        >>> model.cost_complexity_pruning_path(X, y).ccp_alphas
        array([ 0., 25.])
        """
        fitted = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._fitted
        alphas, impurities = pruning_path(fitted.forest.trees[0], fitted.criterion)
        return Bunch(ccp_alphas=alphas, impurities=impurities)


@documented
class DecisionTreeRegressor(Regressor, BaseDecisionTree):
    """A regression tree, with the interface of scikit-learn's.

    Parameters
    ----------
    $parameters

    Attributes
    ----------
    $attributes
    $tree_attributes

    Examples
    --------
    $tree
    >>> model.predict([[3], [6]])
    array([10., 20.])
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
        random_state: RandomState = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicCst = None,
        categorical_features: ArrayLike | None = None,
        keep_targets: bool = False,
        max_bins: int = 255,
        device: str = "auto",
    ) -> None:
        self._keep_parameters(locals())


@documented
class DecisionTreeClassifier(Classifier, BaseDecisionTree):
    """A classification tree, with the interface of scikit-learn's.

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
    >>> from gpuforest import DecisionTreeClassifier
    >>> X = {"sky": ["clear", "grey", "grey", None], "wind": [2, 3, 9, 8]}
    >>> model = DecisionTreeClassifier().fit(X, ["walk", "walk", "stay", "stay"])
    >>> model.predict({"sky": ["grey"], "wind": [1]}).tolist()
    ['walk']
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
