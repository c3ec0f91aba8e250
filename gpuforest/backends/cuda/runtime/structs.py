"""The structs that kernels take by value. Their C declarations are made from these classes.

In C, a name loses its "Device"; `int` is i64 and `float` f64. None is a null pointer.
"""

from typing import Annotated, NamedTuple

from gpuforest.backends.cuda.runtime.buffer import Buffer

I32 = Annotated[int, "i32"]


class DeviceMatrix(NamedTuple):
    """Of float32 or float64. The offset and the strides count elements."""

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
    matrix: DeviceMatrix
    bins: Annotated[Buffer, "const u8*"]  # [row][feature]
    bin_stride: int  # From row to row: a multiple of 8, so that eight bins are one load.
    # [feature][bin]; 0 for the missing bin if the feature has missing values.
    low: Annotated[Buffer | None, "const f64*"] = None
    high: Annotated[Buffer | None, "const f64*"] = None


class DeviceWeights(NamedTuple):
    """A row weighs its draw count, or by_row[row], or its count times by_class[tree][class]."""

    by_row: Annotated[Buffer | None, "const f64*"]
    by_class: Annotated[Buffer | None, "const f64*"] = None
    n_classes: int = 0


class DeviceSample(NamedTuple):
    table: DeviceTable
    weights: DeviceWeights
    entries: Annotated[Buffer, "const Entry*"]


class DeviceRules(NamedTuple):
    """When a node may split, and on what. growth.Plan explains the fields from `orders` on."""

    max_features: I32
    max_depth: I32
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    orders: Annotated[Buffer, "const i32*"]
    # [shuffle][feature], the inverse of each order. Given if all features are drawn.
    places: Annotated[Buffer | None, "const i32*"] = None
    n_orders: I32 = 1
    has_chunks: I32 = 1  # Whether blocks share out the rows of the largest nodes.
    rescale: I32 = 0
    is_centred: I32 = 1
    sum_scale: float = 1.0
    l2: float = 0.0
    signs: Annotated[Buffer | None, "const i32*"] = None  # By feature, of monotonic constraints.
    bounds: Annotated[Buffer | None, "Bounds*"] = None  # By entry of the batch, if there are signs.


class Level(NamedTuple):
    """Large nodes, cut into tiles; the largest also into slabs, whose histograms meet in a slot."""

    nodes: Annotated[Buffer, "Node*"]
    tile_nodes: Annotated[Buffer, "i32*"]
    chunk_nodes: Annotated[Buffer, "i32*"]


class Given(NamedTuple):
    """The split finder's vectors, as a Grouping has them. y and the weights are one column each."""

    y: DeviceMatrix
    weights: DeviceMatrix
    indices: Annotated[Buffer | None, "const i64*"]
    mask: Annotated[Buffer | None, "const u8*"]
    nodes: Annotated[Buffer | None, "const i64*"]
    n_listed: int
    n_classes: int
    drops_weightless: int
    least_y: float
    most: float  # Of y and of a weight.
    least_weight: float  # Of the heaviest row.
    y_copy: Annotated[Buffer | None, "f64*"]
    weights_copy: Annotated[Buffer | None, "f64*"]


class DevicePartitionRows(NamedTuple):
    bins: Annotated[Buffer, "const void*"]
    n_rows: int
    n_features: int
    bin_stride: int  # 0 for four-byte bins.
    y: Annotated[Buffer, "const f64*"]  # This and the next go by row.
    weights: Annotated[Buffer | None, "const f64*"]
    rows: Annotated[Buffer | None, "const u32*"]  # By place. None is every row in order.
    l2: float


class NodeBatch(NamedTuple):
    nodes: Annotated[Buffer, "PartitionNode*"]
    n_nodes: int
    allowed: Annotated[Buffer | None, "const u8*"] = None  # [node][position]


class Slots(NamedTuple):
    """Histograms in global memory: those of the pool, and then spare ones."""

    pool: Annotated[Buffer, "u64*"]
    n_pooled: int
    spare: Annotated[Buffer, "u64*"]


class ClassSums(NamedTuple):
    """What the slabs of nodes add up under a class criterion. See
    kernels/splitters/histogram/class_chunks.cuh."""

    weights: Annotated[Buffer, "u64*"]  # By slab. A node's first has the node's weight.
    histograms: Annotated[Buffer, "u64*"]  # [slab][position][word][bin]


class SortedBatch(NamedTuple):
    """A batch's rows, in the order of one feature's four-byte bins."""

    held: DevicePartitionRows
    batch: NodeBatch
    keys: Annotated[Buffer, "const u64*"]
    order: Annotated[Buffer, "const i64*"]  # Sorts the keys.
    sums: Annotated[Buffer, "i64*"]  # See kernels/finder/sorted.cuh.
    line_words: int


class Queue(NamedTuple):
    """The next level while it is filled."""

    level: Level
    small: Annotated[Buffer, "Node*"]
    counts: Annotated[Buffer, "i32*"]  # One for each of layout.COUNTERS.


class GenericTargets(NamedTuple):
    """What a search on codes needs beside the rules."""

    targets: Annotated[Buffer, "const f64*"]  # [row][output]. A class is its column's number.
    n_outputs: int
    n_columns: int
    output_of: Annotated[Buffer | None, "const i32*"]  # By column. None for regression.
    is_categorical: Annotated[Buffer, "const u8*"]  # By feature.
    is_random: int


class GenericLevel(NamedTuple):
    """A level's large nodes under the search on codes."""

    sample: DeviceSample
    rules: DeviceRules
    generic: GenericTargets
    large: Level
    states: Annotated[Buffer, "GenericNode*"]  # By node.


