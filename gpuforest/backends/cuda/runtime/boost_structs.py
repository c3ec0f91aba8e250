"""The structs that the booster's kernels take by value. structs.py says how to read them."""

from typing import Annotated, NamedTuple

from gpuforest.backends.cuda.runtime.buffer import Buffer
from gpuforest.backends.cuda.runtime.structs import I32


class DeviceLoss(NamedTuple):
    """A booster's loss. `BoostingPlan` explains the fields that `Loss` does not have."""

    kind: I32
    n_scores: I32
    power: float
    quantile: float
    above: float
    below: float
    least_size: float


class ScoredRows(NamedTuple):
    """The training rows or the validation rows of a booster, with their raw scores."""

    bins: Annotated[Buffer, "const u8*"]  # [row][feature]
    bin_stride: I32
    n_rows: I32
    y: Annotated[Buffer, "const f64*"]
    weights: Annotated[Buffer | None, "const f64*"]  # Times their unit.
    scores: Annotated[Buffer, "f64*"]  # [score][row]


class DeviceBoostingRules(NamedTuple):
    """How a booster's trees grow. `BoostingRules` and `BoostingPlan` explain most fields."""

    learning_rate: float
    l2: float
    min_hessian: float
    max_step: float
    max_features: float
    category_penalty: float
    weight_unit: float
    seed: Annotated[int, "u64"]
    seen_below: Annotated[int, "u64"]
    n_features: I32
    max_splits: I32  # Of a tree that grows best first. It is 0 if all splits are taken.
    max_depth: I32
    min_samples_leaf: I32
    max_path_features: I32
    wide_bits: I32
    packed_bits: I32
    may_narrow: I32
    refits: I32
    has_unit_hessians: I32  # If so, they are counted and not summed.
    n_orders: I32
    n_groups: I32
    orders: Annotated[Buffer | None, "const i32*"]  # None if nodes take all allowed features.
    interactions: Annotated[Buffer | None, "const u8*"]  # [group][feature]
    signs: Annotated[Buffer | None, "const i32*"]
    is_categorical: Annotated[Buffer | None, "const u8*"]
    thresholds: Annotated[Buffer, "const f64*"]  # [feature][bin]: of the split after that bin.


class Capacities(NamedTuple):
    """How much memory each tree of a batch has."""

    n_nodes: I32
    n_expansions: I32  # Of one step.
    n_speculative: I32  # Expansions that may turn out not to be needed, in a whole tree.
    n_kept_slots: I32  # Each search of a step also has a spare slot, after these.


class TreeMemory(NamedTuple):
    """The memory of the trees that grow together. The first index of each buffer is the tree."""

    states: Annotated[Buffer, "TreeState*"]
    # By training row.
    gradients: Annotated[Buffer, "f64*"]
    hessians: Annotated[Buffer, "f64*"]
    entries: Annotated[Buffer, "u64*"]  # [buffer][entry]. Each is a SeenRow.
    leaves: Annotated[Buffer, "i32*"]  # Its bits are inverted if the tree does not see the row.
    # By node.
    nodes: Annotated[Buffer, "GrowingNode*"]
    routes: Annotated[Buffer, "Route*"]
    masks: Annotated[Buffer | None, "u32*"]  # [node][word]
    priorities: Annotated[Buffer, "u32*"]
    queue: Annotated[Buffer, "QueuedLeaf*"]
    leaf_sums: Annotated[Buffer, "LeafSums*"]
    finished: Annotated[Buffer, "BoostedNode*"]
    # The work of one step.
    expansions: Annotated[Buffer, "Expansion*"]
    searches: Annotated[Buffer, "NodeSearch*"]
    allowed: Annotated[Buffer | None, "u8*"]  # [search][feature]
    splits: Annotated[Buffer, "FeatureSplit*"]  # [search][feature]
    split_masks: Annotated[Buffer | None, "u32*"]  # [search][feature][word]
    # [search][plane][bin][feature], with as many features as a row has bytes. Zeros between steps.
    planes: Annotated[Buffer, "u64*"]
    # The histograms: [slot][feature][cell].
    slot_sums: Annotated[Buffer, "SumPair*"]
    slot_counts: Annotated[Buffer, "i32*"]


class Boosting(NamedTuple):
    """All that the kernels need to grow a batch of trees. The grid's second index is the tree."""

    loss: DeviceLoss
    rules: DeviceBoostingRules
    rows: ScoredRows
    capacities: Capacities
    memory: TreeMemory
    n_complete: Annotated[Buffer, "i32*"]  # One counter, of the trees that have stopped growing.


class QuantileMemory(NamedTuple):
    """The memory in which the quantiles of a batch's leaves are selected."""

    selections: Annotated[Buffer, "Selection*"]  # [tree][node][2]
    weights: Annotated[Buffer, "u64*"]  # [tree][node][2][copy][digit]. Zeros between passes.
    n_copies: I32
    digit_bits: I32


class CategoryLists(NamedTuple):
    """The categories that a table has seen, with their bins. Features lie end to end."""

    starts: Annotated[Buffer, "const i64*"]  # By feature; then where the last ends.
    values: Annotated[Buffer, "const f64*"]
    bins: Annotated[Buffer, "const u8*"]
