"""A fitted estimator as an ONNX model that predicts the same bits.

One TreeEnsemble node finds each row's leaf in each tree, in float64, with an output for each tree.
It is not left to add them up: a runtime's threads do that in any order, and classes that tie
would then fall either way. Plain operators add the trees in order and divide once, as `predict`.
A booster's raw scores are exact in the same way, but its link uses the runtime's own exponential.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.core.arrays import Floats, Integers
from gpuforest.core.losses import Link
from gpuforest.core.records import INTERNAL_NODE
from gpuforest.core.version import __version__
from gpuforest.fit.fitted import Fitted
from gpuforest.model.nodes import NodeTable
from gpuforest.model.pools import Pools, representative_of
from gpuforest.model.tree import Forest, Tree, TreeArrays

try:
    import onnx
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install onnx") from error

MAX_BYTES = 2**31 - 1  # Of a protobuf message.

_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10  # Those of ONNX 1.16, which has TreeEnsemble.
# onnxruntime 1.21 and 1.22 send some rows the wrong way at a categorical split, and copy a subtree
# for each of its categories. They refuse a model of this version, which 1.23 first accepts.
_IR_VERSION_CATEGORICAL = 11
_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6
_LARGEST_CATEGORY = 2**24
_UNUSED_LEAVES = 2  # They come before those of the first tree: see `_find_leaves`.
_STEP_CELLS = 2**20  # Leaf values that one step of the loop gathers, unless one tree has more.
# The attributes of TreeEnsemble that are lists of integers.
_LISTS = (
    *("tree_roots", "leaf_targetids", "nodes_featureids", "nodes_missing_value_tracks_true"),
    *("nodes_truenodeids", "nodes_trueleafs", "nodes_falsenodeids", "nodes_falseleafs"),
)


class _Graph:
    """Builds an ONNX graph by appending operators. Each value is known by its name."""

    def __init__(self, proto: onnx.GraphProto, name: str) -> None:
        self.proto, proto.name = proto, name

    def op(self, kind: str, *inputs: ArrayLike, name: str = "", **attributes: Any) -> str:
        """Append an operator, and return its output's name. An input is a name or a constant."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = name or f"{self.proto.name}_{kind}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(kind, names, [name], **attributes))
        return name

    def constant(self, value: ArrayLike) -> str:
        """Add a constant to the graph, and return its name."""
        name = f"{self.proto.name}_constant_{len(self.proto.initializer)}"
        self.proto.initializer.add().CopyFrom(numpy_helper.from_array(np.asarray(value), name))
        return name

    def takes(self, name: str, kind: int, *shape: int | str) -> str:
        """Declare an input of the graph, and return its name."""
        self.proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def gives(self, name: str, kind: int, *shape: int | str) -> None:
        """Declare the value called `name` an output of the graph."""
        self.proto.output.append(helper.make_tensor_value_info(name, kind, shape))


def to_onnx(fitted: Fitted) -> onnx.ModelProto:
    """Return the model in ONNX. Its input "X" is the encoded matrix, in float64.

    A regressor's output is "values". A classifier's are "labels" and "shares", the probabilities.
    """
    forest, task = fitted.forest, fitted.task
    labels = [_as_tensor(each) for each in task.outputs if each is not None]
    names = json.dumps(fitted.schema.names)
    _check_size(forest, len(names) + sum(len(str(x).encode()) + 8 for each in labels for x in each))

    model = onnx.ModelProto(
        ir_version=_IR_VERSION_CATEGORICAL if forest.has_categorical else _IR_VERSION,
        opset_import=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        producer_name="gpuforest",
        producer_version=__version__,
    )
    if fitted.schema.names is not None:
        model.metadata_props.add(key="feature_names", value=names)
    graph, n_trees = _Graph(model.graph, "forest"), float(len(forest.trees))
    rows = graph.takes("X", TensorProto.DOUBLE, "rows", forest.n_features)
    if forest.has_categorical:
        rows, forest = _with_whole_numbers(graph, rows, forest)
    if fitted.history:
        _give_linked(graph, _add_to_base(graph, rows, forest), fitted.history.loss.link, labels)
    elif labels:
        _give_classes(
            graph, graph.op("Div", _sum_probabilities(graph, rows, forest), n_trees), labels
        )
    elif forest.n_outputs > 1:
        values = graph.op("Div", _sum_probabilities(graph, rows, forest), n_trees, name="values")
        graph.gives(values, TensorProto.DOUBLE, "rows", forest.n_outputs)
    else:
        each = _find_leaves(graph, rows, forest.trees, [t.arrays.value for t in forest.trees])
        total = graph.op("Gather", graph.op("CumSum", each, 1), -1, axis=1)
        graph.gives(graph.op("Div", total, n_trees, name="values"), TensorProto.DOUBLE, "rows")
    return model


