// Growing small subtrees for one output, a block for each: see split/subtree.cuh. CPU twins:
// cpu/splitters/histogram/small.py and cpu/splitters/random/search.py.
//
// For any statistic but the plain sum, Blackwell's compiler needs more registers than three blocks would leave. So does
// every compiler for classes with both constraints and categories.
#define HAS_ALL_RULES (STATISTIC == OF_CLASSES && IS_MONOTONIC && HAS_CATEGORICAL)
#define IS_HUNGRY (HAS_ALL_RULES || (STATISTIC != OF_SUM && __CUDA_ARCH__ >= 1000))
#define MIN_BLOCKS (IS_HUNGRY ? 2 : 3)
#include "split/scoring.cuh"
#include "split/subtree.cuh"
#include "split/small_node.cuh"
// A header is inlined where it first appears, so those that both searches use come before the #if.
#if IS_RANDOM
#include "splitters/random/small.cuh"
#else
#include "splitters/histogram/small.cuh"
#endif

// Give each node of a subtree's current level its fixed-point scale, search it, and return the best split of this
// thread's node. Its n_left is 0 if there is none. Whole block.
DEVICE Tag search_nodes(
    Subtree& subtree, Scratch& scratch, const Table& table, const Weights& weights, const Rules& rules,
    i32 tree, Span node
) {
    SubtreeNode& state = subtree.state_of(node);
    Entry entry = {};
    Scale scale = {};
    f64 weight = 1.0;
    if (node.size() > 1) {
        entry = subtree.entries[thread()], scale = {state.centre, state.unit, 1.0, 1.0, 1.0};
        if (KIND != PACKED) weight = weight_of(weights, entry, tree);
    }
    const Extremes extremes = segment_reduce(extremes_of(entry.y, weight), Sum(), node);
    if (extremes.low == extremes.high) node = alone();
    const i32* features = nullptr;
    u64 key = 0;
    if (node.size() > 1) {
        scale = settle_scale(rules, scale, extremes, node.size());
        if (thread() == node.start) state.centre = scale.centre, state.unit = scale.unit;
        key = state.key, features = draw_of(rules, key, table.matrix.n_features).features(rules);
    }
    Bounds bounds = {};
#if IS_MONOTONIC
    if (node.size() > 1) bounds = state.bounds;
#endif
#if KIND == CLASSES
    const NodeSums node_sums(scratch, node, entry, integer_weight_of(weight, scale));
#else
    const NodeSums node_sums(scratch, node, node.size() > 1 ? sums_of(entry, weights, tree, scale) : Sums{});
#endif
    const RowInNode own_row = {node, entry.row, key, scale, features, Limits(bounds, scale)};
    const Standing top = choose_split(scratch, table, rules, node_sums, own_row);
    return Tag::of(top.gain == ordered(no_gain()) ? 0 : top.tag);
}

// Return the bounds of the child to which this thread's row goes, on `side` of its node's split. They are the node's
// own unless the split is constrained. Whole block.
DEVICE Bounds bounds_after(
    const Scratch& scratch, const Matrix& matrix, const Rules& rules, const Tag& split, const SubtreeNode& state,
    Span node, i32 side
) {
#if IS_MONOTONIC
    i32 sign = 0;
    if (split.n_left) {
        sign = sign_of(rules, draw_of(rules, state.key, matrix.n_features).features(rules)[split.position]);
    }
    if (sign) sign = sign_of_split(sign, scratch.threshold(split, node) == INFINITY_KEY);
    if (!__syncthreads_or(sign)) return state.bounds;
    if (sign == 0) node = alone();
    const Sums own = scratch.sums[0][thread()];
    const Sums total = segment_reduce(own, Sum(), node), left = segment_reduce(side ? Sums{} : own, Sum(), node);
    if (sign == 0) return state.bounds;
    const Scale scale = {state.centre, state.unit, 1.0, rules.rescale ? 1.0 : rules.sum_scale, 1.0};
    return child_bounds(state.bounds, sign, middle_of(scale, left, total), side);
#else
    return {};
#endif
}

// Grow the whole subtree of each small node in `nodes`, and record its nodes in `marks`. Grid: small nodes.
KERNEL grow_small(
    Table table, Weights weights, Rules rules, const Node* nodes, Entry* even, Entry* odd, Marks marks
) {
    __shared__ Subtree subtree;
    __shared__ Scratch scratch;
    const Node& root = nodes[blockIdx.x];
    const auto search = [&](Span node) {
        return search_nodes(subtree, scratch, table, weights, rules, root.tree, node);
    };
    const auto bound = [&](const Tag& split, const SubtreeNode& state, Span node, i32 side) {
        return bounds_after(scratch, table.matrix, rules, split, state, node, side);
    };
    grow_subtree(subtree, scratch, table, rules, root, even, odd, marks, search, bound);
}
