// Which way a row goes at a branch. CPU twin: walk.py.
#pragma once
#include "common.cuh"

#ifdef HAS_SETS
// The sorted categories that a categorical split lists. Such a split has no threshold, and keeps its
// range of the trees' `members` in that field: see Tree in model/tree.py.
struct Categories {
    const f64* first;
    i64 n;

    DEVICE Categories(const Trees& trees, const Branch& branch)
        : first(trees.members + (i64)branch.threshold / N_BINS), n((i64)branch.threshold % N_BINS) {}

    DEVICE bool contain(f64 value) const {
        const i64 index = count_below(first, n, value);
        return index < n && first[index] == value;
    }
};

DEVICE bool goes_left(const Trees& trees, const Branch& branch, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, branch.test % IN_SET / 2);
    if (value != value || branch.test < IN_SET) return value != value ? branch.test % 2 : value <= branch.threshold;
    return Categories(trees, branch).contain(value) != branch.test % 2;
}
#else
DEVICE bool goes_left(const Trees&, const Branch& branch, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, branch.test / 2);
    return value != value ? branch.test % 2 : value <= branch.threshold;
}
#endif
