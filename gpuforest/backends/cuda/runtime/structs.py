"""The structs that kernels take by value. Their C declarations are made from these classes.

In C, a name loses its "Device"; `int` is i64 and `float` f64. None is a null pointer. A comment
such as [row][feature] gives the shape of a flat buffer, in C order.
"""

from typing import Annotated, NamedTuple

from gpuforest.backends.cuda.runtime.buffer import Buffer

I32 = Annotated[int, "i32"]


class DeviceMatrix(NamedTuple):
    """A strided matrix of float32 or float64. The offset and the strides count elements."""

    data: Annotated[Buffer | None, "const void*"]
    offset: int
    row_stride: int
    feature_stride: int
    n_rows: int
    n_features: int
    is_double: I32

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features


class DeviceTable(NamedTuple):
    """A binned table on the device: the values, their bins, and the min and max of each bin."""

    matrix: DeviceMatrix
    bins: Annotated[Buffer, "const u8*"]  # [row][feature]
    bin_stride: int  # From row to row: a multiple of 8, so that eight bins are one load.
    # The min and max value in each bin, as [feature][bin]. Both are 0 for the missing bin if the
    # feature has missing values.
    low: Annotated[Buffer | None, "const f64*"] = None
    high: Annotated[Buffer | None, "const f64*"] = None


class DeviceWeights(NamedTuple):
    """The weights of a batch's entries.

    An entry weighs by_row[row] if that is given, or its count of draws times by_class[tree][class]
    if that is given, and otherwise its count of draws.
    """

    by_row: Annotated[Buffer | None, "const f64*"]
    by_class: Annotated[Buffer | None, "const f64*"] = None
    n_classes: int = 0


class DeviceSample(NamedTuple):
    """The sampled rows of a batch of trees, with the table and weights that they refer to."""

    table: DeviceTable
    weights: DeviceWeights
    entries: Annotated[Buffer, "const Entry*"]


class DeviceRules(NamedTuple):
    """When a node may split, and on what.

    `backends.protocol.Rules` explains the first five fields, and `Plan` in backends/growth.py
    explains `orders`, `rescale` and `sum_scale`.
    """

    max_features: I32
    max_depth: I32
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    orders: Annotated[Buffer, "const i32*"]
    # Each feature's position in each of the `orders`, as [shuffle][feature]. It is given only if
    # all features are drawn.
    positions: Annotated[Buffer | None, "const i32*"] = None
    n_orders: I32 = 1
    has_chunks: I32 = 1  # Whether the largest nodes are divided into chunks, one for each block.
    rescale: I32 = 0
    is_centred: I32 = 1
    sum_scale: float = 1.0
    l2: float = 0.0
    signs: Annotated[Buffer | None, "const i32*"] = None  # By feature, of monotonic constraints.
    bounds: Annotated[Buffer | None, "Bounds*"] = None  # By entry of the batch, if there are signs.
    is_categorical: Annotated[Buffer | None, "const u8*"] = None  # By feature, if any is.
    # The masks of the batch's categorical splits, in any order, and a counter of them: see
    # kernels/split/categories.cuh.
    category_masks: Annotated[Buffer | None, "u32*"] = None
    n_category_masks: Annotated[Buffer | None, "i32*"] = None


class Level(NamedTuple):
    """The large nodes of one level of a batch of trees.

    Every node is divided into tiles. The largest are also divided into chunks, whose histograms are
    added up in the node's slot.
    """

    nodes: Annotated[Buffer, "Node*"]
    tile_nodes: Annotated[Buffer, "i32*"]  # The index of each tile's node.
    chunk_nodes: Annotated[Buffer, "i32*"]  # The index of each chunk's node.


class GroupingVectors(NamedTuple):
    """The split finder's vectors, as a `Grouping` has them, and the limits that they must keep.

    y and the weights are matrices of one column. The weights' data is None if there are none.
    """

    y: DeviceMatrix
    weights: DeviceMatrix
    indices: Annotated[Buffer | None, "const i64*"]  # The rows to use, if they are listed.
    mask: Annotated[Buffer | None, "const u8*"]  # By row: whether to use it.
    nodes: Annotated[Buffer | None, "const i64*"]  # By row: its node, or -1.
    n_listed: int  # The number of indices, or else of rows.
    n_classes: int
    drops_weightless: int
    least_y: float
    max_magnitude: float  # The greatest valid y, and the greatest valid weight.
    least_weight: float  # The heaviest row must weigh at least this.
    # If these are given, the kernel fills them with float64 copies of y and the weights.
    y_copy: Annotated[Buffer | None, "f64*"]
    weights_copy: Annotated[Buffer | None, "f64*"]


class DevicePartitionRows(NamedTuple):
    """The rows of the split finder's partition, with their bins, targets and weights."""

    bins: Annotated[Buffer, "const void*"]
    n_rows: int
    n_features: int
    bin_stride: int  # 0 for four-byte bins.
    # y and the weights are indexed by the row's number in the table.
    y: Annotated[Buffer, "const f64*"]
    weights: Annotated[Buffer | None, "const f64*"]
    # The partition's rows, node after node. None stands for every row in order.
    rows: Annotated[Buffer | None, "const u32*"]
    l2: float


