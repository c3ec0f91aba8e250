// The best cut of each large node of a level, and what follows from it.
#include "split.cuh"

// Grid:   nodes * groups of drawn features.
// Writes: choices[node][group].
KERNEL search_groups(
    Source source, Rules rules, const Node* nodes, const i64* slots, i32 may_rebin, Cut* all,
    Choice* choices
) {
    const Node& node = nodes[blockIdx.x / count_groups(rules)];
    const i32 first = blockIdx.x % count_groups(rules) * GROUP;
    Choice best = {no_cut(), 0, -1};
    if (node.low != node.high) {
        const i32 n = lesser(GROUP, rules.max_features - first);
        search_group(source, rules, node, first, n, node.slot < 0 ? nullptr : slots, may_rebin, all, best);
    }
    if (is_best(best.cut)) choices[blockIdx.x] = best;
}

// The best of each node's groups. If there is none and `draws_on`, further features are searched
// one at a time, until one can split.
//
// Grid:   nodes.
// Writes: chosen[node].
KERNEL choose_cuts(
    Source source, Rules rules, const Node* nodes, const Choice* choices, i32 draws_on, Choice* chosen
) {
    const Node& node = nodes[blockIdx.x];
    const i32 n_groups = count_groups(rules);
    Choice best = {no_cut(), 0, -1};
    for (i32 group = thread(); group < n_groups; group += BLOCK) {
        const Choice& choice = choices[(i64)blockIdx.x * n_groups + group];
        if (choice.cut.gain > best.cut.gain) best = choice;
    }
    const i32 stop = draws_on && node.low != node.high ? source.columns.values.n_features : 0;
    for (i32 position = rules.max_features; position < stop; position++) {
        if (__syncthreads_or(is_cut(best.cut))) break;
        search_group(source, rules, node, position, 1, nullptr, true, nullptr, best);
    }
    if (is_best(best.cut)) chosen[blockIdx.x] = best;
}

// Turn each node into a leaf, or into a branch and two new nodes.
//
// Grid: nodes.
KERNEL branch_nodes(
    Source source, Rules rules, const Node* nodes, const Choice* chosen, Queue queue, Marks marks
) {
    const Node& node = nodes[blockIdx.x];
    const Cut cut = chosen[blockIdx.x].cut;
    if (!is_cut(cut)) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }
    const i32 feature = rules.orders[node.order + cut.position];
    const OwnBins own = {chosen[blockIdx.x].least, chosen[blockIdx.x].shift};
    i64 left_max = MIN_KEY, right_min = MISSING_KEY;
    if (own.shift >= 0) {
        for (i64 i = (i64)node.start + thread(); i < node.stop; i += BLOCK) {
            const i64 key = key_at(source.columns.values, source.entries[i].row, feature);
            if (own.bin(key) <= cut.bin) left_max = greater(left_max, key);
            else right_min = lesser(right_min, key);
        }
        left_max = block_reduce(left_max, Most());
        right_min = block_reduce(right_min, Least());
    } else {
        const i64 bins = (i64)feature * N_BINS;
        left_max = ordered(source.columns.high[bins + cut.bin]);
        if (cut.next_bin != MISSING_WIDE_BIN) right_min = ordered(source.columns.low[bins + cut.next_bin]);
    }
    const i32 side = thread(), middle = node.start + (i32)cut.count;
    if (side > 1) return;
    if (side == 0) {
        const i32 n = node.stop - node.start;
        const Branch branch = new_branch(feature, left_max, right_min, cut.missing_left, cut.count, n);
        mark_branch(marks, branch, node.start, middle, node.left_turns);
    }
    Node child = node;
    if (side) child.start = middle; else child.stop = middle;
    child.depth++;
    child.left_turns += 1 - side;
    child.key = hashed(node.key, side);
    enqueue(queue, marks, rules, child, source.columns.values.n_features);
}
