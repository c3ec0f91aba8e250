// Which way a row goes at a branch. CPU twin: walk.py.
#pragma once
#include "common.cuh"

#ifdef HAS_SETS
DEVICE bool goes_left(const Trees& trees, const Branch& branch, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, branch.test % IN_SET / 2);
    if (value != value || branch.test < IN_SET) return value != value ? branch.test % 2 : value <= branch.threshold;
    const f64* members = trees.members + (i64)branch.threshold / N_BINS;
    const i64 n = (i64)branch.threshold % N_BINS, place = count_below(members, n, value);
    return (place < n && members[place] == value) != branch.test % 2;
}
#else
DEVICE bool goes_left(const Trees&, const Branch& branch, const Matrix& matrix, i64 row) {
    const f64 value = value_at(matrix, row, branch.test / 2);
    return value != value ? branch.test % 2 : value <= branch.threshold;
}
#endif