class NodeBatch(NamedTuple):
    """The split finder's nodes that one launch works on, and the features that each may use."""

    nodes: Annotated[Buffer, "PartitionNode*"]
    n_nodes: int
    allowed: Annotated[Buffer | None, "const u8*"] = None  # [node][position]


class Slots(NamedTuple):
    """The split finder's histograms in global memory.

    The first `n_pooled` slots are those of the histogram cache, and the rest are spare ones.
    """

    pool: Annotated[Buffer, "u64*"]
    n_pooled: int
    spare: Annotated[Buffer, "u64*"]


class ClassSums(NamedTuple):
    """What the chunks of large nodes add up under a class criterion.

    See kernels/splitters/histogram/class_chunks.cuh.
    """

    # By chunk. The item of a node's first chunk has the weight of the whole node.
    weights: Annotated[Buffer, "u64*"]
    histograms: Annotated[Buffer, "u64*"]  # [chunk][position][word][bin]


class SortedBatch(NamedTuple):
    """The rows of a batch of the split finder's nodes, sorted by a feature's four-byte bins."""

    partition_rows: DevicePartitionRows
    batch: NodeBatch
    keys: Annotated[Buffer, "const u64*"]
    order: Annotated[Buffer, "const i64*"]  # Sorts the keys.
    sums: Annotated[Buffer, "i64*"]  # See kernels/finder/sorted.cuh.
    line_words: int  # The length of one tile's line of running sums in `sums`.


class Queue(NamedTuple):
    """The nodes of the next level, which kernels append as they split those of this one."""

    level: Level  # The large nodes.
    small: Annotated[Buffer, "Node*"]
    counts: Annotated[Buffer, "i32*"]  # One for each of layout.COUNTERS.


class GenericTargets(NamedTuple):
    """What the generic splitter needs beside the rules.

    It keeps `n_columns` sums: one for each output in regression, and otherwise one for each class
    of each output.
    """

    # [row][output]. A class is given as the index of its sum.
    targets: Annotated[Buffer, "const f64*"]
    n_outputs: int
    n_columns: int
    # The output to which each sum belongs. None for regression.
    output_of: Annotated[Buffer | None, "const i32*"]
    is_random: int


class GenericLevel(NamedTuple):
    """The large nodes of one level, with all that the generic splitter's kernels need."""

    sample: DeviceSample
    rules: DeviceRules
    generic: GenericTargets
    large: Level
    states: Annotated[Buffer, "GenericNode*"]  # By node.


class Round(NamedTuple):
    """The features that the generic splitter searches at once, and zeroed scratch for them.

    They are the `n_features` from position `first` on in each node's draw of features.
    """

    first: I32
    n_features: I32
    splits: Annotated[Buffer, "KeySplit*"]  # [node][feature]
    ranges: Annotated[Buffer, "SharedRange*"]  # [slot][feature][bins, keys]
    histograms: Annotated[Buffer, "u64*"]  # [slot][feature][term][bin]
    # For absolute error: [chunk][feature][bin], and [slot][feature][missing side][bin][side].
    chunk_weights: Annotated[Buffer | None, "u64*"] = None
    lower_halves: Annotated[Buffer | None, "LowerHalf*"] = None


class Marks(NamedTuple):
    """The finished nodes of a batch of trees, in arrays that have an item for each entry.

    A leaf is marked at its first entry, and an internal node at the first entry of its right child.
    Until the leaves are numbered, an internal node's `left_leaves` holds its own first entry.
    """

    is_leaf: Annotated[Buffer, "u8*"]
    buffer: Annotated[Buffer, "u8*"]  # Which of the two buffers holds the leaf's entries.
    internal_nodes: Annotated[Buffer, "InternalNode*"]
    # The left turns on the path from the root to the internal node; -1 where a tree starts.
    left_turns: Annotated[Buffer, "i32*"]


class LeafRows(NamedTuple):
    """Where the entries of each leaf of a grown batch are."""

    # The two buffers between which entries move: those of nodes at even depths, and at odd ones.
    even: Annotated[Buffer, "const Entry*"]
    odd: Annotated[Buffer, "const Entry*"]
    buffer: Annotated[Buffer, "const u8*"]  # As in `Marks`.
    starts: Annotated[Buffer, "const i32*"]  # Each leaf's first entry; then where the last ends.
    n_leaves: int
    tree_starts: Annotated[Buffer, "const i32*"]  # Likewise for each tree.
    n_trees: int


class LeafArrays(NamedTuple):
    """The leaves of a batch of trees. The fields are those of `TreeArrays`."""

    n_rows: Annotated[Buffer, "u32*"]
    weight: Annotated[Buffer, "f64*"]
    value: Annotated[Buffer, "f64*"]
    variance: Annotated[Buffer, "f64*"]
    first: Annotated[Buffer | None, "const i32*"]  # None for regression.
    label: Annotated[Buffer, "u16*"]