def _with_whole_numbers(graph: _Graph, rows: str, forest: Forest) -> tuple[str, Forest]:
    """Add operators that append to each row a copy in which all but whole numbers are missing.

    `rows` names the graph's input. Returns the name of the widened rows, and a forest whose
    categorical splits test the copy. Without it, onnxruntime would take 2.5 for the category 2.

    Each pool adds one more column, in which its categories are replaced by its representative. So a
    pool is in the graph once, and a split lists no more than it does in the tree.
    """
    each_pool = [pool for pools in forest.pools for pool in pools.values()]
    listed = *(tree.members for tree in forest.trees), *each_pool
    if max(np.abs(categories).max(initial=0) for categories in listed) > _LARGEST_CATEGORY:
        raise ValueError(
            f"onnxruntime takes values of categorical_features up to {_LARGEST_CATEGORY:,} in "
            'magnitude. Convert the column with astype("category"), and fit again.'
        )
    limit = float(_LARGEST_CATEGORY)
    is_whole = graph.op("Equal", rows, graph.op("Clip", graph.op("Floor", rows), -limit, limit))
    whole, n_features = graph.op("Where", is_whole, rows, np.nan), forest.n_features
    pooled: list[str] = []
    column_of: dict[Pools, Integers] = defaultdict(lambda: np.arange(n_features, 2 * n_features))
    for pools in forest.pools:
        for feature, pool in pools.items():
            column_of[pools][feature] = 2 * n_features + len(pooled)
            pooled.append(_represented(graph, graph.op("Gather", whole, [feature], axis=1), pool))
    trees = [_testing_columns(tree, column_of[tree.pools]) for tree in forest.trees]
    widened = graph.op("Concat", rows, whole, *pooled, axis=1)
    return widened, Forest(
        trees, 2 * n_features + len(pooled), forest.n_classes, forest.sizes, forest.base
    )


def _represented(graph: _Graph, column: str, pool: Floats) -> str:
    """Add operators that replace a pool's categories by its representative, in a column of whole
    numbers and NaN. Return the name of the result."""
    present = graph.op("Where", graph.op("IsNaN", column), 2.0 * _LARGEST_CATEGORY, column)
    is_pooled = graph.op(
        "LabelEncoder",
        graph.op("Cast", present, to=TensorProto.INT64),
        domain="ai.onnx.ml",
        keys_int64s=pool.astype(np.int64).tolist(),
        values_int64s=[1] * len(pool),
        default_int64=0,
    )
    return graph.op("Where", graph.op("Equal", is_pooled, 1), representative_of(pool), column)


def _testing_columns(tree: Tree, column_of: Integers) -> Tree:
    """Return a copy of a tree whose categorical splits test other columns, given by feature."""
    internal_nodes, features = tree.internal_nodes.copy(), tree.features[tree.is_categorical]
    shifts = 2 * (column_of[features] - features)
    internal_nodes["test"][tree.is_categorical] += shifts.astype(np.uint32)
    return tree._replace(internal_nodes=internal_nodes)