class Round(NamedTuple):
    """Some positions of each node's draw of features, and the zeroed scratch of their search."""

    first: I32
    n_features: I32
    splits: Annotated[Buffer, "KeySplit*"]  # [node][feature]
    ranges: Annotated[Buffer, "SharedRange*"]  # [slot][feature][bins, keys]
    histograms: Annotated[Buffer, "u64*"]  # [slot][feature][term][code]
    # For absolute error: [slab][feature][code], and [slot][feature][missing side][code][side].
    chunk_weights: Annotated[Buffer | None, "u64*"] = None
    lower_halves: Annotated[Buffer | None, "LowerHalf*"] = None


class Marks(NamedTuple):
    """By entry. A branch's `left_leaves` holds its start until leaves are numbered."""

    is_leaf: Annotated[Buffer, "u8*"]
    buffer: Annotated[Buffer, "u8*"]
    internal_nodes: Annotated[Buffer, "InternalNode*"]
    left_turns: Annotated[Buffer, "i32*"]  # From the root to the branch; -1 where a tree starts.


class LeafRows(NamedTuple):
    even: Annotated[Buffer, "const Entry*"]
    odd: Annotated[Buffer, "const Entry*"]
    buffer: Annotated[Buffer, "const u8*"]
    starts: Annotated[Buffer, "const i32*"]
    n_leaves: int
    tree_starts: Annotated[Buffer, "const i32*"]
    n_trees: int


class LeafArrays(NamedTuple):
    """As in TreeArrays."""

    n_rows: Annotated[Buffer, "u32*"]
    weight: Annotated[Buffer, "f64*"]
    value: Annotated[Buffer, "f64*"]
    variance: Annotated[Buffer, "f64*"]
    first: Annotated[Buffer | None, "const i32*"]  # None for regression.
    label: Annotated[Buffer, "u16*"]


class DeviceDraws(NamedTuple):
    n_rows: int
    n_draws: int
    cumulative: Annotated[Buffer | None, "const i64*"]  # None if all rows are equally likely.
    seeds: Annotated[Buffer | None, "const u64*"] = None
    n_trees: int = 0

    def of_trees(self, seeds: Buffer) -> "DeviceDraws":
        return self._replace(seeds=seeds, n_trees=len(seeds))


class DeviceStrays(NamedTuple):
    """Cells of a watched feature that equal none of its edges. `n_found` may pass `room`."""

    watch: Annotated[Buffer, "const u8*"]
    n_found: Annotated[Buffer, "u64*"]
    room: int
    places: Annotated[Buffer, "i32*"]
    values: Annotated[Buffer, "f64*"]


class DeviceTrees(NamedTuple):
    """Trees end to end. Each has as many branches as leaves, the last unused."""

    starts: Annotated[Buffer, "const i32*"]
    n_trees: I32
    internal_nodes: Annotated[Buffer, "const InternalNode*"]
    value: Annotated[Buffer, "const f64*"]
    first: Annotated[Buffer | None, "const i32*"]  # From the start of `value`; None for regression.
    label: Annotated[Buffer, "const u16*"]
    n_outputs: int
    members: Annotated[Buffer | None, "const f64*"] = None  # Runs count from the start of this.

    @property
    def defines(self) -> dict[str, int]:
        """Of the kernels that walk them."""
        return {} if self.members is None else {"HAS_CATEGORICAL": 1}

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self if isinstance(field, Buffer))


class Attributions(NamedTuple):
    """Contributions or SHAP values."""

    data: Annotated[Buffer, "f64*"]  # [row][feature][output]
    n_rows: int
    n_features: int
    n_outputs: int


class Stacks(NamedTuple):
    """The scratch of SHAP walks. The last index of each is the thread."""

    forks: Annotated[Buffer, "Fork*"]  # [level]
    pauses: Annotated[Buffer, "Pause*"]
    # [level][quad]: the odds of reaching the branch times the point's weight; a child's mean leaf.
    reach: Annotated[Buffer, "f64*"]
    expected: Annotated[Buffer, "f64*"]
    n_quads: I32


class WalkSums(NamedTuple):
    """What some SHAP walks add to their trees' features."""

    data: Annotated[Buffer, "f64*"]  # [slot][thread]
    first_walk: int
    n_threads: int  # QUAD for each row of each walk.


class Terms(NamedTuple):
    """The scratch of SHAP values that go by levels. See model/explain/junctions.py."""

    # [tree][term][thread]: as in Stacks, but of the junction itself.
    reach: Annotated[Buffer, "f64*"]
    expected: Annotated[Buffer, "f64*"]
    ways: Annotated[Buffer, "u8*"]  # [tree][junction][thread], with room for n_terms junctions.
    n_terms: I32  # The most of a tree.
    width: I32  # The threads of a junction: QUAD for each row.


class DeviceTargets(NamedTuple):
    """As KeptTargets."""

    trees: Annotated[Buffer, "const TreeTargets*"]
    n_trees: int
    values: Annotated[Buffer, "const f64*"]
    n_values: int


class DeviceScoring(NamedTuple):
    """As protocol.Scoring. The weights are one column, whose data is None if they are equal."""

    y: DeviceMatrix
    is_for_classes: int
    y_unit: float
    weights: DeviceMatrix
    weight_unit: float
    scale: float
    group_of: Annotated[Buffer, "const i32*"]
    n_groups: int
    acceptance: Annotated[Buffer | None, "const u32*"]


class Members(NamedTuple):
    """The reference rows in each leaf."""

    rows: Annotated[Buffer, "i32*"]
    starts: Annotated[Buffer, "const i32*"]  # By leaf, across the trees; then where the last ends.
    tree_starts: Annotated[Buffer, "const i64*"]
    n_rows: int
    n_trees: int