class DeviceDraws(NamedTuple):
    """A `Bootstrap` on the device, and the seeds of the trees that draw rows by it."""

    n_rows: int
    n_draws: int
    cumulative: Annotated[Buffer | None, "const i64*"]  # None if all rows are equally likely.
    seeds: Annotated[Buffer | None, "const u64*"] = None
    n_trees: int = 0

    def of_trees(self, seeds: Buffer) -> "DeviceDraws":
        """Return the same bootstrap for the trees that have these seeds."""
        return self._replace(seeds=seeds, n_trees=len(seeds))


class DeviceStrays(NamedTuple):
    """A list of the values that the binning's sample missed: see backends/binning/quantize.py.

    A value is listed if its feature is watched and it equals none of that feature's edges.
    """

    # Whether each of the features that are being binned is watched.
    watch: Annotated[Buffer, "const u8*"]
    n_found: Annotated[Buffer, "u64*"]  # One counter. It may pass the capacity.
    capacity: int  # The capacity of the two lists below.
    positions: Annotated[Buffer, "i32*"]  # Of each value's feature, among those being binned.
    values: Annotated[Buffer, "f64*"]


class DeviceTrees(NamedTuple):
    """Some trees whose arrays lie end to end on the device.

    Each tree has as many items of `internal_nodes` as leaves. Its last one is unused.
    """

    starts: Annotated[Buffer, "const i32*"]  # Each tree's first leaf; then where the last ends.
    n_trees: I32
    internal_nodes: Annotated[Buffer, "const InternalNode*"]
    value: Annotated[Buffer, "const f64*"]
    first: Annotated[Buffer | None, "const i32*"]  # From the start of `value`; None for regression.
    label: Annotated[Buffer, "const u16*"]
    n_outputs: int
    # The categories that categorical splits list. A split's offset counts from the start of this.
    members: Annotated[Buffer | None, "const f64*"] = None
    pools: Annotated[Buffer | None, "const f64*"] = None  # The `Pools.runs` that the trees share.

    @property
    def defines(self) -> dict[str, int]:
        """The defines of the kernels that send rows down these trees."""
        return {} if self.members is None else {"HAS_CATEGORICAL": 1}

    @property
    def nbytes(self) -> int:
        """The device memory that the trees' buffers take."""
        return sum(field.nbytes for field in self if isinstance(field, Buffer))


class Attributions(NamedTuple):
    """The contributions or SHAP values of some rows."""

    data: Annotated[Buffer, "f64*"]  # [row][feature][output]
    n_rows: int
    n_features: int
    n_outputs: int


class Stacks(NamedTuple):
    """The scratch of SHAP walks. The last index of each is the thread."""

    forks: Annotated[Buffer, "Fork*"]  # [level]
    pauses: Annotated[Buffer, "Pause*"]
    # Both are [level][quad][thread]. `reach` is the odds of reaching the internal node, times the
    # integration point's weight. `expected` is a child's expected leaf value.
    reach: Annotated[Buffer, "f64*"]
    expected: Annotated[Buffer, "f64*"]
    n_quads: I32


class WalkSums(NamedTuple):
    """What some SHAP walks add to each feature that their trees test."""

    data: Annotated[Buffer, "f64*"]  # [the feature's slot in its tree][thread]
    first_walk: int
    n_threads: int  # QUAD for each row of each walk.


class JunctionTerms(NamedTuple):
    """The scratch of SHAP values that are computed level by level.

    See model/explain/junctions.py for junctions and their terms.
    """

    # [tree][term][thread]: as in Stacks, but of the junction itself.
    reach: Annotated[Buffer, "f64*"]
    expected: Annotated[Buffer, "f64*"]
    # The row's way at each junction, as [tree][junction][thread], with space for n_terms junctions.
    ways: Annotated[Buffer, "u8*"]
    n_terms: I32  # The most terms that any tree has.
    width: I32  # The threads of a junction: QUAD for each row.


class DeviceTargets(NamedTuple):
    """A forest's `KeptTargets` on the device."""

    trees: Annotated[Buffer, "const TreeTargets*"]
    n_trees: int
    values: Annotated[Buffer, "const f64*"]
    n_values: int


class DeviceScoring(NamedTuple):
    """A `Scoring` of backends/protocol.py on the device.

    The weights are a matrix of one column, whose data is None if all rows weigh the same.
    """

    y: DeviceMatrix
    is_for_classes: int
    y_unit: float
    weights: DeviceMatrix
    weight_unit: float
    scale: float
    group_of: Annotated[Buffer, "const i32*"]
    n_groups: int
    acceptance: Annotated[Buffer | None, "const u32*"]


class ReferenceRows(NamedTuple):
    """The reference rows of `similar_rows`, listed leaf by leaf for all trees."""

    rows: Annotated[Buffer, "i32*"]
    starts: Annotated[Buffer, "const i32*"]  # By leaf, across the trees; then where the last ends.
    tree_starts: Annotated[Buffer, "const i64*"]  # The number of each tree's first leaf.
    n_rows: int
    n_trees: int