def _add_to_base(graph: _Graph, rows: str, forest: Forest) -> str:
    """Add operators that give a booster's "raw_scores", as (rows, scores). Return that name."""
    assert forest.base is not None
    op = graph.op
    terms = op("Expand", forest.base, op("Concat", op("Shape", rows, end=1), [1, 1], axis=0))
    if forest.trees:
        each = _find_leaves(graph, rows, forest.trees, [t.arrays.value for t in forest.trees])
        by_round = op("Reshape", each, [0, forest.n_rounds, forest.n_outputs])  # 0 keeps the rows.
        terms = op("Concat", terms, by_round, axis=1)
    return op("Gather", op("CumSum", terms, 1), -1, axis=1, name="raw_scores")


def _give_linked(graph: _Graph, scores: str, link: Link, labels: list[np.ndarray]) -> None:
    """Declare a booster's outputs, given its raw scores and, for a classifier, its one output's
    labels. The label comes from the scores, where classes that are nearly tied still differ."""
    if link is Link.LOGIT:  # The first class has the score 0.
        scores = graph.op("Pad", scores, [0, 1, 0, 0])
    if labels:
        _give_classes(graph, graph.op("Softmax", scores, axis=1), labels, ranked_by=scores)
        return
    values = graph.op("Exp", scores) if link is Link.LOG else scores
    graph.gives(graph.op("Squeeze", values, [1], name="values"), TensorProto.DOUBLE, "rows")


def _give_classes(
    graph: _Graph, all_probabilities: str, outputs: list[np.ndarray], ranked_by: str = ""
) -> None:
    """Declare a classifier's outputs, "labels" and "shares", given all its class probabilities.

    `outputs` holds each output's labels. With several, the names end in "_0", "_1" and so on. For
    one output, `ranked_by` may name other numbers than the probabilities to pick the label by.
    """
    start = 0
    for k, labels in enumerate(outputs):
        suffix, stop = f"_{k}" * (len(outputs) > 1), start + len(labels)
        probabilities = graph.op(
            "Slice", all_probabilities, [start], [stop], [1], name=f"shares{suffix}"
        )
        first_best = graph.op("ArgMax", ranked_by or probabilities, axis=1, keepdims=0)
        kind, start = helper.np_dtype_to_tensor_dtype(labels.dtype), stop
        graph.gives(graph.op("Gather", labels, first_best, name=f"labels{suffix}"), kind, "rows")
        graph.gives(probabilities, TensorProto.DOUBLE, "rows", len(labels))


def _as_tensor(classes: np.ndarray) -> np.ndarray:
    """Return class labels in a type that ONNX has: numbers and booleans, or else text."""
    if classes.dtype == object and all(isinstance(x, int | float | np.number) for x in classes):
        numbers = np.array(classes.tolist())
        classes = numbers if numbers.tolist() == classes.tolist() else classes
    if classes.dtype.kind in "biuf":
        return classes.astype(f"{classes.dtype.kind}{min(classes.itemsize, 8)}")
    raw = [x if isinstance(x, bytes) else str(x).encode(errors="backslashreplace") for x in classes]
    return np.array([text.decode(errors="backslashreplace") for text in raw], object)


def _check_size(forest: Forest, other_bytes: int) -> None:
    """Raise ValueError if the forest and `other_bytes` would not fit in an ONNX model.

    The size is estimated before anything is built, and errs by a few percent on the safe side.
    """
    n_trees = len(forest.trees)
    n_leaves = sum(forest.n_leaves) + n_trees + _UNUSED_LEAVES
    # An integer in a list takes a tag, and a byte for every seven bits.
    largest = 1, 1, 1, n_leaves, n_leaves, forest.n_features, n_trees
    per_leaf = 1 + 8 + 8 + sum(1 + (number.bit_length() + 6) // 7 for number in largest)
    n_bytes = per_leaf * n_leaves + other_bytes + 8 * forest.n_outputs + 2**13
    if forest.n_classes or forest.leaf_width > 1:
        n_bytes += 4 * n_leaves + 12 * sum(len(tree.arrays.value) for tree in forest.trees)
    n_bytes += 16 * sum(len(tree.members) for tree in forest.trees)
    n_bytes += sum(13 * len(pool) + 2**10 for pools in forest.pools for pool in pools.values())
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"This model would take about {n_bytes:,} bytes in ONNX, whose limit is {MAX_BYTES:,}. "
            "Fit fewer trees, or smaller ones with min_samples_leaf or max_depth."
        )


