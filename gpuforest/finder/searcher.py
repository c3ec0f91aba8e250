"""A quantized table, and the `Searcher` that runs single searches and partitions on its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest import tables
from gpuforest.backends import fallback, select
from gpuforest.backends.cpu.backend import CpuBackend
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.errors import GpuMemoryError
from gpuforest.backends.protocol import (
    Backend,
    FeatureRules,
    Grouping,
    SplitQuery,
    Table,
    UnsoundValuesError,
)
from gpuforest.core.arrays import Floats, Integers, Records, Signs, with_plain_arrays
from gpuforest.core.constants import CLASS_BITS, FROM_ROWS, N_BINS, NO_SLOT
from gpuforest.core.criteria import Statistic
from gpuforest.core.records import PARTITION_NODE
from gpuforest.finder import arguments, split_statistics
from gpuforest.finder.arguments import EncodedTable, RowArguments
from gpuforest.finder.categories import Categories, FeatureCategories
from gpuforest.finder.float64_scoring import Float64Node, Float64Split
from gpuforest.finder.midpoints import float_widths
from gpuforest.finder.split_statistics import FOUND, NEEDS_FLOAT64, BinLimits
from gpuforest.finder.units import SearchSettings
from gpuforest.tables.categorical_features import check_categories

# The record of a node that has no scale, no cached histograms and no bounds yet.
_NEW_NODE = np.zeros(1, PARTITION_NODE)
_NEW_NODE[["needs_scale", "slot", "source", "sibling"]] = 1, NO_SLOT, FROM_ROWS, -1
_NEW_NODE[["lower", "upper"]] = -np.inf, np.inf
_NEW_NODE_BYTES = _NEW_NODE.tobytes()


class Quantized(NamedTuple):
    """A table that is binned on a back end, with all that is needed to describe its splits."""

    schema: tables.Schema
    backend: Backend
    table: Table
    bin_limits: BinLimits
    device: str  # As the user gave it.
    categories: Categories

    def __reduce__(self) -> tuple[Callable[..., "Quantized"], tuple[object, ...]]:
        """Return how to pickle or deep-copy the table. Bins on a GPU go by way of the host."""
        if self.backend.name == "cpu":
            return _restored, tuple(self)
        from gpuforest.backends.cuda.data.bins import download_bins

        on_host = self._replace(
            backend=CpuBackend(self.backend.n_threads),
            table=self.table._replace(bins=download_bins(self.table)),
        )
        return _moved_to_gpu, (on_host, int(self.backend.name.removeprefix("cuda:")))


def _restored(*fields: Any) -> Quantized:
    """Return an unpickled table on the host, with arrays that the compiled loops take."""
    source = Quantized(*fields)
    return source._replace(
        table=with_plain_arrays(source.table), bin_limits=with_plain_arrays(source.bin_limits)
    )


def _moved_to_gpu(source: Quantized, index: int) -> Quantized:
    """Return an unpickled table, uploaded to the GPU `index`, where it was before.

    It stays on the host if that GPU is absent or full, so that a finder, like a model, works
    wherever it is taken.
    """
    from gpuforest.backends.cuda.backend import CudaBackend
    from gpuforest.backends.cuda.data.bins import upload_bins

    if driver.unusable_reason(index):
        return source
    backend = CudaBackend(index, source.backend.n_threads)
    try:
        bins = upload_bins(backend.gpu, source.table)
    except GpuMemoryError:
        return source
    return source._replace(backend=backend, table=source.table._replace(bins=bins))


def quantized(
    X: Any,
    encoded: EncodedTable,
    max_bins: int | None,
    device: str,
    n_jobs: int | None,
    n_searches: int,
) -> Quantized:
    """Return the table, binned on the back end that suits about `n_searches` searches of it.

    `encoded` is made from X. If a GPU fails and `device` allows it, the CPU takes over.
    """
    schema, matrix, categorical = encoded
    if max_bins is not None:
        max_bins = arguments.as_integer("max_bins", max_bins, 2, " or None")
    n_jobs, n_features = arguments.as_n_jobs(n_jobs), matrix.shape[1]
    backend = select.for_searches(device, n_jobs, matrix, max_bins, n_searches)
    try:
        table = backend.quantize(matrix, max_bins, categorical=categorical)
    except Exception as error:
        if not fallback.falls_back(device, error):
            raise
        return quantized(X, encoded, max_bins, "cpu", n_jobs, n_searches)
    check_categories(table, categorical, schema)
    known = {feature: FeatureCategories(schema, table, feature) for feature in categorical}
    first = table.widths.cumsum() - table.widths if table.wide else N_BINS * np.arange(n_features)
    bin_limits = BinLimits(table.low.ravel(), table.high.ravel(), first, float_widths(X, schema))
    # Searches read bins alone, so the caller may change or free X.
    return Quantized(schema, backend, table._replace(values=None), bin_limits, device, known)


class Searcher:
    """Searches batches of nodes among rows that a back end keeps grouped by node.

    The back end works in fixed-point integers. This class turns its results into the user's units,
    and scores a node again in float64 where its weights lie too far apart for integers.
    """

    def __init__(self, source: Quantized, grouping: Grouping, classes: np.ndarray) -> None:
        """Have the back end group the rows of the binned table `source` by node, as `grouping`
        says, and note the criterion's settings. `classes` has the sorted labels, or is empty."""
        self.backend_rows, self.classes = (
            source.backend.partition_rows(source.table, grouping),
            classes,
        )
        self.source, self.rules, criterion = source, grouping.rules, grouping.criterion
        self.criterion, statistic = criterion, criterion.statistic
        self.settings = SearchSettings(
            criterion.token,
            criterion.degree,
            statistic is Statistic.CLASSES,
            statistic is Statistic.DEVIANCE,
            statistic is Statistic.GRADIENTS,
            grouping.weights is not None,
            grouping.l2,
        )

    def grouping_of(self, nodes: Records) -> Grouping:
        """Return a `Grouping` on the host of the rows as they are now, with their targets, weights
        and nodes, from which another Searcher can be made.

        `nodes` must cover all the rows, from left to right. Each has the same rows in the new
        Searcher.
        """
        n_rows, fetched = (
            self.source.table.n_rows,
            self.backend_rows.fetch(0, int(nodes["stop"][-1])),
        )
        rows, node_of_row = fetched.rows.astype(np.intp), np.full(n_rows, -1)
        node_of_row[rows] = np.arange(len(nodes)).repeat(nodes["stop"] - nodes["start"])
        # The values of rows outside the partition may be uninitialized: do not pass them on.
        y = np.where(node_of_row >= 0, fetched.y, 0.0)
        weights = fetched.weights
        weights = None if weights is None else np.where(node_of_row >= 0, weights, 0.0)
        n_classes, l2 = len(self.classes), self.settings.l2
        return Grouping(
            self.criterion,
            y,
            weights,
            rows,
            node_of_row,
            n_classes,
            l2,
            is_persistent=True,
            rules=self.rules,
        )

    def first_nodes(self) -> tuple[list[int], Records]:
        """Return the numbers and new PARTITION_NODE records of the initial nodes that have rows.

        The initial nodes are the groups in which the rows were given. Each record has its node's
        range of rows, but no fixed-point scale or totals yet.
        """
        sizes = self.backend_rows.sizes
        if len(sizes) == 1 and sizes[0]:
            # Bytes are quicker to copy than records.
            node = np.frombuffer(bytearray(_NEW_NODE_BYTES), PARTITION_NODE)
            node["stop"][0] = sizes[0]
            return [0], node
        (ids,), stops = sizes.nonzero(), sizes.cumsum()
        nodes = _NEW_NODE.repeat(len(ids))
        nodes["start"], nodes["stop"] = (stops - sizes)[ids], stops[ids]
        return ids.tolist(), nodes

    def measure(self, nodes: Records) -> Integers:
        """Add up the rows of the nodes that are marked `needs_scale`, and write a new fixed-point
        scale and totals to their records.

        Return the fixed-point class weights, in which `[i, 0]` has node i's weight of each class.
        """
        return self._totalled(nodes, self.backend_rows.measure(nodes))

    def best(self, nodes: Records, query: SplitQuery) -> tuple[Records, Floats]:
        """Find the best split of each node, and write it to the node's record.

        Return a FOUND record for each node, and the class probabilities of each split's sides, of
        the shape (n_nodes, 2, n_classes).
        """
        class_weights = self._totalled(nodes, self.backend_rows.search(nodes, query))
        found, probabilities = (
            np.empty(len(nodes), FOUND),
            np.empty((len(nodes), 2, len(self.classes))),
        )
        any_needs_float64 = split_statistics.describe_best(
            self.settings[:], self.source.bin_limits[:], nodes, found
        )
        if len(self.classes):
            common = self.settings[:], class_weights, nodes
            any_needs_float64 |= split_statistics.describe_classes(*common, found, probabilities)
        for i in (
            (nodes["split"]["gain"] == NEEDS_FLOAT64).nonzero()[0] if any_needs_float64 else ()
        ):
            allowed = np.ones(len(query.features)) if query.allowed is None else query.allowed[i]
            best = self.in_floats(nodes[i]).best(query, allowed.nonzero()[0])
            self._replace_split(best, query, nodes[i : i + 1], found[i : i + 1], probabilities[i])
        if self.source.categories:  # Such a split has no threshold.
            found[["threshold", "left_max", "right_min"]][nodes["categories"].any(axis=1)] = np.nan
        return found, probabilities

    def candidates(self, node: Records, query: SplitQuery) -> tuple[Integers, Records]:
        """Return the class weights of one node, and a SCORED_SPLIT for each of its thresholds,
        ordered by feature, bin and missing side."""
        class_weights, splits = self.backend_rows.all_splits(node, query)
        order = (splits["position"].astype(np.int64) << 33) + 2 * splits["bin"].astype(np.int64)
        order = np.argsort(order + (splits["missing_left"] == 1), kind="stable")
        return self._totalled(node, class_weights), splits.take(order)

    def every(self, node: Records, query: SplitQuery) -> tuple[Records, Floats]:
        """Score every candidate split of one node, ordered by feature, threshold and missing side.

        Return FOUND records in which the thresholds, row counts and scores are filled in, and an
        array of three rows: the weight, the sum and the sum of squares on each candidate's left.
        """
        class_weights, splits = self.candidates(node, query)
        found, common = np.empty(len(splits), FOUND), (self.settings, self.source.bin_limits, node)
        needs_float64 = split_statistics.describe_all(*common, query.features, splits, found)
        prefixes = _prefixes(splits, node["scale"], self.criterion.statistic)
        if needs_float64 or (self.settings.is_weighted and _is_lopsided(class_weights)):
            in_floats = self.in_floats(node[0]).every(query)
            found["score"] = in_floats[0]
            prefixes = np.where(np.isnan(prefixes), np.nan, in_floats[1:])
        return found, prefixes

    def in_floats(self, node: np.void) -> Float64Node:
        """Fetch a node's rows to the host, and return an object that scores them in float64."""
        fetched = self.backend_rows.fetch(int(node["start"]), int(node["stop"]))
        return Float64Node(
            fetched, node, self.criterion, len(self.classes), self.settings.l2, self.rules
        )

    def _replace_split(
        self,
        best: Float64Split | None,
        query: SplitQuery,
        node: Records,
        found: Records,
        probabilities: Floats,
    ) -> None:
        """Overwrite one node's split and its statistics with `best`, which was found in float64.

        `node`, `found` and `probabilities` are views of that node's results. If `best` is None, the
        node is marked as having no split.
        """
        if best is None:
            found["gain"] = -np.inf
            return
        node["split"], node["feature"] = best.split, query.features[best.split["position"]]
        node["categories"] = best.categories
        # This gives the threshold and the row counts. The rest is overwritten below.
        split_statistics.describe_best(self.settings[:], self.source.bin_limits[:], node, found)
        node["split"]["gain"], found["score"], found["gain"] = NEEDS_FLOAT64, best.score, best.gain
        found["weight_left"], found["value_left"], probabilities[0] = best.left
        found["weight_right"], found["value_right"], probabilities[1] = best.right

    def _totalled(self, nodes: Records, class_weights: Integers) -> Integers:
        """For classification, set each node's total row count, and its total weight as the sum of
        its `class_weights`. Return `class_weights` unchanged."""
        if len(self.classes):
            split_statistics.total_classes(class_weights, nodes)
        return class_weights


