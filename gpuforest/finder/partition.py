"""Rows that stay grouped by node while a learner grows a tree on them."""

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from gpuforest import tables
from gpuforest.backends.cuda import driver
from gpuforest.backends.placing import placed_on
from gpuforest.backends.protocol import SplitQuery
from gpuforest.core.arrays import Array, Flags, Floats, Integers, Records, with_plain_arrays
from gpuforest.core.criteria import SQUARED_ERROR
from gpuforest.core.records import PARTITION_NODE
from gpuforest.finder import arguments, chosen_splits, constraints, export, growth, histogram_cache
from gpuforest.finder.arguments import RowArguments
from gpuforest.finder.docstrings import documented
from gpuforest.finder.growth import GROWN, NO_CHILD
from gpuforest.finder.results import Split, SplitRecords, Splits, records_of
from gpuforest.finder.searcher import Quantized, Searcher, searcher_for
from gpuforest.finder.split_statistics import FOUND, float64_leaves
from gpuforest.model.monotonic import clipped
from gpuforest.model.tree import Clipping, Tree

Method = TypeVar("Method", bound=Callable[..., Any])


def _in_turn(method: Method) -> Method:
    """Wrap a method so that it runs under the partition's lock.

    Even a search needs the lock, since it changes the nodes and the cached histograms.
    """

    @functools.wraps(method)
    def locked(self: "Partition", *arguments: object, **named: object) -> object:
        """Call the method while holding the partition's lock, and return its result."""
        with self._lock:
            return method(self, *arguments, **named)

    return cast(Method, locked)


