// Comparing cuts under a total order: gain, then position, bin, and missing right before left.
#pragma once
#include "split/monotonic.cuh"

DEVICE ScoredSplit no_split() { return {no_gain(), 0, 0, 0, 0, 0, 0, 0, 0}; }
DEVICE Choice no_choice() { return {no_split(), 0.0, 0, -1}; }
DEVICE bool is_split(const ScoredSplit& split) { return split.gain != no_gain(); }

DEVICE ScoredSplit new_split(f64 gain, const Stat& left, i32 position, u32 bin, u32 next_bin, i32 missing_left) {
    ScoredSplit split = {gain, left.count, 0, left.sums.weight, 0, position, bin, next_bin, missing_left};
#if KIND != CLASSES
    split.sum = left.sums.sum;
#endif
#if KIND == WIDE
    split.square = left.sums.square;
#endif
    return split;
}

DEVICE Standing standing_of(const ScoredSplit& split) {
    return {ordered(split.gain), ((i64)split.position << 33) + 2 * (i64)split.bin + (split.missing_left == 1)};
}

// Whether this thread's cut is the block's best. Thread 0's is, if none has a cut.
DEVICE bool is_best(const ScoredSplit& split) {
    const Standing own = standing_of(split), top = block_reduce(own, Most());
    return !(own < top) && (is_split(split) || thread() == 0);
}

// The best of n choices. Whole warp.
DEVICE const Choice& best_of(const Choice* choices, i32 n) {
    if (n == 1) return *choices;
    i32 best = lane() % n;
    for (i32 i = lane() + 32; i < n; i += 32) {
        if (standing_of(choices[best].split) < standing_of(choices[i].split)) best = i;
    }
    const Standing own = standing_of(choices[best].split), top = warp_reduce(own, Most());
    return choices[from_lane(best, __ffs(__ballot_sync(ALL_LANES, !(own < top))) - 1)];
}
