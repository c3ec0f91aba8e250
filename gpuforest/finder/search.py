"""The split finder: the best threshold of a table's features for a numeric target."""

from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.backends import fallback, select
from gpuforest.backends.protocol import Nodes, Rules
from gpuforest.core.arrays import Features, Flags, Floats, Integers, Matrix, Records, Rows
from gpuforest.core.constants import MISSING_WIDE_BIN
from gpuforest.finder import arguments
from gpuforest.finder.midpoints import float_widths, midpoints
from gpuforest.finder.results import Split, ThresholdScores
from gpuforest.finder.scaling import Scaling, fit_scales

MAX_NODES = 2**26


class _Places(NamedTuple):
    """Where cuts lie, as in ThresholdScores."""

    feature: Features
    threshold: Floats
    left_max: Floats
    right_min: Floats
    missing_left: Flags


class _Search(NamedTuple):
    """The nodes of a call that hold rows, ready to be searched."""

    nodes: Nodes
    ids: Integers
    scaling: Scaling
    features: Features
    rules: Rules


def _group_rows(
    n_rows: int, rows: Rows | None, nodes: np.ndarray | None, weights: Floats | None
) -> tuple[Rows | None, Integers]:
    """The rows that have a node and a weight, node by node, and how many each node has."""
    is_used = None if weights is None or weights.all() else weights > 0
    if nodes is not None:
        is_used = nodes >= 0 if is_used is None else is_used & (nodes >= 0)
    if is_used is not None:
        rows = np.flatnonzero(is_used).astype(np.uint32) if rows is None else rows[is_used[rows]]
    if nodes is None or rows is None:
        return rows, np.array([n_rows if rows is None else len(rows)])
    sizes = np.bincount(nodes := nodes[rows])
    return rows[np.argsort(nodes.astype(np.min_scalar_type(len(sizes))), kind="stable")], sizes