@documented
class Partition:
    """The rows of a table, grouped into the leaves of a growing tree. See `SplitFinder.partition`.

    The rows stay where the finder is. Threads may share a partition: their calls take turns. A
    copy or a pickle is independent, and accepts splits of the nodes that the two had in common.

    Attributes
    ----------
    n_nodes : int
        The nodes so far, which are numbered from 0.
    classes_ : ndarray
        For "gini" and "entropy", the sorted labels. Otherwise empty.

    Examples
    --------
    $partition
    >>> for depth in range(2):
    ...     splits = part.best_splits()
    ...     children = part.split(splits[splits.gain > 10])
    >>> part.predict()
    array([ 2.,  2.,  2., 10., 10., 16.])
    """

    def __init__(self, source: Quantized, given: RowArguments) -> None:
        """Start a tree whose root holds all the rows that `given` chooses from the binned table
        `source`. Raise ValueError if there are none."""
        self._searcher = searcher = searcher_for(source, given, query=None)
        ids, self._nodes = searcher.first_nodes()
        if not ids:
            raise ValueError("A partition needs rows, but `rows` and the weights leave none.")
        self.n_nodes, self.classes_ = 1, searcher.classes
        self._grown, self._probabilities = np.zeros(1, GROWN), np.zeros((1, len(self.classes_)))
        self._newest = np.zeros(1, np.int64)  # The nodes that the last `split` made.
        self._is_interrupted, self._y_device = False, None
        rules = searcher.rules
        self._bounds = constraints.LeafBounds(rules.signs) if rules and rules.signs.any() else None
        self._start_own_history({})
        if arguments.is_on_device(given.y):
            self._y_device = driver.device_index(driver.as_device_array(given.y))

    def _start_own_history(self, inherited: dict[bytes, float]) -> None:
        """Set what no two partitions share: the lock, the histogram cache and the origin.

        The origin is a random identifier, which `Splits` carry from the partition that found them.
        `_origins` has, for each origin, how many nodes this partition has in common with that one.
        """
        self._lock = threading.RLock()
        self._owners, self._pooled = histogram_cache.new_owners(self._nodes, 0), b""
        self._origin = os.urandom(16)
        self._origins = inherited | {self._origin: math.inf}

    @_in_turn
    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a pickle or a copy: the nodes, and the rows grouped by leaf on the
        host. It shares only the binned table with this partition."""
        leaves, searcher = self._nodes.take(self._leaves()), self._searcher
        arrays = "_nodes", "_grown", "_probabilities", "_newest", "classes_"
        return {name: getattr(self, name).copy() for name in arrays} | {
            "n_nodes": self.n_nodes,
            "_y_device": self._y_device,
            "_bounds": self._bounds and self._bounds.copy(),
            "source": searcher.source,
            "grouping": searcher.grouping_of(leaves.take(leaves["start"].argsort())),
            "origins": self._origins | {self._origin: self.n_nodes},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled or copied partition, and forget y's GPU if that cannot be used here.

        "origins" tells which partitions' `Splits` still apply to this one's nodes.
        """
        source = state.pop("source")
        state = {name: with_plain_arrays(value) for name, value in state.items()}
        self._searcher = Searcher(source, state.pop("grouping"), state["classes_"])
        inherited = state.pop("origins")
        vars(self).update(state, _is_interrupted=False)
        if self._y_device is not None and driver.unusable_reason(self._y_device):
            self._y_device = None
        self._start_own_history(inherited)

    def __repr__(self) -> str:
        n_leaves = self.n_nodes // 2 + 1
        return f"<Partition into {n_leaves} leaves, by {self._searcher.criterion.name}>"

    @_in_turn
    def best_splits(
        self,
        nodes: ArrayLike | None = None,
        *,
        features: ArrayLike | None = None,
        min_samples_leaf: int = 1,
        min_weight_leaf: float = 0.0,
    ) -> Splits:
        """Search some leaves, and return their best splits.

        Parameters
        ----------
        nodes : array-like or None, default=None
            Their numbers. None is those that the last `split` made, and at first the root.
        features : array-like or None, default=None
            A mask, indices or column names; or a mask with a row for each node. None is all.
        $min_samples_leaf
        $min_weight_leaf

        Returns
        -------
        Splits
            The best split of each node that has one, in the order of `nodes`. It may gain nothing.

        Examples
        --------
        $partition
        >>> left, right = part.split(part.best_splits())[0]
        >>> part.best_splits([right]).threshold
        array([8.5])
        """
        self._require_intact()
        ids = self._newest if nodes is None else self._as_leaves(nodes)
        listed, allowed = self._as_features(features, len(ids))
        query = arguments.as_query(listed, min_samples_leaf, min_weight_leaf, allowed)
        source, criterion = self._searcher.source, self._searcher.criterion
        arguments.require_searchable(source.categories, query, criterion, len(self.classes_))
        if len(ids) and len(listed):
            batch, found, probabilities = self._search(ids, query)
        else:
            batch, found = np.empty(0, PARTITION_NODE), np.empty(0, FOUND)
            probabilities = np.empty((0, 2, len(self.classes_)))
        (with_split,) = (found["gain"][: len(ids)] > -np.inf).nonzero()
        records = SplitRecords(ids, found, batch, probabilities)
        if len(with_split) < max(len(ids), len(batch)):
            records = records.at(with_split)
        if self._bounds:
            self._bounds.clip_splits(records)
        return Splits(records, source.schema, source.categories, self._origin)

    @_in_turn
    def split(self, splits: Splits | Split | Sequence[Splits | Split]) -> Integers:
        """Move the rows of some leaves to two children each.

        Parameters
        ----------
        splits : Splits, Split or a list of those
            From this partition's `best_splits`, now or earlier. With none, no row moves.

        Returns
        -------
        ndarray of shape (len(splits), 2)
            The numbers of each node's left and right child.

        Examples
        --------
        $partition
        >>> part.split(part.best_splits())
        array([[1, 2]])
        """
        self._require_intact()
        records = records_of(splits, self._origins)
        if records is None or not len(self._unsplit(records.node)):
            self._newest = np.empty(0, np.int64)
        else:
            self._apply(records, are_described=True)
        return self._newest.reshape(-1, 2).copy()

    @_in_turn
    def split_at(
        self, node: int, feature: int | str, threshold: Any, *, missing_left: bool = False
    ) -> tuple[int, int]:
        """Move the rows of one leaf to two children, by a split of your own choice.

        Parameters
        ----------
        node : int
            The leaf's number.
        feature : int or str
            A column's index or name.
        threshold : float, date or collection
            Rows with ``x <= threshold`` go left. It is given as in `Split`, and inf sets missing
            values apart. If it lies inside a bin, it moves up to that bin's edge, or down if no
            row would be left on the right. For a categorical feature, the categories that go left.
        missing_left : bool, default=False
            Whether missing values, and categories that the finder has not seen, go left.

        Returns
        -------
        left, right : int
            The children's numbers. Each must get a row, or the partition stays as it was.

        Examples
        --------
        $partition
        >>> part.split_at(0, 0, 7.5)
        (1, 2)
        >>> part.predict()
        array([ 4.,  4.,  4.,  4., 13., 13.])
        """
        self._require_intact()
        chosen = chosen_splits.as_chosen(
            feature, threshold, missing_left, self._searcher.source.schema
        )
        if np.ndim(tables.argument_to_host(node)):
            raise ValueError(f"node is {node!r}, but split_at takes the number of one leaf.")
        record = self._nodes.take(ids := self._as_leaves(node, "node"))
        found = chosen_splits.record_split(self._searcher, record, chosen)
        probabilities = np.zeros((1, 2, len(self.classes_)))
        self._apply(SplitRecords(ids, found, record, probabilities), are_described=False)
        return self.n_nodes - 2, self.n_nodes - 1

    @_in_turn
    def leaves(self) -> Array:
        """Return the number of the leaf that each row of the table is in.

        Returns
        -------
        array of shape (n_rows,)
            On the host or GPU where y was. A row that is left out has -1.

        Examples
        --------
        $partition
        >>> children = part.split(part.best_splits())
        >>> part.leaves()
        array([1, 1, 1, 2, 2, 2])
        """
        ids = self._leaves()
        return self._spread(ids, ids)

    @_in_turn
    def predict(self) -> Array:
        """Return the value of the leaf that each row of the table is in.

        Returns
        -------
        array of shape (n_rows,), or for classes (n_rows, n_classes)
            On the host or GPU where y was. A row that is left out has NaN.

        Examples
        --------
        $partition
        >>> children = part.split(part.best_splits())
        >>> part.predict()
        array([ 2.,  2.,  2., 12., 12., 12.])
        """
        ids = self._settled_leaves()
        return self._spread(ids, self._predictions()[ids])

    @_in_turn
    def to_tree(self, values: Any = None) -> Any:
        """Return the tree so far, as a fitted estimator that takes raw tables, saves and plots.

        Parameters
        ----------
        values : array-like of shape (n_nodes,) or (n_nodes, n_classes), dict or None, default=None
            What the leaves are to predict instead, by node number. A pandas Series or frame goes by
            its index. Values that break `monotonic_cst` are clipped, as in the estimators.

        Returns
        -------
        DecisionTreeRegressor or DecisionTreeClassifier
            It routes every row as `goes_left` does. Later splits do not change it. Like every
            estimator, it takes a table: give one column as ``x.reshape(-1, 1)``. Its nodes are in
            preorder, and its `partition_nodes_` has each one's number in this partition.

        Examples
        --------
        $partition
        >>> children = part.split(part.best_splits())
        >>> part.to_tree().predict([[0], [100]])
        array([ 2., 12.])
        >>> part.to_tree(values={1: -1, 2: 1}).predict([[0], [100]])
        array([-1.,  1.])
        """
        ids = self._settled_leaves()
        searcher, source = self._searcher, self._searcher.source
        shape, criterion = growth.shape_of(self._grown[: self.n_nodes]), searcher.criterion
        if values is None:
            tree = self._own_tree(shape)
        else:
            given = arguments.as_node_values(values, ids, self.n_nodes, len(self.classes_))
            tree = self._tree_with(shape, given)
            criterion = criterion if len(self.classes_) else SQUARED_ERROR  # It allows any values.
        grown = export.PartitionTree(
            tree=tree,
            schema=source.schema.with_float32_collisions(source.table.float32_collisions),
            classes=self.classes_,
            criterion=criterion,
            device=source.device,
            device_used=source.backend.name,
            categorical_indices=tuple(source.categories),
            partition_nodes=shape.numbers,
        )
        return export.as_estimator(grown)

    def _own_tree(self, shape: growth.Shape) -> Tree:
        """Return the tree whose leaves predict as `predict` does. They must be settled."""
        if len(overflown := shape.leaves[np.isinf(self._grown["value"][shape.leaves])]):
            raise ValueError(
                f"The value of node {overflown[0]} is beyond float64, since its hessians are so "
                "small, and a tree cannot hold it. Give l2 or min_weight_leaf."
            )
        rest = self._grown["variance"], self._searcher.settings.l2
        observed = shape.leaves_with(self._observed(), *rest)
        tree = shape.tree_with(observed, self._searcher.source.table)
        if not self._bounds:
            return tree
        leaves = shape.leaves_with(self._predictions(), *rest)
        return tree._replace(leaves=leaves, clipping=Clipping(self._bounds.signs, observed))

    def _tree_with(self, shape: growth.Shape, values: Floats) -> Tree:
        """Return the tree whose leaves predict these values, by node, as far as constraints allow.

        The partition's own bounds do not apply, since the values may be on any other scale.
        """
        leaves = shape.leaves_with(values, np.zeros(len(values)), self._searcher.settings.l2)
        tree = shape.tree_with(leaves, self._searcher.source.table)
        if not self._bounds:
            return tree
        if constraints.obeys(shape.grown, values, self._bounds.signs):
            return tree._replace(clipping=Clipping(self._bounds.signs, leaves))
        return clipped(tree, self._bounds.signs)

    def _observed(self) -> Floats:
        """Return the value of each node's rows, or for classes, their probabilities."""
        return self._probabilities if len(self.classes_) else self._grown["value"]

    def _predictions(self) -> Floats:
        """Return what each settled leaf predicts, by node: its value, within any bounds."""
        if not self._bounds:
            return self._observed()
        return constraints.within_bounds(self._observed(), self._nodes)

    def _apply(self, records: SplitRecords, are_described: bool) -> None:
        """Move the rows of distinct leaves to their children, which become the newest nodes.

        `are_described` says whether the records have the values of the splits' sides.
        """
        ids, found, batch, probabilities = records
        first, stop, rows = self.n_nodes, self.n_nodes + 2 * len(ids), self._searcher.backend_rows
        self._reserve(stop)
        self._is_interrupted = True
        rows.move(batch)
        arrays = self._nodes, self._grown, self._owners, rows.least_cached
        growth.add_children(self._searcher.settings, ids, batch, found, first, *arrays)
        self._probabilities[first:stop] = probabilities.reshape(stop - first, len(self.classes_))
        children = np.arange(first, stop)
        if self._bounds:
            if not are_described:
                self._settle(children)
            sides = constraints.sides_of(records) if are_described else self._observed()[children]
            self._bounds.divide(records, sides, first, self._nodes)
        self.n_nodes, self._newest, self._is_interrupted = stop, children, False

    def _require_intact(self) -> None:
        """Raise RuntimeError if a call of `split` was interrupted while it moved rows."""
        if self._is_interrupted:
            raise RuntimeError("A split of this partition was interrupted. Make a new partition.")

    def _as_leaves(self, nodes: ArrayLike, name: str = "nodes") -> Integers:
        """Check the user's argument `name`, and return it as the numbers of distinct leaves."""
        given = np.ravel(tables.argument_to_host(nodes))
        if len(given) and (
            given.dtype.kind not in "iu" or not 0 <= given.min() <= given.max() < self.n_nodes
        ):
            raise ValueError(
                f"{name} is {nodes!r}, but it must hold node numbers from 0 to {self.n_nodes - 1}."
            )
        return self._unsplit(given.astype(np.int64))

    def _unsplit(self, ids: Integers) -> Integers:
        """Return `ids` if they are distinct leaves, and otherwise raise ValueError."""
        if (node := growth.first_taken(self._grown, ids)) >= 0:
            is_leaf = self._grown[node]["left"] == NO_CHILD
            problem = "is listed twice" if is_leaf else "is split already"
            raise ValueError(f"Node {node} {problem}. Each leaf can be split once.")
        return ids

    def _as_features(
        self, features: ArrayLike | None, n_nodes: int
    ) -> tuple[np.ndarray, Flags | None]:
        """Return the features to search, and a mask by node and feature if the user gave one."""
        schema = self._searcher.source.schema
        if features is None or np.ndim(given := tables.argument_to_host(features)) < 2:
            return arguments.as_features(features, schema), None
        mask, shape = np.array(given, order="C"), (n_nodes, schema.n_features)
        if mask.dtype != bool or mask.shape != shape:
            raise ValueError(
                f"features has the shape {mask.shape} and the type {mask.dtype}. A mask with a row "
                f"for each node must be boolean, of the shape {shape}."
            )
        return arguments.as_features(None, schema), mask

    def _search(self, ids: Integers, query: SplitQuery) -> tuple[Records, Records, Floats]:
        """Search the leaves `ids`, using and updating the histogram cache.

        Return the batch of PARTITION_NODE records, a FOUND record for each, and the class
        probabilities of each split's sides. The batch begins with `ids`, and goes on with any
        siblings that histogram subtraction needed.
        """
        self._choose_pool(query)
        batch, least_cached = (
            np.empty(2 * len(ids), PARTITION_NODE),
            self._searcher.backend_rows.least_cached,
        )
        try:
            batch = batch[
                : histogram_cache.plan_batch(self._nodes, ids, self._owners, least_cached, batch)
            ]
            if query.allowed is not None:  # Siblings that were added are not searched.
                padding = np.zeros((len(batch) - len(ids), len(query.features)), bool)
                query = query._replace(allowed=np.concatenate([query.allowed, padding]))
            found, probabilities = self._searcher.best(batch, query)
            histogram_cache.keep_batch(self._nodes, ids, batch)
        except BaseException:  # Cached histograms may be half written, so forget them all.
            self._owners = histogram_cache.new_owners(self._nodes, len(self._owners))
            raise
        return batch, found, probabilities

    def _choose_pool(self, query: SplitQuery) -> None:
        """Replace the histogram cache, which keeps nodes' histograms for subtraction, if it was
        made for other features than the query's.

        The cache is left without capacity where subtraction does not apply: with classes or
        four-byte bins. So it is if nodes may use under a third of the features. Subtraction reads
        about a third of the rows but needs all features, so summing a few features from all rows is
        then quicker.
        """
        rows, table = self._searcher.backend_rows, self._searcher.source.table
        uses_few_features = query.allowed is not None and query.allowed.mean() < 1 / 3
        can_subtract = not (uses_few_features or len(self.classes_) or table.wide)
        if (pooled := query.features.tobytes() * can_subtract) != self._pooled:
            n_rows = int(self._nodes["stop"][0])
            n_slots = (
                histogram_cache.count_slots(query.features, n_rows, rows.least_cached)
                * can_subtract
            )
            self._owners, self._pooled = histogram_cache.new_owners(self._nodes, 0), b""
            rows.make_pool(n_slots, len(query.features))
            self._owners, self._pooled = histogram_cache.new_owners(self._nodes, n_slots), pooled

    def _reserve(self, n_nodes: int) -> None:
        """Lengthen the arrays that are indexed by node, if they cannot hold `n_nodes` nodes."""
        if n_nodes > len(self._nodes):
            size = max(128, 2 * n_nodes)
            longer = (
                _lengthened(each, size) for each in (self._nodes, self._grown, self._probabilities)
            )
            self._nodes, self._grown, self._probabilities = longer

    def _leaves(self) -> Integers:
        """Return the numbers of all current leaves, in ascending order."""
        self._require_intact()
        return (self._grown["left"][: self.n_nodes] == NO_CHILD).nonzero()[0]

    def _settled_leaves(self) -> Integers:
        """Make every leaf's weight and value precise, and return the leaves' numbers."""
        self._settle(ids := self._leaves())
        return ids

    def _settle(self, ids: Integers) -> None:
        """Make the weight and the value of each of these leaves precise.

        A leaf's sums come from its parent's split. If the parent's fixed-point scale was too coarse
        for them, its rows are added up again at a scale of its own, or in float64. That is done on
        copies of the records, so that no later search depends on whether this was called.
        """
        if len(rough := ids[~self._grown["is_settled"][ids]]):
            nodes = self._nodes.take(rough)
            nodes["needs_scale"] = 1
            class_weights = self._searcher.measure(nodes)
            if len(self.classes_):
                self._probabilities[rough] = class_weights[:, 0] / nodes["total"]["weight"][:, None]
            growth.settle(self._searcher.settings, nodes, rough, self._grown)
            for i in float64_leaves(self._searcher.settings, nodes):
                leaf, exact = self._grown[rough[i]], self._searcher.in_floats(nodes[i]).statistics()
                leaf["weight"], leaf["value"], self._probabilities[rough[i]] = exact

    def _spread(self, ids: Integers, values: np.ndarray) -> Array:
        """Return an array by row of the table, in which the rows of leaf `ids[i]` have `values[i]`.

        The result is on the host or the GPU where y was.
        """
        is_there = self._searcher.source.backend.name == f"cuda:{self._y_device}"
        result = self._searcher.backend_rows.spread(
            self._nodes.take(ids), values, to_host=not is_there
        )
        return placed_on(self._y_device, result) if isinstance(result, np.ndarray) else result


def _lengthened(array: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of the array, padded with zeros to `size` items."""
    longer = np.zeros((size, *array.shape[1:]), array.dtype)
    longer.view(np.uint8)[: len(array.view(np.uint8))] = array.view(np.uint8)  # Quicker as bytes.
    return longer
