"""The split finder: the best threshold of a table's features for a target."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.backends.protocol import SplitQuery
from gpuforest.core.arrays import Array, DeviceArray, plain
from gpuforest.finder import arguments, routing
from gpuforest.finder.arguments import RowArguments
from gpuforest.finder.categories import left_categories
from gpuforest.finder.docstrings import documented
from gpuforest.finder.partition import Partition
from gpuforest.finder.results import Split, ThresholdScores, each_split
from gpuforest.finder.searcher import Quantized, quantized, searcher_for
from gpuforest.finder.split_statistics import FOUND
from gpuforest.tables.monotonic_cst import MonotonicCst

HostOrDeviceVector = ArrayLike | DeviceArray

# How many searches device="auto" expects a SplitFinder to run. It is a guess: a booster makes
# hundreds.
_EXPECTED_SEARCHES = 30


@documented
class SplitFinder:
    """Quantizes a table once, then finds the best splits for any targets and rows.

    Parameters
    ----------
    $X
    $categorical_features
    $max_bins
    $device
    n_jobs : int or None, default=None
        CPU threads, as in the estimators.

    Attributes
    ----------
    device_ : str
        Where the table lies and searches run.
    schema_ : Schema
        The columns' names, and the categories that codes stand for.
    n_rows_, n_features_ : int
        The shape of the table.

    Examples
    --------
    $finder
    >>> finder.best_split(y).threshold
    5.0
    """

    def __init__(
        self,
        X: Any,
        *,
        categorical_features: ArrayLike | str | None = None,
        max_bins: int | None = 255,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        """Encode X and bin it on the chosen back end, once for all later searches."""
        encoded = arguments.as_encoded(X, categorical_features)
        source = quantized(X, encoded, max_bins, device, n_jobs, _EXPECTED_SEARCHES)
        self._source, self.schema_, self.device_ = source, source.schema, source.backend.name
        self.n_rows_, self.n_features_ = source.table.n_rows, source.table.n_features
        self._all = arguments.as_features(None, source.schema)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled finder. One from a GPU opens on the CPU if that GPU cannot be used."""
        vars(self).update(state, _all=plain(state["_all"]), device_=state["_source"].backend.name)

    def best_split(
        self,
        y: Any,
        *,
        rows: HostOrDeviceVector | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        min_weight_leaf: float = 0.0,
        sample_weight: HostOrDeviceVector | None = None,
        l2: float = 0.0,
    ) -> Split | None:
        """Return the split of the chosen rows that has the lowest score.

        Equal scores go to the lowest feature, then the lowest threshold, then missing-right.

        Parameters
        ----------
        $y
        $rows
        $features
        $criterion
        $min_samples_leaf
        $min_weight_leaf
        $sample_weight
        $l2

        Returns
        -------
        Split or None
            None if no split leaves enough on both sides.

        Examples
        --------
        $finder
        >>> finder.best_split(y, rows=[3, 4, 5]).threshold
        8.5
        """
        query = self._query(features, min_samples_leaf, min_weight_leaf)
        return _best(
            self._source, RowArguments(y, sample_weight, rows, None, criterion, l2), query
        )[0]

    def best_splits(
        self,
        y: Any,
        nodes: HostOrDeviceVector,
        *,
        rows: HostOrDeviceVector | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        min_weight_leaf: float = 0.0,
        sample_weight: HostOrDeviceVector | None = None,
        l2: float = 0.0,
    ) -> list[Split | None]:
        """Return the best split of many nodes in one pass. To grow a tree, `partition` is quicker.

        Parameters
        ----------
        $y
        nodes : array-like of shape (n_rows,)
            Each row's node, from 0 to k - 1, or -1 to leave the row out.
        $rows
        $features
        $criterion
        $min_samples_leaf
        $min_weight_leaf
        $sample_weight
        $l2

        Returns
        -------
        list of Split or None
            One for each of the k nodes.

        Examples
        --------
        $finder
        >>> [split.threshold for split in finder.best_splits(y, [0, 0, 0, 1, 1, 1])]
        [1.5, 8.5]
        """
        if nodes is None:
            raise ValueError("nodes is None. Give each row's node, or call best_split.")
        query = self._query(features, min_samples_leaf, min_weight_leaf)
        return _best(
            self._source, RowArguments(y, sample_weight, rows, nodes, criterion, l2), query
        )

    def score_thresholds(
        self,
        y: Any,
        *,
        rows: HostOrDeviceVector | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        min_weight_leaf: float = 0.0,
        sample_weight: HostOrDeviceVector | None = None,
        l2: float = 0.0,
    ) -> ThresholdScores:
        """Return every threshold of every feature, with its prefix sums and its score.

        A categorical feature has no thresholds, so `features` must leave those out.

        Parameters
        ----------
        $y
        $rows
        $features
        $criterion
        $min_samples_leaf
        $min_weight_leaf
        $sample_weight
        $l2

        Returns
        -------
        ThresholdScores
            Arrays of one length.

        Examples
        --------
        $finder
        >>> finder.score_thresholds(y).threshold
        array([1.5, 2.5, 5. , 7.5, 8.5])
        """
        query = self._query(features, min_samples_leaf, min_weight_leaf)
        if known := self._source.categories:
            for feature in arguments.searched_categorical(known, query):
                problem = "is categorical, so it has no thresholds. Leave it out with `features`."
                raise known[feature].error(problem)
        given = RowArguments(y, sample_weight, rows, None, criterion, l2)
        searcher = searcher_for(self._source, given, query)
        (_, node), found, prefixes = searcher.first_nodes(), np.empty(0, FOUND), np.empty((3, 0))
        if len(node) and len(query.features):
            found, prefixes = searcher.every(node, query)
        names = "threshold", "left_max", "right_min", "missing_left", "score"
        columns = {name: found[name].copy() for name in names}
        columns |= {"feature": found["feature"].astype(np.int32), "count": found["n_left"].copy()}
        weight, sums, squares = prefixes
        return ThresholdScores(
            **columns, weight=weight, sum=sums, sum_squares=squares, schema=self.schema_
        )

    def partition(
        self,
        y: Any,
        *,
        rows: HostOrDeviceVector | None = None,
        criterion: str = "squared_error",
        sample_weight: HostOrDeviceVector | None = None,
        l2: float = 0.0,
        monotonic_cst: MonotonicCst = None,
    ) -> Partition:
        """Start a tree: return a partition of the rows into one node, on the finder's device.

        Parameters
        ----------
        $y
        $rows
        $criterion
        $sample_weight
        $l2
        monotonic_cst : array-like of shape (n_features,), dict or None, default=None
            1 where values must not fall as a feature rises, -1 where they must not rise, and 0 for
            no constraint; or those by column name. For two classes, the value is the probability of
            the second.

        Returns
        -------
        Partition
            It has its own copy of y and the weights.

        Examples
        --------
        $finder
        >>> part = finder.partition(y)
        >>> part.split(part.best_splits())
        array([[1, 2]])
        """
        given = RowArguments(y, sample_weight, rows, None, criterion, l2, monotonic_cst)
        return Partition(self._source, given)

    def goes_left(self, split: Split, X: Any) -> Array:
        """Return which rows of a table a split sends left, encoding them as the finder's were.

        Parameters
        ----------
        split : Split
            One of this finder's.
        X : table of shape (n, n_features), or one column
            Any rows with the finder's columns. An unseen category counts as missing.

        Returns
        -------
        array of shape (n,)
            A mask, on the GPU if X is.

        Examples
        --------
        $finder
        >>> finder.goes_left(finder.best_split(y), [[4], [6]])
        array([ True, False])
        """
        return routing.goes_left(self.schema_, self._source.categories, split, X)

    def _query(self, features: ArrayLike | None, min_rows: int, min_weight: float) -> SplitQuery:
        """Check the features and limits of a search, and return them as a query for a back end."""
        listed = self._all if features is None else arguments.as_features(features, self.schema_)
        return arguments.as_query(listed, min_rows, min_weight)