def searcher_for(source: Quantized, given: RowArguments, query: SplitQuery | None) -> Searcher:
    """Check a call's targets, weights, rows, nodes and constraints, and return a Searcher of the
    chosen rows of the binned table `source`.

    It serves only the `query`. Given None, it serves any and outlives the call, as in a partition.
    It then copies y and the weights.
    """
    n_rows = source.table.n_rows
    grouping, classes = arguments.as_grouping(given, n_rows, source.backend.name, query is None)
    if source.categories or given.monotonic_cst is not None:
        signs = arguments.as_signs(
            given.monotonic_cst, source.schema, len(classes), source.categories
        )
        if query is not None:
            arguments.require_searchable(source.categories, query, grouping.criterion, len(classes))
        grouping = grouping._replace(rules=_rules_of(source, grouping, signs, query))
    try:
        searcher = Searcher(source, grouping, classes)
    except UnsoundValuesError:
        raise arguments.refusal(given, n_rows, grouping.n_classes) from None
    if grouping.drops_weightless and not searcher.backend_rows.sizes.any():
        tables.as_weights(given.sample_weight, n_rows)  # Refuses all zeros.
    return searcher


def _rules_of(
    source: Quantized, grouping: Grouping, signs: Signs | None, query: SplitQuery | None
) -> FeatureRules | None:
    """Return how a back end is to treat the features, or None if no search of the `query`, or of
    any query if that is None, has constraints or categorical features."""
    criterion, is_categorical = grouping.criterion, np.zeros(source.table.n_features, np.bool_)
    is_categorical[list(source.categories)] = arguments.orders_categories(
        criterion, grouping.n_classes
    )
    if signs is None:
        if not (is_categorical if query is None else is_categorical[query.features]).any():
            return None
        signs = np.zeros(len(is_categorical), np.int8)
    return FeatureRules(criterion.for_two_classes or criterion, signs, is_categorical)


def _is_lopsided(class_weights: Integers) -> bool:
    """Return whether one class so outweighs the rest that fixed-point scores are off by 1e-6."""
    totals = class_weights[:1, 0]
    return 0 < totals.sum() - totals.max(initial=0) < totals.sum() * 2.0 ** (21 - CLASS_BITS)


def _prefixes(splits: Records, scale: Records, statistic: Statistic) -> Floats:
    """Return the weight, the sum and the sum of squares on the left of each of one node's splits.

    They are three rows, in the user's units. A row that the criterion does not provide is NaN.
    """
    centre, unit, weight_scale, sum_scale, square_scale = scale[0].item()
    found = np.full((3, len(splits)), np.nan)
    weight = found[0] = splits["weight"] / weight_scale
    if statistic is Statistic.GRADIENTS:
        found[1] = splits["sum"] / sum_scale / unit
    elif statistic is not Statistic.CLASSES:
        offset = found[1] = splits["sum"] / sum_scale / weight_scale / unit
        if statistic is not Statistic.DEVIANCE:
            square = splits["square"] / square_scale / weight_scale / unit / unit
            found[1:] = offset + centre * weight, square + centre * (2 * offset + centre * weight)
    return found