def _find_leaves(
    graph: _Graph, rows: str, trees: Sequence[Tree], leaf_values: Sequence[np.ndarray]
) -> str:
    """Add the operator that gives the value of each row's leaf in each tree. Return its name.

    `rows` names the input, and `leaf_values` has a number for each leaf of each tree. The output
    has the shape (rows, trees).

    Leaves and internal nodes are numbered apart, yet onnxruntime before 1.30 takes a root for a
    leaf if its two children have the same number. So a tree of one leaf gets two equal leaves. And
    the numbers of the leaves start at 2, which keeps them above that of a root's inner child.
    """
    name = graph.op("TreeEnsemble", rows, domain="ai.onnx.ml", n_targets=len(trees))
    attributes = graph.proto.node[-1].attribute
    lists = {key: attributes.add(name=key, type=onnx.AttributeProto.INTS).ints for key in _LISTS}
    thresholds, values = [], [np.zeros(_UNUSED_LEAVES)]
    lists["leaf_targetids"].extend([0] * _UNUSED_LEAVES)
    for index, (tree, own_values) in enumerate(zip(trees, leaf_values, strict=True)):
        if tree.n_leaves == 1:
            tree, own_values = _with_a_root(tree), own_values.repeat(2)
        root, first_leaf = len(lists["nodes_featureids"]), len(lists["leaf_targetids"])
        own_thresholds, parts = _tree_lists(tree, root, first_leaf)
        parts |= {"tree_roots": [root], "leaf_targetids": [index] * len(own_values)}
        for key, part in parts.items():
            lists[key].extend(part)
        thresholds.append(own_thresholds)
        values.append(own_values)
    splits, weights = np.concatenate(thresholds), np.concatenate(values, dtype=np.float64)
    is_categorical = np.isnan(splits)
    tensors = {"nodes_splits": np.where(is_categorical, 0.0, splits), "leaf_weights": weights}
    tensors["nodes_modes"] = np.where(is_categorical, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8)
    if is_categorical.any():  # A NaN ends each split's list of categories.
        ended = [np.insert(tree.members, tree.category_runs[1].cumsum(), np.nan) for tree in trees]
        tensors["membership_values"] = np.concatenate(ended)
    for key, array in tensors.items():
        tensor = numpy_helper.from_array(array)
        attributes.add(name=key, type=onnx.AttributeProto.TENSOR).t.CopyFrom(tensor)
    return name


def _with_a_root(tree: Tree) -> Tree:
    """Return a tree of one leaf with a dummy root split added, as if it had two leaves.

    The leaves are left unchanged: the caller gives both sides the same value.
    """
    root = np.zeros(1, INTERNAL_NODE)
    root["left_leaves"] = 1
    return tree._replace(internal_nodes=root)


