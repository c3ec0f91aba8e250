// Permutation importance: how much a tree's loss on the rows that it did not draw increases when a group of features is
// permuted. CPU twins: cpu/explain/permute.py and cpu/explain/diverging_paths.py.
//
// A *cell* is a pair of a tree and a row, numbered tree * n_rows + row.
#include "common/collective.cuh"
#include "predict/route.cuh"

// The state of a walk down a tree: see Tree in model/tree.py.
struct Walker {
    const InternalNode* internal_node;
    i32 leaf, n_in_reach;  // The first leaf under the current node, and the number of leaves under it.

    // Move to the left or the right child.
    DEVICE void step(bool is_left) {
        const i32 on_left = internal_node->left_leaves;
        if (is_left) internal_node += 1, n_in_reach = on_left;
        else internal_node += on_left, leaf += on_left, n_in_reach -= on_left;
    }
};

// Return a walk that stands at the root of a tree.
DEVICE Walker root_of(const Trees& trees, i32 tree) {
    return {trees.internal_nodes + trees.starts[tree], trees.starts[tree], trees.starts[tree + 1] - trees.starts[tree]};
}

// Return where the pseudo-random permutation of 0 to n - 1 that `key` picks sends the index `index`. It permutes all
// numbers of as many bits, and repeats that until the result is below n.
DEVICE i64 shuffled(u64 index, i64 n, u64 key) {
    const i32 n_bits = bit_length(n - 1);
    do {
        for (i32 round = 0; round < SHUFFLE_ROUNDS; round++) {
            const u64 bits = hashed(key, round);
            index = (index * (bits | 1) + (bits >> 32)) & ((1ULL << n_bits) - 1);
            index ^= index >> (n_bits / 2 + 1);
        }
    } while (index >= (u64)n);
    return index;
}

// Return a row's squared error if it is predicted by this leaf, summed over the outputs. For classes it is the squared
// error of the probabilities minus the number of outputs, a constant that cancels in differences.
DEVICE f64 loss_in(const Trees& trees, i32 leaf, const Scoring& scoring, i64 row) {
    const i32 first = trees.first ? trees.first[leaf] : leaf, stop = trees.first ? trees.first[leaf + 1] : leaf + 1;
    f64 loss = 0.0;
    for (i32 item = first, k = 0; item < stop; item++) {
        const f64 value = trees.value[item];
        if (scoring.is_for_classes) {
            while (k + 1 < scoring.y.n_features && value_at(scoring.y, row, k) < trees.label[item]) k++;
            loss += value * (value - 2.0 * (value_at(scoring.y, row, k) == trees.label[item]));
        } else {
            const f64 gap = (value - value_at(scoring.y, row, item - first)) * scoring.y_unit;
            loss += gap * gap;
        }
    }
    return loss;
}

// Add `amount` to a fixed-point sum of two words. The first gets amount * scale, rounded, and the second what the
// rounding left over, times `scale` again.
DEVICE void add_amount(u64* words, f64 amount, f64 scale) {
    const i64 whole = __double2ll_rn(amount * scale);
    if (amount == 0.0) return;
    atomicAdd(words, (u64)whole);
    atomicAdd(words + 1, (u64)__double2ll_rn((amount * scale - (f64)whole) * scale));
}

// A row, and the permuted row whose values it takes for one group of features at a time.
struct PermutedPair {
    const Trees& trees;
    const Matrix& matrix;
    const i32* group_of;  // By feature: its group, or a negative number if it is in none.
    i64 row, permuted_row;

    // Return the group of the feature that the walk's current node tests.
    DEVICE i32 group_at(const Walker& walker) const {
        return group_of[walker.internal_node->test % IS_CATEGORICAL / 2];
    }
    // Return whether the row `whose` goes left at the walk's current node.
    DEVICE bool is_left(const Walker& walker, i64 whose) const {
        return goes_left(trees, *walker.internal_node, matrix, whose);
    }
    // Return whether the row and the permuted row go different ways at the walk's current node.
    DEVICE bool diverges_at(const Walker& walker) const {
        return is_left(walker, row) != is_left(walker, permuted_row);
    }

    // Return the leaf that the row reaches from `walker`, if it has the permuted row's values in one group.
    DEVICE i32 leaf_from(Walker walker, i32 group) const {
        while (walker.n_in_reach > 1) walker.step(is_left(walker, group_at(walker) == group ? permuted_row : row));
        return walker.leaf;
    }

    // Return whether the two rows go different ways at any node that tests `group`, on the row's path from `walker` to
    // just before the node `stop`.
    DEVICE bool diverges_before(Walker walker, const InternalNode* stop, i32 group) const {
        for (; walker.internal_node != stop; walker.step(is_left(walker, row))) {
            if (group_at(walker) == group && diverges_at(walker)) return true;
        }
        return false;
    }
};

// Add each scored row's weighted loss increase, for each group of features, to sums[tree][group][2], and its weight to
// the group after the last. Only a group in which the permuted row diverges from the row's path changes the loss.
// `cells` lists the cells to score, and `n_listed` is the running count of those among all cells. A thread for each
// cell, of which only as many as are listed have work.
KERNEL add_loss_increases(
    Trees trees, Matrix matrix, Scoring scoring, const i32* cells, const i32* n_listed, const u64* keys, u64* sums
) {
    const i64 index = grid_thread(), n_rows = matrix.n_rows;
    if (index >= n_listed[trees.n_trees * n_rows - 1]) return;
    const i32 tree = cells[index] / n_rows, first = tree ? n_listed[tree * n_rows - 1] : 0;
    const i64 other = first + shuffled(index - first, n_listed[(tree + 1) * n_rows - 1] - first, keys[tree]);
    const PermutedPair pair = {trees, matrix, scoring.group_of, cells[index] % n_rows, cells[other] % n_rows};
    const Walker root = root_of(trees, tree);
    const f64 weight = scoring.weights.data ? value_at(scoring.weights, pair.row, 0) * scoring.weight_unit : 1.0;
    const f64 loss = loss_in(trees, pair.leaf_from(root, (i32)scoring.n_groups), scoring, pair.row);
    sums += 2 * tree * (scoring.n_groups + 1);
    add_amount(sums + 2 * scoring.n_groups, weight, scoring.scale);

    u64 diverged = 0;  // Bit group % 64 is set once the permuted row has diverged at a feature of that group.
    for (Walker walker = root; walker.n_in_reach > 1; walker.step(pair.is_left(walker, pair.row))) {
        const i32 group = pair.group_at(walker);
        if (group < 0 || !pair.diverges_at(walker)) continue;
        if (diverged >> group % 64 & 1
            && (scoring.n_groups <= 64 || pair.diverges_before(root, walker.internal_node, group))) {
            continue;
        }
        diverged |= 1ULL << group % 64;
        const f64 increase = loss_in(trees, pair.leaf_from(walker, group), scoring, pair.row) - loss;
        add_amount(sums + 2 * group, increase * weight, scoring.scale);
    }
}
