// Turning the Marks of split/frontier.cuh into the arrays of trees. CPU twin: cpu/grow/depth_first.py, which writes
// the nodes in this order as it grows them.
//
// Leaves are numbered across a batch of trees by `leaf_sums`, the running sums of `is_leaf`. A tree's internal nodes
// start at the number of its first leaf, so one element after each tree is unused.
#include "split/frontier.cuh"

// Write the internal nodes in preorder, and each leaf's first entry to leaf_starts[n_leaves + 1]. A node's index in
// preorder is the number of leaves to its left, plus the left edges on its path from the root. A thread for each entry.
KERNEL number_nodes(Marks marks, const i32* leaf_sums, i64 n_entries, InternalNode* internal_nodes, i32* leaf_starts) {
    const i64 i = grid_thread();
    if (i == n_entries - 1) leaf_starts[leaf_sums[i]] = n_entries;
    if (i >= n_entries || !marks.is_leaf[i]) return;
    const i32 leaf = leaf_sums[i] - 1;
    leaf_starts[leaf] = i;
    if (marks.left_turns[i] < 0) return;
    InternalNode internal_node = marks.internal_nodes[i];
    const i32 leaves_before = leaf_sums[internal_node.left_leaves] - 1;
    internal_node.left_leaves = leaf - leaves_before;
    internal_nodes[leaves_before + marks.left_turns[i]] = internal_node;
}

// Write the number of distinct classes in each leaf to `counts`. A thread for each leaf.
KERNEL count_leaf_classes(LeafRows leaves, i32* counts) {
    const i64 leaf = grid_thread();
    if (leaf >= leaves.n_leaves) return;
    const i32 stop = leaves.starts[leaf + 1];
    i32 count = 0;
    for (i32 i = leaves.starts[leaf]; i < stop; i = class_stop(entries_of(leaves, leaf), i, stop)) count++;
    counts[leaf] = count;
}

// Write each entry's row to `rows`, which then lists the rows of each leaf in turn. A thread for each entry.
KERNEL list_leaf_rows(LeafRows leaves, const i32* leaf_sums, i64 n_entries, u32* rows) {
    const i64 i = grid_thread();
    if (i < n_entries) rows[i] = entries_of(leaves, leaf_sums[i] - 1)[i].row;
}