def _tree_lists(tree: Tree, internal_node: int, leaf: int) -> tuple[Floats, dict[str, list[int]]]:
    """Return a tree's thresholds, and its entries in TreeEnsemble's lists, by attribute name.

    A categorical split's threshold is NaN. The tree's internal nodes are numbered from
    `internal_node` on, and its leaves from `leaf` on.
    """
    nodes = NodeTable(tree.internal_nodes)
    is_leaf = nodes.is_leaf
    node_id = np.where(is_leaf, leaf + is_leaf.cumsum(), internal_node + (~is_leaf).cumsum()) - 1
    left, right = np.flatnonzero(~is_leaf) + 1, nodes.right[~is_leaf]
    # A categorical split is true for its listed categories, which never go with missing values.
    is_swapped = tree.is_categorical & (tree.missing_left == 1)
    left, right = np.where(is_swapped, right, left), np.where(is_swapped, left, right)
    arrays = {
        "nodes_featureids": tree.features,
        "nodes_missing_value_tracks_true": tree.missing_left * ~tree.is_categorical,
        "nodes_truenodeids": node_id[left],
        "nodes_trueleafs": is_leaf[left].view(np.uint8),
        "nodes_falsenodeids": node_id[right],
        "nodes_falseleafs": is_leaf[right].view(np.uint8),
    }
    thresholds = np.where(tree.is_categorical, np.nan, tree.internal_nodes["threshold"])
    return thresholds, {key: array.tolist() for key, array in arrays.items()}


def _sum_probabilities(graph: _Graph, rows: str, forest: Forest) -> str:
    """Add operators that sum the trees' leaf values, and return the name of the result.

    The values are class probabilities, or the means of several outputs, and the result has the
    shape (rows, values). Each leaf lists only the classes that it holds, as in a Tree. A loop adds
    as many trees at a time as keeps its memory small: all of them for a few rows.
    """
    trees, op = [tree.listed(forest.n_outputs) for tree in forest.trees], graph.op
    counts = np.concatenate([np.diff(tree.first) for tree in trees])
    numbers = np.split(np.arange(len(counts)), np.cumsum(forest.n_leaves)[:-1])
    leaves = op("Cast", _find_leaves(graph, rows, forest.trees, numbers), to=TensorProto.INT32)
    n_rows = op("Shape", rows, end=1)
    cells = op("Max", op("Mul", n_rows, int(counts.max())), 1)
    step = op("Max", op("Div", _STEP_CELLS, cells), 1)
    n_steps = op("Squeeze", op("Div", op("Add", step, len(trees) - 1), step))
    zero = numpy_helper.from_array(np.zeros(1))
    zeros = op("ConstantOfShape", op("Concat", n_rows, [forest.n_outputs], axis=0), value=zero)
    total = op("Loop", n_steps, True, zeros)
    body = graph.proto.node[-1].attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
    _add_some_trees(_Graph(body, "step"), leaves, step, trees, counts, forest.n_outputs)
    return total


def _add_some_trees(
    body: _Graph, leaves: str, step: str, trees: list[TreeArrays], counts: Integers, n_classes: int
) -> None:
    """Build the loop body that adds the leaf values of the next `step` trees to the sums.

    `leaves` names each row's leaf in each tree, and `counts` has the length of each leaf's list of
    values. Every list is padded to the longest with entry 0, whose value is zero.
    """
    op, one = body.op, np.int32(1)
    start = op("Mul", body.takes("step_number", TensorProto.INT64), step)
    body.gives(op("Identity", body.takes("goes_on", TensorProto.BOOL)), TensorProto.BOOL)
    sums = body.takes("sums", TensorProto.DOUBLE, "rows", n_classes)
    own = op("Unsqueeze", op("Slice", leaves, start, op("Add", start, step), [1]), [2])

    firsts = body.constant(np.append(1, 1 + counts.cumsum()).astype(np.int32))
    entries = op("Add", op("Gather", firsts, own), np.arange(counts.max(), dtype=np.int32))
    is_listed = op("Less", entries, op("Gather", firsts, op("Add", own, one)))
    entries = op("Flatten", op("Where", is_listed, entries, np.int32(0)), axis=1)

    label = np.concatenate([[0], *(tree.label for tree in trees)], dtype=np.int32)
    probability = np.concatenate([[0.0], *(tree.value for tree in trees)])
    updates = op("Gather", label, entries), op("Gather", probability, entries)
    added = op("ScatterElements", sums, *updates, axis=1, reduction="add")
    body.gives(added, TensorProto.DOUBLE, "rows", n_classes)
