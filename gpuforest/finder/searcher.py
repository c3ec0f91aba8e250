"""A quantized table, and rows of it that a back end holds: for single calls and partitions."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest import tables
from gpuforest.backends import fallback, select
from gpuforest.backends.protocol import Backend, Query, Table, UnsoundValuesError
from gpuforest.core.arrays import Floats, Integers, Matrix, Records
from gpuforest.core.constants import FROM_ROWS, HELD, N_BINS, NO_SLOT
from gpuforest.core.criteria import Statistic
from gpuforest.finder import arguments, figures
from gpuforest.finder.arguments import Vectors
from gpuforest.finder.figures import FOUND, Ends
from gpuforest.finder.midpoints import float_widths
from gpuforest.finder.units import Terms

_FRESH_NODE = np.zeros(1, HELD)
_FRESH_NODE[["is_fresh", "slot", "source", "sibling"]] = 1, NO_SLOT, FROM_ROWS, -1
_FRESH_BYTES = _FRESH_NODE.tobytes()
_NEEDS_FINE_WEIGHTS = Statistic.SUM, Statistic.SQUARES, Statistic.DEVIANCE


class Quantized(NamedTuple):
    schema: tables.Schema
    backend: Backend
    table: Table
    ends: Ends
    device: str  # As the user gave it.

    @property
    def tree_schema(self) -> tables.Schema:
        return self.schema.with_merging(self.table.merging)


def quantized(
    X: Any,
    schema: tables.Schema,
    matrix: Matrix,
    max_bins: int | None,
    device: str,
    n_jobs: int | None,
) -> Quantized:
    if max_bins is not None:
        max_bins = arguments.as_integer("max_bins", max_bins, 2, " or None")
    n_jobs, (n_rows, n_features) = arguments.as_n_jobs(n_jobs), matrix.shape
    size = {"n_trees": 1, "n_sample_rows": n_rows, "max_features": n_features}
    backend = select.for_fit(device, n_jobs, matrix, **size, max_bins=max_bins, is_final=True)
    try:
        table = backend.quantize(matrix, max_bins)
    except Exception as error:
        if not fallback.falls_back(device, error):
            raise
        return quantized(X, schema, matrix, max_bins, "cpu", n_jobs)
    first = table.widths.cumsum() - table.widths if table.wide else N_BINS * np.arange(n_features)
    ends = Ends(table.low.ravel(), table.high.ravel(), first, float_widths(X, schema))
    # Searches read bins alone, so the caller may change or free X.
    return Quantized(schema, backend, table._replace(values=None), ends, device)


class Searcher:
    """Holds some rows with their targets, and searches batches of nodes among them."""

    def __init__(self, source: Quantized, given: Vectors, lasts: bool = False) -> None:
        backend, table = source.backend, source.table
        grouping, self.classes = arguments.as_grouping(given, table.n_rows, backend.name, lasts)
        try:
            self.held = backend.hold(table, grouping)
        except UnsoundValuesError:
            raise arguments.refusal(given, table.n_rows, grouping.n_classes) from None
        if grouping.drops_weightless and not self.held.sizes.any():
            tables.as_weights(given.sample_weight, table.n_rows)  # Refuses all zeros.
        self.source, criterion = source, grouping.criterion
        self.criterion, is_weighted = criterion, grouping.weights is not None
        kind = grouping.n_classes > 0, criterion.statistic is Statistic.DEVIANCE
        self.terms = Terms(criterion.token, criterion.degree, *kind, is_weighted, grouping.l2)

    def first_nodes(self) -> tuple[list[int], Records]:
        """The numbers and records of those nodes, as the rows were grouped, that hold any."""
        sizes = self.held.sizes
        if len(sizes) == 1 and sizes[0]:
            node = np.frombuffer(bytearray(_FRESH_BYTES), HELD)  # Records are slow to copy.
            node["stop"][0] = sizes[0]
            return [0], node
        (ids,), stops = sizes.nonzero(), sizes.cumsum()
        nodes = _FRESH_NODE.repeat(len(ids))
        nodes["start"], nodes["stop"] = (stops - sizes)[ids], stops[ids]
        return ids.tolist(), nodes

    def measure(self, nodes: Records) -> Integers:
        return self._checked(nodes, self.held.measure(nodes))

    def best(self, nodes: Records, query: Query) -> tuple[Records, Integers]:
        """A FOUND for each node, and class weights."""
        class_weights = self._checked(nodes, self.held.search(nodes, query))
        found = np.empty(len(nodes), FOUND)
        figures.describe_best(self.terms[:], self.source.ends[:], nodes, found)
        if len(self.classes):
            figures.describe_classes(self.terms, class_weights, found)
        return found, class_weights

    def every(self, node: Records, query: Query) -> tuple[Records, Records]:
        """Each CUT of one node, in order, and a FOUND with its place and score."""
        class_weights, cuts = self.held.all_cuts(node, query)
        self._checked(node, class_weights)
        order = (cuts["position"].astype(np.int64) << 33) + 2 * cuts["bin"].astype(np.int64)
        cuts = cuts.take(np.argsort(order + (cuts["missing_left"] == 1), kind="stable"))
        found, common = np.empty(len(cuts), FOUND), (self.terms, self.source.ends, node)
        figures.describe_all(*common, query.features, cuts, found)
        return cuts, found

    def _checked(self, nodes: Records, class_weights: Integers) -> Integers:
        if len(self.classes):
            nodes["total"]["count"] = nodes["stop"] - nodes["start"]
            nodes["total"]["weight"] = class_weights[:, 0].sum(axis=1)
        elif self.terms.is_weighted and self.criterion.statistic in _NEEDS_FINE_WEIGHTS:
            _require_fine_weights(self.terms, nodes)
        return class_weights


def _require_fine_weights(terms: Terms, nodes: Records) -> None:
    if (index := figures.first_blurred(terms, nodes)) >= 0:
        lightest, heaviest = (
            nodes[end][index].view(np.float64) for end in ("lightest", "heaviest")
        )
        raise ValueError(
            f"sample_weight ranges from {lightest:g} to {heaviest:g}, too widely to score the "
            "light rows beside the heavy ones. Clip the weights to a range of 1e12."
        )


def side_shares(class_weights: Integers) -> Floats:
    """The class shares left and right of each cut: (n_nodes, 2, n_classes)."""
    sides = np.stack([class_weights[:, 1], class_weights[:, 0] - class_weights[:, 1]], axis=1)
    return sides / np.maximum(sides.sum(axis=2, keepdims=True), 1)