class SplitFinder:
    """Quantizes a table once, then finds the best cuts for any targets and rows.

    Parameters
    ----------
    X : array, data frame or one column
    max_bins : int or None, default=255
        A column with at most this many distinct values is searched exactly. None gives every
        distinct value a bin.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
    n_jobs : int or None, default=None
        CPU threads; None uses every core.

    Attributes
    ----------
    device_ : str
        Where the table lies and searches run.
    schema_ : Schema
        The columns' names, and the categories that codes stand for.

    Notes
    -----
    The methods share these arguments. `y` and `sample_weight` have an entry for each row of X,
    and rows of weight zero are dropped. `rows` is a mask or an index array, in which a repeated
    index counts each time. `features` is a mask, indices or column names. `criterion` is
    "squared_error" (the children's sums of squared deviations) or "std" (their sizes times their
    standard deviations). `min_samples_leaf` counts rows.
    """

    def __init__(
        self, X: Any, *, max_bins: int | None = 255, device: str = "auto", n_jobs: int | None = None
    ) -> None:
        schema, matrix = tables.learn(X, one_column_ok=True)
        self._widths = float_widths(X, schema)
        self._quantize(schema, matrix, max_bins, device, n_jobs)

    def _quantize(
        self,
        schema: tables.Schema,
        matrix: Matrix,
        max_bins: int | None,
        device: str,
        n_jobs: int | None,
    ) -> None:
        if max_bins is not None:
            max_bins = arguments.as_integer("max_bins", max_bins, 2, " or None")
        self.n_rows_: int = matrix.shape[0]
        self.n_features_: int = matrix.shape[1]
        self._backend = select.for_fit(
            device,
            arguments.as_n_jobs(n_jobs),
            matrix,
            n_trees=1,
            n_sample_rows=self.n_rows_,
            max_features=self.n_features_,
            max_bins=max_bins,
            is_final=True,
        )
        try:
            table = self._backend.quantize(matrix, max_bins)
        except Exception as error:
            if not fallback.falls_back(device, error):
                raise
            return self._quantize(schema, matrix, max_bins, "cpu", n_jobs)
        # Searches read bins alone, so the caller may change or free X.
        self._table = table._replace(values=None)
        self.schema_, self.device_ = schema, self._backend.name

    def best_split(
        self,
        y: Any,
        *,
        rows: ArrayLike | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: ArrayLike | None = None,
    ) -> Split | None:
        """The cut with the lowest score, or None if none leaves enough rows on both sides.

        Equal scores go to the lowest feature, then the lowest threshold, then missing-right.
        """
        search = self._search(y, None, rows, features, criterion, min_samples_leaf, sample_weight)
        return self._best(search, 1)[0]

    def best_splits(
        self,
        y: Any,
        nodes: ArrayLike,
        *,
        rows: ArrayLike | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: ArrayLike | None = None,
    ) -> list[Split | None]:
        """`best_split` for k nodes in one pass. `nodes` is each row's: 0 to k - 1, or -1."""
        nodes = tables.as_nodes(nodes, self.n_rows_)
        if (n_nodes := int(nodes.max()) + 1) > MAX_NODES:
            raise ValueError(
                f"nodes holds {n_nodes - 1:,}. Number them from 0, under {MAX_NODES:,}."
            )
        search = self._search(y, nodes, rows, features, criterion, min_samples_leaf, sample_weight)
        return self._best(search, n_nodes)

    def score_thresholds(
        self,
        y: Any,
        *,
        rows: ArrayLike | None = None,
        features: ArrayLike | None = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: ArrayLike | None = None,
    ) -> ThresholdScores:
        """Every threshold of every feature, with its prefix sums and its score."""
        search = self._search(y, None, rows, features, criterion, min_samples_leaf, sample_weight)
        if search is None:
            kinds = "i4", "f8", "f8", "f8", "?", "i8", "f8", "f8", "f8", "f8"
            names = (field.name for field in fields(ThresholdScores))
            empty = {name: np.empty(0, kind) for name, kind in zip(names, kinds, strict=False)}
            return ThresholdScores(**empty, schema=self.schema_)
        cuts = search.nodes.all_cuts(search.scaling.scales, search.features, search.rules)
        order = (cuts["position"].astype(np.int64) << 33) + 2 * cuts["bin"].astype(np.int64)
        cuts = cuts[np.argsort(order + (cuts["missing_left"] == 1), kind="stable")]
        return ThresholdScores(
            *self._place(cuts, search.features, search.scaling.totals[:, 0]),
            cuts["count"].copy(),
            *search.scaling.prefixes(cuts),
            search.scaling.scores(cuts, search.rules.criterion),
            self.schema_,
        )

    def _search(
        self,
        y: Any,
        nodes: np.ndarray | None,
        rows: ArrayLike | None,
        features: ArrayLike | None,
        criterion: str,
        min_samples_leaf: int,
        sample_weight: ArrayLike | None,
    ) -> _Search | None:
        listed = arguments.as_features(features, self.schema_)
        rules = arguments.as_rules(criterion, min_samples_leaf, len(listed))
        weights = tables.as_weights(sample_weight, self.n_rows_)
        chosen = None if rows is None else tables.as_rows(rows, self.n_rows_)
        targets = arguments.as_targets(y, self.n_rows_)
        used, sizes = _group_rows(self.n_rows_, chosen, nodes, weights)
        ids = np.flatnonzero(sizes)
        if len(ids) == 0 or len(listed) == 0:
            return None
        offsets = np.append(0, sizes[ids].cumsum())
        held = self._backend.group(self._table, targets, weights, used, offsets)
        lightest = None if weights is None else (weights if used is None else weights[used]).min()
        return _Search(held, ids, fit_scales(held, sizes[ids], lightest), listed, rules)

    def _place(self, cuts: Records, features: Features, sizes: Integers) -> _Places:
        feature = features[cuts["position"]]
        left_max, right_min = np.empty(len(cuts)), np.full(len(cuts), np.nan)
        order = np.argsort(feature, kind="stable")
        used, starts = np.unique(feature[order], return_index=True)
        for index, own in zip(used, np.split(order, starts[1:]), strict=False):
            left_max[own] = self._table.high[index][cuts["bin"][own]]
            own = own[cuts["next_bin"][own] != MISSING_WIDE_BIN]
            right_min[own] = self._table.low[index][cuts["next_bin"][own]]
        threshold = midpoints(left_max, right_min, self._widths[feature])
        side = cuts["missing_left"]
        missing_left = np.where(side < 0, 2 * cuts["count"] > sizes, side == 1)
        return _Places(feature, threshold, left_max, right_min, missing_left)

    def _best(self, search: _Search | None, n_nodes: int) -> list[Split | None]:
        splits: list[Split | None] = [None] * n_nodes
        if search is None:
            return splits
        cuts = search.nodes.best_cuts(search.scaling.scales, search.features, search.rules)
        found, sizes = cuts["gain"] > -np.inf, search.scaling.totals[:, 0]
        scores = search.scaling.scores(cuts, search.rules.criterion)[found]
        cuts, sizes, decode = cuts[found], sizes[found], self.schema_.decode
        columns = search.ids[found], *self._place(cuts, search.features, sizes), scores
        for node, feature, *values, missing_left, score, n_left, n in zip(
            *(column.tolist() for column in (*columns, cuts["count"], sizes)), strict=True
        ):
            cut, low, high = (decode(feature, value) for value in values)
            splits[node] = Split(feature, cut, low, high, score, n_left, n - n_left, missing_left)
        return splits


def find_best_split(
    X: Any,
    y: Any,
    *,
    criterion: str = "squared_error",
    min_samples_leaf: int = 1,
    sample_weight: ArrayLike | None = None,
    max_bins: int | None = 255,
    device: str = "auto",
) -> Split | None:
    """The best cut of X, a table or one column, for the target y. See `SplitFinder`."""
    arguments.as_rules(criterion, min_samples_leaf, 1)
    schema, matrix = tables.learn(X, one_column_ok=True)
    weights = tables.as_weights(sample_weight, matrix.shape[0])
    y = arguments.as_targets(y, matrix.shape[0])
    finder = SplitFinder.__new__(SplitFinder)  # In two steps, to check y before any work.
    finder._widths = float_widths(X, schema)
    finder._quantize(schema, matrix, max_bins, device, None)
    return finder.best_split(
        y, criterion=criterion, min_samples_leaf=min_samples_leaf, sample_weight=weights
    )
