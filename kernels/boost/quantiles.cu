// Refitting each leaf to a weighted quantile of its rows' residuals. These kernels do nothing while a tree of the batch
// is still growing. CPU twin: cpu/boost/quantiles.py.
//
// A leaf's value is halfway between two residuals, each the first to reach some cumulative weight. Each is *selected*
// digit by digit, from the top of its ordered key. A pass sums the weights of the rows that have the digits found so
// far, by their next digit. With decimal digits, for the key that reaches a weight of 4 among rows of weight 1:
//
//     keys       12  31  35  38  70
//     pass 1     digit 1: 1, digit 3: 3, digit 7: 1      The prefix is 3, and a weight of 3 remains.
//     pass 2     digit 1: 1, digit 5: 1, digit 8: 1      The key is 38.
//
// While both selections have the same prefix, only the first one's weights are summed.
#include "boost/rounding.cuh"
#include "split/bounds.cuh"

constexpr u64 SIGN_BIT = 1ULL << 63;

DEVICE Selection* selections_of(const Tree& tree, const QuantileMemory& memory, u32 node) {
    return memory.selections + 2 * ((u64)blockIdx.y * tree.n_nodes() + node);
}

// Return one copy of a selection's weights by digit. Blocks use different copies, so that fewer add to one word.
DEVICE u64* weights_of(const Tree& tree, const QuantileMemory& memory, u32 node, i32 which, u32 copy) {
    const u64 selection = 2 * ((u64)blockIdx.y * tree.n_nodes() + node) + which;
    return memory.weights + ((selection * memory.n_copies + copy) << memory.digit_bits);
}

DEVICE bool is_first_digit(const QuantileMemory& memory, i32 shift) { return shift + memory.digit_bits == 64; }

// Add the weight of each row that is still in a selection to its digit, which starts at bit `shift` of its key.
//
// Grid: a thread for each training row.
KERNEL weigh_digits(Boosting job, QuantileMemory memory, i32 shift) {
    const Tree tree = {job};
    const i64 row = grid_thread();
    if (!tree.is_batch_complete() || row >= tree.n_rows()) return;
    const i32 leaf = tree.leaves()[row];
    if (leaf < 0) return;
    const u64 digits = (ordered(job.rows.y[row] - tree.scores_of(job.rows)[row]) ^ SIGN_BIT) >> shift;
    const Selection* selections = selections_of(tree, memory, leaf);
    const u64 prefix = digits >> memory.digit_bits;
    const i32 which = !is_first_digit(memory, shift) && prefix != selections[0].prefix;
    if (which && prefix != selections[1].prefix) return;
    u64* weights = weights_of(tree, memory, leaf, which, blockIdx.x % memory.n_copies);
    const u64 weight = wide_weight(job.rules, weight_of(job.rows, row));
    atomicAdd(weights + (digits - (prefix << memory.digit_bits)), weight);
}

// Return the cumulative weight that a leaf's lower residual (`which` is 0) or its upper one must reach.
DEVICE i64 goal_of(f64 quantile, i64 total, i32 which) {
    const i64 goal = (i64)(quantile * (f64)total), slack = total >> QUANTILE_SLACK_SHIFT;
    return which ? lesser(goal + slack + 1, total) : greater(goal - slack, 1LL);
}

// Append to each selection the digit at which its weight is reached. After the last, write the leaf's value.
//
// Grid: the nodes that a tree has room for. A thread takes one digit.
KERNEL pick_digits(Boosting job, QuantileMemory memory, i32 shift) {
    const Tree tree = {job};
    const i32 node = blockIdx.x;
    if (!tree.is_batch_complete() || node >= tree.state().progress.n_nodes || !tree.leaf_sums()[node].count) return;
    Selection* selections = selections_of(tree, memory, node);
    Selection found[2];
    i64 weight = 0;
#pragma unroll
    for (i32 which = 0; which < 2; which++) {
        const Selection begun = {0, goal_of(job.loss.quantile, tree.leaf_sums()[node].weight, which)};
        found[which] = is_first_digit(memory, shift) ? begun : selections[which];
    }
    const bool is_shared = found[0].prefix == found[1].prefix;
#pragma unroll
    for (i32 which = 0; which < 2; which++) {
        if (which == 0 || !is_shared) {
            weight = 0;
            for (i32 copy = 0; copy < memory.n_copies && thread() < 1 << memory.digit_bits; copy++) {
                u64& own = weights_of(tree, memory, node, which, copy)[thread()];
                weight += own, own = 0;
            }
        }
        i64 total;
        const i64 through = block_scan(weight, total), rest = found[which].weight - (through - weight);
        const i32 digit = __syncthreads_count(through < found[which].weight);
        found[which] = {found[which].prefix << memory.digit_bits | digit, rest};
        if (thread() == digit) selections[which] = found[which];
    }
    if (shift || thread()) return;
    const f64 low = unordered(found[0].prefix ^ SIGN_BIT), high = unordered(found[1].prefix ^ SIGN_BIT);
    tree.finished()[node].value = job.rules.learning_rate * (low * 0.5 + high * 0.5);
}

// Return whether this thread's node is an internal one at this depth, in a batch that is complete.
DEVICE bool is_internal_at(const Tree& tree, i32 depth) {
    const i64 i = grid_thread();
    return tree.is_batch_complete() && i < tree.state().progress.n_nodes && tree.nodes()[i].depth == depth
        && tree.finished()[i].left;
}

// Give the internal nodes of one level the weighted mean of their leaves. The levels are taken from the bottom up, and
// then from the top down by `bound_level`, so that refitted leaves obey the monotonic constraints.
//
// Grid: a thread for each node that a tree has room for.
KERNEL average_level(Boosting job, i32 depth) {
    const Tree tree = {job};
    if (!is_internal_at(tree, depth)) return;
    BoostedNode& own = tree.finished()[grid_thread()];
    const BoostedNode &left = tree.finished()[own.left], &right = tree.finished()[own.right];
    own.weight = left.weight + right.weight;
    own.value = left.value + (right.value - left.value) * (right.weight / own.weight);
}

// Bound the children of one level's constrained splits at the middle between their means, and clamp those that are
// leaves.
//
// Grid: a thread for each node that a tree has room for.
KERNEL bound_level(Boosting job, i32 depth) {
    const Tree tree = {job};
    if (!is_internal_at(tree, depth)) return;
    const GrowingNode& node = tree.nodes()[grid_thread()];
    const Part<BoostedNode> children = tree.finished() + node.left;
    const f64 middle = clamped(children[0].value * 0.5 + children[1].value * 0.5, node.bounds.lower, node.bounds.upper);
    for (i32 side = 0; side < 2; side++) {
        const Bounds own = tree.nodes()[node.left + side].bounds = child_bounds(node.bounds, node.sign, middle, side);
        if (!children[side].left) children[side].value = clamped(children[side].value, own.lower, own.upper);
    }
}