def _best(source: Quantized, given: RowArguments, query: SplitQuery) -> list[Split | None]:
    """Search the binned table `source`, and return the best split of each node, or None for a node
    that has none. `given.nodes` has each row's node; without it, the chosen rows are one node."""
    searcher = searcher_for(source, given, query)
    ids, nodes = searcher.first_nodes()
    splits: list[Split | None] = [None] * len(searcher.backend_rows.sizes)
    if ids and len(query.features):
        found, probabilities = searcher.best(nodes, query)
        on_left = left_categories(source.categories, found, nodes)
        for node, split in zip(
            ids, each_split(found, probabilities, source.schema, on_left), strict=True
        ):
            splits[node] = split
    return splits


@documented
def find_best_split(
    X: Any,
    y: Any,
    *,
    criterion: str = "squared_error",
    min_samples_leaf: int = 1,
    min_weight_leaf: float = 0.0,
    sample_weight: HostOrDeviceVector | None = None,
    l2: float = 0.0,
    categorical_features: ArrayLike | str | None = None,
    max_bins: int | None = 255,
    device: str = "auto",
) -> Split | None:
    """Return the best split of a table for a target. For many searches, see `SplitFinder`.

    Parameters
    ----------
    $X
    $y
    $criterion
    $min_samples_leaf
    $min_weight_leaf
    $sample_weight
    $l2
    $categorical_features
    $max_bins
    $device

    Returns
    -------
    Split or None
        None if no split leaves enough on both sides.

    Examples
    --------
    >>> from gpuforest import find_best_split
    >>> find_best_split([1, 2, 8, 9], ["a", "a", "b", "b"], criterion="gini").value_left
    (1.0, 0.0)
    """
    encoded = arguments.as_encoded(X, categorical_features)
    features = arguments.as_features(None, encoded.schema)
    query = arguments.as_query(features, min_samples_leaf, min_weight_leaf)
    given = RowArguments(y, sample_weight, None, None, criterion, l2)
    arguments.check_on_host(given, encoded.matrix.shape[0])  # Before any work.
    source = quantized(X, encoded, max_bins, device, None, n_searches=1)
    return _best(source, given, query)[0]
