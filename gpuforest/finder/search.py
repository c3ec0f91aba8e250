"""The split finder: the best threshold of a table's features for a numeric target."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest import tables
from gpuforest.backends import fallback, select
from gpuforest.backends.cuda import driver
from gpuforest.backends.protocol import Nodes, Rules
from gpuforest.core.constants import MAX_MAGNITUDE, MAX_ROWS, MISSING_WIDE_BIN
from gpuforest.core.criteria import CRITERIA
from gpuforest.finder.midpoints import float_widths, midpoints
from gpuforest.finder.results import Split, ThresholdScores
from gpuforest.finder.scaling import Scaling, fit_frames
from gpuforest.tables.native import is_a

MAX_NODES = 2**26


def _check_integer(name: str, value: Any, least: int, or_else: str = "") -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}{or_else}, not {value!r}.")
    return min(int(value), MAX_ROWS)


def _rules(criterion: Any, min_samples_leaf: Any, n_features: int) -> Rules:
    known = [name for name, each in CRITERIA.items() if each.children_error]
    if criterion not in known:
        choices = " or ".join(f'"{name}"' for name in known)
        raise ValueError(f"criterion must be {choices}, not {criterion!r}.")
    least = _check_integer("min_samples_leaf", min_samples_leaf, 1)
    return Rules(CRITERIA[criterion], n_features, 1, 2, least, 0.0)


def _targets(y: Any, n_rows: int) -> Any:
    """A sound, contiguous device vector stays where it is. All else is checked on the host."""
    if not is_a(y, "cudf", "Series") and driver.is_device_array(y):  # A Series may have nulls.
        y = driver.as_device_array(y)
        if y.shape == (n_rows,) and y.dtype.kind in "biuf" and y.strides == (y.dtype.itemsize,):
            y = driver.astype(y, np.float64)
            if all(abs(end) <= MAX_MAGNITUDE for end in driver.extremes(y)):
                return y
    return tables.as_targets(y, n_rows)


class _Search(NamedTuple):
    """The nodes of a call that hold rows, ready to be searched."""

    nodes: Nodes
    ids: NDArray[np.int64]
    scaling: Scaling
    features: NDArray[np.int32]
    rules: Rules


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
        self, schema: tables.Schema, matrix: Any, max_bins: Any, device: str, n_jobs: Any
    ) -> None:
        if max_bins is not None:
            max_bins = _check_integer("max_bins", max_bins, 2, " or None")
        if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
        n_rows, n_features = self.n_rows_, self.n_features_ = matrix.shape
        self._backend = select.for_fit(
            device,
            None if n_jobs is None else int(n_jobs),
            matrix,
            n_trees=1,
            n_sample_rows=n_rows,
            max_features=n_features,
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
        rows: Any = None,
        features: Any = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: Any = None,
    ) -> Split | None:
        """The cut with the lowest score, or None if none leaves enough rows on both sides.

        Equal scores go to the lowest feature, then the lowest threshold, then missing-right.
        """
        search = self._search(y, None, rows, features, criterion, min_samples_leaf, sample_weight)
        return self._best(search, 1)[0]

    def best_splits(
        self,
        y: Any,
        nodes: Any,
        *,
        rows: Any = None,
        features: Any = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: Any = None,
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
        rows: Any = None,
        features: Any = None,
        criterion: str = "squared_error",
        min_samples_leaf: int = 1,
        sample_weight: Any = None,
    ) -> ThresholdScores:
        """Every threshold of every feature, with its prefix sums and its score."""
        search = self._search(y, None, rows, features, criterion, min_samples_leaf, sample_weight)
        if search is None:
            kinds = "i4", "f8", "f8", "f8", "?", "i8", "f8", "f8", "f8", "f8"
            empty: list[Any] = [*(np.empty(0, kind) for kind in kinds), self.schema_]
            return ThresholdScores(*empty)
        cuts = search.nodes.all_cuts(search.scaling.frames, search.features, search.rules)
        order = (cuts["position"].astype(np.int64) << 33) + 2 * cuts["bin"].astype(np.int64)
        cuts = cuts[np.argsort(order + (cuts["missing_left"] == 1), kind="stable")]
        return ThresholdScores(
            *self._place(cuts, search.features, search.scaling.totals[:, 0]),
            cuts["count"].copy(),
            *search.scaling.prefixes(cuts),
            search.scaling.scores(cuts, search.rules.criterion),
            self.schema_,
        )

    def _features(self, features: Any) -> NDArray[np.int32]:
        n, names = self.n_features_, self.schema_.names or ()
        if features is None:
            return np.arange(n, dtype=np.int32)
        if driver.is_device_array(features):
            features = driver.to_host(driver.as_device_array(features))
        listed = np.atleast_1d(features).tolist()
        if len(listed) == n and all(isinstance(item, bool) for item in listed):
            return np.flatnonzero(listed).astype(np.int32)
        places = {name: index for index, name in enumerate(names)}
        indices = [places.get(item, item) if isinstance(item, str) else item for item in listed]
        for index in indices:
            if type(index) is not int or not 0 <= index < n:
                raise ValueError(
                    f"features holds {index!r}. Give column names, indices from 0 to {n - 1}, "
                    f"or a mask of {n} entries."
                )
        return np.unique(indices).astype(np.int32)

    def _search(
        self, y: Any, nodes: Any, rows: Any, features: Any, criterion: Any, least: Any, weights: Any
    ) -> _Search | None:
        features = self._features(features)
        rules = _rules(criterion, least, len(features))
        weights = tables.as_weights(weights, self.n_rows_)
        rows = None if rows is None else tables.as_rows(rows, self.n_rows_)
        y = _targets(y, self.n_rows_)

        is_used = None if weights is None or weights.all() else weights > 0
        if nodes is not None:
            is_used = nodes >= 0 if is_used is None else is_used & (nodes >= 0)
        if is_used is not None:
            rows = (
                np.flatnonzero(is_used).astype(np.uint32) if rows is None else rows[is_used[rows]]
            )
        sizes = np.array([self.n_rows_ if rows is None else len(rows)])
        if nodes is not None:
            sizes = np.bincount(nodes := nodes[rows])
            rows = rows[np.argsort(nodes.astype(np.min_scalar_type(len(sizes))), kind="stable")]
        ids = np.flatnonzero(sizes)
        if len(ids) == 0 or len(features) == 0:
            return None
        offsets = np.append(0, sizes[ids].cumsum())
        held = self._backend.group(self._table, y, weights, rows, offsets)
        lightest = None if weights is None else (weights if rows is None else weights[rows]).min()
        return _Search(held, ids, fit_frames(held, sizes[ids], lightest), features, rules)

    def _place(self, cuts: Any, features: Any, sizes: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Each cut's feature, threshold, left_max, right_min and missing_left."""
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
        return feature, threshold, left_max, right_min, missing_left

    def _best(self, search: _Search | None, n_nodes: int) -> list[Split | None]:
        splits: list[Split | None] = [None] * n_nodes
        if search is None:
            return splits
        cuts = search.nodes.best_cuts(search.scaling.frames, search.features, search.rules)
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
    sample_weight: Any = None,
    max_bins: int | None = 255,
    device: str = "auto",
) -> Split | None:
    """The best cut of X, a table or one column, for the target y. See `SplitFinder`."""
    _rules(criterion, min_samples_leaf, 1)
    schema, matrix = tables.learn(X, one_column_ok=True)
    weights = tables.as_weights(sample_weight, matrix.shape[0])
    y = _targets(y, matrix.shape[0])
    finder = SplitFinder.__new__(SplitFinder)  # In two steps, to check y before any work.
    finder._widths = float_widths(X, schema)
    finder._quantize(schema, matrix, max_bins, device, None)
    return finder.best_split(
        y, criterion=criterion, min_samples_leaf=min_samples_leaf, sample_weight=weights
    )
