// Sending rows down trees, a thread for each row. CPU twin: predict.py.
#include "common.cuh"

// Trees end to end. Each has as many branches as leaves, the last unused; `first` counts from
// the start of `value`, and is null for regression.
struct Trees {
    const i64* starts;
    i64 n_trees;
    const Branch* branches;
    const f64* value;
    const i64* first;
    const u16* label;
    i64 n_outputs;
};

DEVICE i32 find_leaf(const Trees& trees, i64 tree, const Values& values, i64 row) {
    const Branch* next = trees.branches + trees.starts[tree];
    i32 leaf = 0;
    for (i32 reach = trees.starts[tree + 1] - trees.starts[tree]; reach > 1;) {
        const Branch branch = *next;
        const f64 value = value_at(values, row, branch.test / 2);
        const i32 on_left = branch.left_leaves;
        if (value != value ? branch.test % 2 : value <= branch.threshold) next += 1, reach = on_left;
        else next += on_left, leaf += on_left, reach -= on_left;
    }
    return leaf;
}

// Add each tree's leaf to sums[row] and 1 to counts[row], except where drawn[tree][row] is set.
KERNEL add_trees(Trees trees, Values values, const u8* drawn, f64* sums, i32* counts) {
    const i64 row = grid_thread();
    if (row >= values.n_rows) return;
    f64* own = sums + row * trees.n_outputs;
    i32 count = 0;
    for (i64 tree = 0; tree < trees.n_trees; tree++) {
        if (drawn && drawn[tree * values.n_rows + row]) continue;
        const i64 leaf = trees.starts[tree] + find_leaf(trees, tree, values, row);
        count++;
        if (!trees.first) own[0] += trees.value[leaf];
        else for (i64 i = trees.first[leaf]; i < trees.first[leaf + 1]; i++) own[trees.label[i]] += trees.value[i];
    }
    counts[row] += count;
}

// A thread for each sum.
KERNEL divide_sums(f64* sums, i64 n_sums, i64 n_outputs, const i32* counts) {
    const i64 i = grid_thread();
    if (i >= n_sums) return;
    const i32 count = counts[i / n_outputs];
    sums[i] = count ? sums[i] / count : __longlong_as_double(0x7FF8000000000000LL);
}

// Writes leaves[tree][row].
KERNEL list_leaves(Trees trees, Values values, i32* leaves) {
    const i64 row = grid_thread();
    for (i64 tree = 0; row < values.n_rows && tree < trees.n_trees; tree++) {
        leaves[tree * values.n_rows + row] = find_leaf(trees, tree, values, row);
    }
}

// Copy the label, of `width` bytes, of each row's first likeliest class.
KERNEL pick_labels(const f64* proba, i64 n_rows, i64 n_classes, const void* classes, i64 width, void* labels) {
    const i64 row = grid_thread();
    if (row >= n_rows) return;
    const f64* own = proba + row * n_classes;
    i64 best = 0;
    for (i64 i = 1; i < n_classes; i++) if (own[i] > own[best]) best = i;
    for (i64 i = 0; i < width; i++) ((u8*)labels)[row * width + i] = ((const u8*)classes)[best * width + i];
}
