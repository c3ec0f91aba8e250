// Which way a row goes at an internal node. CPU twin: cpu/predict/walk.py.
#pragma once
#include "common/common.cuh"

#ifdef HAS_CATEGORICAL
// The sorted categories that a categorical split lists. Such a split has no threshold, and keeps its
// range of the trees' `members` in that field: see Tree in model/tree.py.
struct Categories {
    const f64* first;
    i64 n;

    DEVICE Categories(const Trees& trees, const InternalNode& internal_node)
        : first(trees.members + (i64)internal_node.threshold / N_BINS), n((i64)internal_node.threshold % N_BINS) {}

    DEVICE bool contain(f64 value) const {
        const i64 index = count_below(first, n, value);
        return index < n && first[index] == value;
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
