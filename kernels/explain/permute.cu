// What permuting features does to a tree's error on the rows that it did not draw. CPU twin:
// cpu/explain/permute.py. A *cell* is tree * n_rows + row.
#include "common/collective.cuh"
#include "predict/route.cuh"

// Where a walk is: see Tree.
struct Walker {
    const InternalNode* internal_node;
    i32 leaf, n_in_reach;

    DEVICE void step(bool is_left) {
        const i32 on_left = internal_node->left_leaves;
        if (is_left) internal_node += 1, n_in_reach = on_left;
        else internal_node += on_left, leaf += on_left, n_in_reach -= on_left;
    }
};

DEVICE Walker root_of(const Trees& trees, i32 tree) {
    return {trees.internal_nodes + trees.starts[tree], trees.starts[tree], trees.starts[tree + 1] - trees.starts[tree]};
}

// The place, among n, of the row that gives its values to the one at `place`.
DEVICE i64 shuffled(u64 place, i64 n, u64 key) {
    const i32 n_bits = bit_length(n - 1);
    do {
        for (i32 round = 0; round < SHUFFLE_ROUNDS; round++) {
            const u64 bits = hashed(key, round);
            place = (place * (bits | 1) + (bits >> 32)) & ((1ULL << n_bits) - 1);
            place ^= place >> (n_bits / 2 + 1);
        }
    } while (place >= (u64)n);
    return place;
}

// A row's squared error in a leaf. For classes, that less the number of outputs.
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

DEVICE void add_amount(u64* words, f64 amount, f64 scale) {
    const i64 whole = __double2ll_rn(amount * scale);
    if (amount == 0.0) return;
    atomicAdd(words, (u64)whole);
    atomicAdd(words + 1, (u64)__double2ll_rn((amount * scale - (f64)whole) * scale));
}

struct Pair {
    const Trees& trees;
    const Matrix& matrix;
    const i32* group_of;
    i64 row, donor;

    DEVICE i32 group_at(const Walker& walker) const { return group_of[walker.internal_node->test % IS_CATEGORICAL / 2]; }
    DEVICE bool is_left(const Walker& walker, i64 whose) const { return goes_left(trees, *walker.internal_node, matrix, whose); }
    DEVICE bool parts_at(const Walker& walker) const { return is_left(walker, row) != is_left(walker, donor); }

    // The row's leaf, with the donor's values in one group.
    DEVICE i32 leaf_from(Walker walker, i32 group) const {
        while (walker.n_in_reach > 1) walker.step(is_left(walker, group_at(walker) == group ? donor : row));
        return walker.leaf;
    }

    DEVICE bool parts_before(Walker walker, const InternalNode* stop, i32 group) const {
        for (; walker.internal_node != stop; walker.step(is_left(walker, row))) {
            if (group_at(walker) == group && parts_at(walker)) return true;
        }
        return false;
    }
};

// A thread for each cell, of which those that are listed get work. `n_listed` are the running counts
// of such cells. Adds to sums[tree][group][2], and the rows' weights to the group after the last.
KERNEL add_loss_increases(
    Trees trees, Matrix matrix, Scoring scoring, const i32* cells, const i32* n_listed, const u64* keys, u64* sums
) {
    const i64 place = grid_thread(), n_rows = matrix.n_rows;
    if (place >= n_listed[trees.n_trees * n_rows - 1]) return;
    const i32 tree = cells[place] / n_rows, first = tree ? n_listed[tree * n_rows - 1] : 0;
    const i64 other = first + shuffled(place - first, n_listed[(tree + 1) * n_rows - 1] - first, keys[tree]);
    const Pair pair = {trees, matrix, scoring.group_of, cells[place] % n_rows, cells[other] % n_rows};
    const Walker root = root_of(trees, tree);
    const f64 weight = scoring.weights.data ? value_at(scoring.weights, pair.row, 0) * scoring.weight_unit : 1.0;
    const f64 loss = loss_in(trees, pair.leaf_from(root, (i32)scoring.n_groups), scoring, pair.row);
    sums += 2 * tree * (scoring.n_groups + 1);
    add_amount(sums + 2 * scoring.n_groups, weight, scoring.scale);

    u64 met = 0;  // A bit for each group, or for several, that has sent the row another way.
    for (Walker walker = root; walker.n_in_reach > 1; walker.step(pair.is_left(walker, pair.row))) {
        const i32 group = pair.group_at(walker);
        if (group < 0 || !pair.parts_at(walker)) continue;
        if (met >> group % 64 & 1 && (scoring.n_groups <= 64 || pair.parts_before(root, walker.internal_node, group))) continue;
        met |= 1ULL << group % 64;
        const f64 rise = loss_in(trees, pair.leaf_from(walker, group), scoring, pair.row) - loss;
        add_amount(sums + 2 * group, rise * weight, scoring.scale);
    }
}
