// The sums of a node's rows by local bin, from which the generic splitter scores its splits.
//
// For one feature in one node, an encoder gives each row a one-byte *local bin*, and splits lie between local bins. A
// row has several integer *terms*, and each is summed by local bin. Term 0 counts the row, term 1 is its weight, and
// those from FIRST_SUM_TERM on are its weighted targets.
//
// A *source* supplies those sums: RowSource from the rows themselves, SlotSource from histograms that many blocks have
// added up, and RankSource from the ranks in a small node. In each, `sums(term)` returns this thread's BinSums,
// `local_bin()` its local bin, and `sides()` a bit for each side (0 right, 1 left) on which missing values may be
// tried.
#pragma once
#include "split/bounds.cuh"
#include "common/bin_sums.cuh"
#include "split/statistics.cuh"

// An entry with its weight in its tree.
struct Row {
    Entry entry;
    f64 weight;
};

// One term's sums, as the thread of one local bin has them.
struct BinSums {
    // The sums of this bin; of the bins up to and including it; of the missing bin; and of all bins.
    i64 own, through, missing, total;

    // Return the sum on the left of the split after this bin, with missing values sent left (1) or right (0).
    DEVICE i64 left(i32 missing_left) const { return through + (missing_left ? missing : 0); }
};

// Return this thread's BinSums, from the sum of its own local bin and that of the missing bin. Whole block.
DEVICE BinSums scan_local_bins(i64 own, i64 missing) {
    BinSums sums = {own, 0, missing, 0};
    sums.through = block_scan(own, sums.total);
    return sums;
}

// Sum n rows by local bin, and return the sums for this thread's bin. Row i adds `value_of(i)` to the bin `bin_of(i)`.
// Whole block.
template <class Bin, class Value> DEVICE BinSums sum_by_local_bin(i32 n, Bin bin_of, Value value_of) {
    __shared__ WideBinWords words;
    words.set(thread(), 0);
    __syncthreads();
#pragma unroll 1
    for (i64 first = 0; first < n; first += BLOCK) {  // All threads loop equally often, so warps do not diverge.
        const i64 i = first + thread(), value = i < n ? value_of((i32)i) : 0;
        if (value) words.add(bin_of((i32)i), value);
    }
    __syncthreads();
    return scan_local_bins(words.at(thread()), words.at(MISSING_BIN));
}

// The gains of the two splits after this thread's local bin: with missing values sent right (0), and sent left (1).
struct Gains {
    f64 of[2];
    f64 middle[2];  // Under a constraint: halfway between the values of the sides.
};

// A feature's monotonic constraint in one node: the feature's sign, and the node's bounds.
struct Constraint {
    i32 sign;
    Bounds bounds;

    // Return whether a split whose sides have these values is in order and within the bounds.
    DEVICE bool allows(f64 left, f64 right) const {
        const f64 low = sign > 0 ? left : right, high = sign > 0 ? right : left;
        return sign == 0 || (bounds.lower <= low && low <= high && high <= bounds.upper);
    }
};

// The range of some rows' targets, from which the fixed-point scale of several outputs follows. Adding two covers the
// rows of both.
struct TargetRange {
    i64 farthest;  // The bits of the greatest distance between a target and that of the node's first row.
    i64 highest;   // The ordered key of the highest target, or 0 if none is positive.
    i64 n_draws;

    DEVICE TargetRange operator+(const TargetRange& b) const {
        return {greater(farthest, b.farthest), greater(highest, b.highest), n_draws + b.n_draws};
    }
};

template <class Move> DEVICE TargetRange each(const TargetRange& a, Move move) {
    return {move(a.farthest), move(a.highest), move(a.n_draws)};
}
