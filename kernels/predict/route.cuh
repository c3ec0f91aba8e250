// Which way a row goes at an internal node. CPU twin: cpu/predict/walk.py.
#pragma once
#include "common/common.cuh"

#ifdef HAS_CATEGORICAL
// The sorted categories that a categorical split lists, and its feature's pool if it lists that. Such a split has no
// threshold, and keeps its range of the trees' `members` in that field: see Tree in model/tree.py.
struct Categories {
    const f64* first;
    i64 n;
    const f64* pool;  // The feature's item at the start of the trees' `pools`, or null.
    const f64* pools;

    DEVICE Categories(const Trees& trees, const InternalNode& internal_node) : pools(trees.pools) {
        const i64 run = (i64)internal_node.threshold;
        first = trees.members + run / (2 * N_BINS), n = run % N_BINS;
        pool = run & N_BINS ? pools + internal_node.test % IS_CATEGORICAL / 2 : nullptr;
    }

    DEVICE bool contain(f64 value) const {
        const i64 index = count_below(first, n, value);
        return (index < n && first[index] == value) || (pool && is_pooled(value));
    }

    // The pool is the first and the last number of each of its runs: see model/pools.py. So a value is in a run if it
    // equals one of those ends, or if it is whole and an odd number of them lie below it.
    DEVICE bool is_pooled(f64 value) const {
        const f64* ends = pools + (i64)pool[0];
        const i64 n_ends = (i64)pool[1] - (i64)pool[0], index = count_below(ends, n_ends, value);
        return index < n_ends && (index % 2 ? value == (f64)(i64)value : ends[index] == value);
    }
};

// Return whether a row goes left at an internal node. A categorical split lists the categories that go the other way
// than missing values do.
DEVICE bool goes_left(const Trees& trees, const InternalNode& internal_node, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, internal_node.test % IS_CATEGORICAL / 2);
    if (value != value || internal_node.test < IS_CATEGORICAL) {
        return value != value ? internal_node.test % 2 : value <= internal_node.threshold;
    }
    return Categories(trees, internal_node).contain(value) != internal_node.test % 2;
}
#else
// Return whether a row goes left at an internal node, in trees that have no categorical split.
DEVICE bool goes_left(const Trees&, const InternalNode& internal_node, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, internal_node.test / 2);
    return value != value ? internal_node.test % 2 : value <= internal_node.threshold;
}
#endif
