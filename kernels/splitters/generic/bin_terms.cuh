// Sums of a node's rows by their codes, and the splits between codes that a thread scores.
//
// A row has several integer terms, and each is summed by code. Term 0 counts the row, term 1 is its
// weight, and those from FIRST_SUM_TERM on are its weighted targets. A *source* gives those sums:
// from the rows themselves, from histograms that many blocks have added up, or from ranks.
#pragma once
#include "split/bounds.cuh"
#include "common/bin_sums.cuh"
#include "split/statistics.cuh"

// An entry with its weight in its tree.
struct Row {
    Entry entry;
    f64 weight;
};

// One term's sums, as the thread of one code has them.
struct BinSums {
    i64 own, through, missing, total;  // `through` is of the codes up to this one, the missing aside.

    DEVICE i64 left(i32 missing_left) const { return through + (missing_left ? missing : 0); }
};

// From the sums of this thread's code and of the missing code. Whole block.
DEVICE BinSums scan_local_bins(i64 own, i64 missing) {
    BinSums sums = {own, 0, missing, 0};
    sums.through = block_scan(own, sums.total);
    return sums;
}

// `code_of(i)` and `value_of(i)` are of the i-th of n rows. Whole block.
template <class Code, class Value> DEVICE BinSums sum_by_local_bin(i32 n, Code code_of, Value value_of) {
    __shared__ WideCells cells;
    cells.set(thread(), 0);
    __syncthreads();
#pragma unroll 1
    for (i64 first = 0; first < n; first += BLOCK) {  // The same turns for all, so warps stay whole.
        const i64 i = first + thread(), value = i < n ? value_of((i32)i) : 0;
        if (value) cells.add(code_of((i32)i), value);
    }
    __syncthreads();
    return scan_local_bins(cells.at(thread()), cells.at(MISSING_BIN));
}

// This thread's splits: after its code, with missing values sent right, and sent left.
struct Gains {
    f64 of[2];
    f64 middle[2];  // Under a constraint: halfway between the values of the sides.
};

// A feature's constraint in one node.
struct Order {
    i32 sign;
    Bounds bounds;

    DEVICE bool allows(f64 left, f64 right) const {
        const f64 low = sign > 0 ? left : right, high = sign > 0 ? right : left;
        return sign == 0 || (bounds.lower <= low && low <= high && high <= bounds.upper);
    }
};

// What the scale of several outputs follows from. Adding two covers the rows of both.
struct TargetRange {
    i64 farthest;  // The bits of the greatest distance from a target of the node's first row.
    i64 highest;   // An ordered key, or 0 if no target is positive.
    i64 n_draws;

    DEVICE TargetRange operator+(const TargetRange& b) const {
        return {greater(farthest, b.farthest), greater(highest, b.highest), n_draws + b.n_draws};
    }
};

template <class Move> DEVICE TargetRange each(const TargetRange& a, Move move) {
    return {move(a.farthest), move(a.highest), move(a.n_draws)};
}
