// Sending rows down trees. CPU twins: cpu/predict/walk.py and cpu/predict/leaf_sums.py.
//
// Each row has a `team` of threads, which divide the trees among them. A team is one thread, or a warp of 32 if the
// rows are too few to fill the GPU.
#include "common/collective.cuh"
#include "predict/route.cuh"

// These return the row of this thread's team, and the thread's number within the team.
DEVICE i64 row_of(i32 team) { return team == 1 ? grid_thread() : grid_thread() / 32; }
DEVICE i32 lane_in_team(i32 team) { return team == 1 ? 0 : lane(); }

// Return the leaf that a row reaches in one tree, numbered across all trees. Tree in model/tree.py explains the walk.
DEVICE i32 find_leaf(const Trees& trees, i32 tree, const Matrix& matrix, i64 row) {
    i32 leaf = trees.starts[tree];
    const InternalNode* next = trees.internal_nodes + leaf;
    for (i32 reach = trees.starts[tree + 1] - leaf; reach > 1;) {
        const InternalNode internal_node = *next;
        const i32 on_left = internal_node.left_leaves;
        if (goes_left(trees, internal_node, matrix, row)) next += 1, reach = on_left;
        else next += on_left, leaf += on_left, reach -= on_left;
    }
    return leaf;
}

// A leaf's values: one for regression, else one for each of its classes or outputs.
struct Leaf {
    Span items;  // Their range in trees.value and trees.label.
    f64 value;   // The first value, which is read at once.
    i32 output;  // The class or output of the first value.

    // Add each of the leaf's values to sums[its class or output].
    DEVICE void add_to(const Trees& trees, f64* sums) const {
        sums[output] += value;
        for (i32 i = items.start + 1; i < items.stop; i++) sums[trees.label[i]] += trees.value[i];
    }
};

// Return the values of the leaf that has this number across all trees.
DEVICE Leaf read_leaf(const Trees& trees, i32 leaf) {
    if (!trees.first) return {{leaf, leaf + 1}, trees.value[leaf], 0};
    const i32 first = trees.first[leaf];
    return {{first, trees.first[leaf + 1]}, trees.value[first], trees.label[first]};
}

// Add the values of each row's leaf in each tree to sums[row][output], in the order of the trees. If `drawn` is given,
// skip the trees for which drawn[tree][row] is set, and add the number of the others to counts[row].
//
// A booster's trees have one output, and take a row's `n_scores` sums in turn, from number `score` on. For any other
// forest, those two are 1 and 0.
KERNEL add_trees(Trees trees, Matrix matrix, i32 team, const u8* drawn, f64* sums, i32* counts, i32 n_scores,
                 i32 score) {
    const i64 row = row_of(team);
    if (row >= matrix.n_rows) return;
    sums += row * trees.n_outputs * n_scores;
    for (i32 first = 0; first < trees.n_trees; first += team) {
        const i32 tree = first + lane_in_team(team);
        const bool is_added = tree < trees.n_trees && !(drawn && drawn[tree * matrix.n_rows + row]);
        const Leaf leaf = is_added ? read_leaf(trees, find_leaf(trees, tree, matrix, row)) : Leaf{};
        for (i32 turn = first; turn < lesser(first + team, trees.n_trees); turn++) {
            if (is_added && turn == tree) {
                leaf.add_to(trees, sums + score);
                if (drawn) counts[row]++;
            }
            score = score + 1 == n_scores ? 0 : score + 1;
            if (team > 1) __syncwarp();
        }
    }
}

// Find each row's leaf in each tree. If `numbers` is given, write the leaf's number within its tree to
// numbers[tree][row]. Otherwise add its values to sums[tree][row][output], which the caller has zeroed.
KERNEL list_leaves(Trees trees, Matrix matrix, i32 team, i32* numbers, f64* sums) {
    const i64 row = row_of(team);
    for (i32 tree = lane_in_team(team); row < matrix.n_rows && tree < trees.n_trees; tree += team) {
        const i32 leaf = find_leaf(trees, tree, matrix, row);
        const i64 index = tree * matrix.n_rows + row;
        if (numbers) numbers[index] = leaf - trees.starts[tree];
        else read_leaf(trees, leaf).add_to(trees, sums + index * trees.n_outputs);
    }
}
