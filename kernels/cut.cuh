// Comparing cuts under a total order: gain, then position, bin, and missing right before left.
#pragma once
#include "monotonic.cuh"

DEVICE Cut no_cut() { return {no_gain(), 0, 0, 0, 0, 0, 0, 0, 0}; }
DEVICE Choice no_choice() { return {no_cut(), 0.0, 0, -1}; }
DEVICE bool is_cut(const Cut& cut) { return cut.gain != no_gain(); }

DEVICE Cut new_cut(f64 gain, const Stat& left, i32 position, u32 bin, u32 next_bin, i32 missing_left) {
    Cut cut = {gain, left.count, 0, left.sums.weight, 0, position, bin, next_bin, missing_left};
#if KIND != CLASSES
    cut.sum = left.sums.sum;
#endif
#if KIND == WIDE
    cut.square = left.sums.square;
#endif
    return cut;
}

DEVICE Standing standing_of(const Cut& cut) {
    return {ordered(cut.gain), ((i64)cut.position << 33) + 2 * (i64)cut.bin + (cut.missing_left == 1)};
}

// Whether this thread's cut is the block's best. Thread 0's is, if none has a cut.
DEVICE bool is_best(const Cut& cut) {
    const Standing own = standing_of(cut), top = block_reduce(own, Most());
    return !(own < top) && (is_cut(cut) || thread() == 0);
}

// The best of n choices. Whole warp.
DEVICE const Choice& best_of(const Choice* choices, i32 n) {
    if (n == 1) return *choices;
    i32 best = lane() % n;
    for (i32 i = lane() + 32; i < n; i += 32) {
        if (standing_of(choices[best].cut) < standing_of(choices[i].cut)) best = i;
    }
    const Standing own = standing_of(choices[best].cut), top = warp_reduce(own, Most());
    return choices[from_lane(best, __ffs(__ballot_sync(ALL_LANES, !(own < top))) - 1)];
}
