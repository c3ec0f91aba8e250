// Finding the weighted median of each side of many splits at once, a thread for each split.
//
// A node's rows are in the order of their targets. A first walk adds up each side's weight until it
// reaches half of the side's total: that row is the median. A second walk sums the side's *lower
// half*, which is its rows up to the median and all that tie with it.
//
//     target   1  2  2  5  7  9      Every row weighs 1.
//     side     L  R  L  R  L  R
//     left     1     2               2 of 3 at the third row: the median is 2, the lower half 1 and 2.
//     right       1     2            2 of 3 at the fourth: the median is 5, the lower half 2 and 5.
#pragma once
#include "common/common.cuh"

// One value for each side of a split.
template <class T> struct Both {
    T left, right;
};

// The state of the first walk on one side.
struct MedianSearch {
    i64 surplus;  // The weight passed, less half of the side's. It is negative before the median.
    i32 index;    // The index of the next entry until the median is reached, and from then on the median's.

    DEVICE bool is_done() const { return surplus >= 0; }
    // Return whether the median lies among the next rows, which add `weight` to this side.
    DEVICE bool ends_within(i64 weight) const { return !is_done() && surplus + weight >= 0; }

    // Walk past n rows, which add `weight` to this side. If the median lies among them, n must be 1.
    DEVICE void pass(i64 weight, i32 n) {
        surplus += weight;
        if (!is_done()) index += n;
    }
};

// Return the state of the first walk at entry `index`, for a side of this total `weight`, of which `weight_before` lies
// before that entry.
DEVICE MedianSearch median_search(i64 weight, i64 weight_before, i32 index) {
    return {weight_before - (weight + 1) / 2, index};
}

// Up to BLOCK rows in shared memory, in the order of their targets.
struct TargetOrder {
    static constexpr i32 STEP = 4;  // Rows between two tests of whether the first walk is done.

    // The first walk may read STEP - 1 rows past a node's end, so no weight may be negative there.
    i64 weights[BLOCK + STEP], sums[BLOCK];
    // The rows' local bins, for missing values on the right (0) and on the left (1). The second copy has 1 added, which
    // wraps the missing bin round to 0.
    u8 local_bins[2][BLOCK + STEP];

    // Set the local bin of row i.
    DEVICE void set_local_bin(i32 i, u32 local_bin) { local_bins[0][i] = local_bin, local_bins[1][i] = local_bin + 1; }

    // Take the first walk over a range of the rows, for the split after local bin `local_bin`. It advances `searches`,
    // and stops once both medians are found.
    DEVICE void seek_medians(Span span, u32 local_bin, i32 missing_left, Both<MedianSearch>& searches) const {
        const u8* bins = local_bins[missing_left];
#pragma unroll 1
        for (i32 first = span.start; first < span.stop && (searches.left.surplus | searches.right.surplus) < 0;
             first += STEP) {
#pragma unroll
            for (i32 i = first; i < first + STEP; i++) {
                const i64 on_left = bins[i] <= local_bin + missing_left ? weights[i] : 0;
                searches.left.pass(on_left, 1), searches.right.pass(weights[i] - on_left, 1);
            }
        }
    }

    // Take the second walk, for the split after local bin `local_bin`: add to `halves` the weights and sums of each
    // side's rows from `start` up to that side's stop.
    DEVICE void add_lower_halves(
        i32 start, Both<i32> stops, u32 local_bin, i32 missing_left, Both<LowerHalf>& halves
    ) const {
        const u8* bins = local_bins[missing_left];
        const i32 stop = greater(stops.left, stops.right);
#pragma unroll 4
        for (i32 i = start; i < stop; i++) {
            const bool is_left = bins[i] <= local_bin + missing_left;
            const i64 weight = weights[i], sum = sums[i];
            if (is_left && i < stops.left) halves.left.weight += weight, halves.left.sum += sum;
            if (!is_left && i < stops.right) halves.right.weight += weight, halves.right.sum += sum;
        }
    }
};
