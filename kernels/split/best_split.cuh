// Choosing the best of several scored splits. They have a total order, so the result does not depend on the order of
// the threads: the higher gain wins, then the earlier feature, then the lower bin, then missing values on the right.
#pragma once
#include "split/monotonic.cuh"

// A split whose gain is no_gain() stands for "no split found", and loses to every other.
DEVICE ScoredSplit no_split() { return {no_gain(), 0, 0, 0, 0, 0, 0, 0, 0}; }
DEVICE Choice no_choice() { return {no_split(), 0.0, 0, -1}; }
DEVICE bool is_split(const ScoredSplit& split) { return split.gain != no_gain(); }

// Return the record of a split that has the statistics `left` on its left side. ScoredSplit in core/records.py explains
// the other arguments.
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

// Return the pair by which a split is compared with others: its gain, and a tag that breaks ties.
DEVICE Standing standing_of(const ScoredSplit& split) {
    return {ordered(split.gain), ((i64)split.position << 33) + 2 * (i64)split.bin + (split.missing_left == 1)};
}

// Return whether this thread's split is the best in the block. If no thread has a split, thread 0 gets true.
// Whole block.
DEVICE bool is_best(const ScoredSplit& split) {
    const Standing own = standing_of(split), top = block_reduce(own, Most());
    return !(own < top) && (is_split(split) || thread() == 0);
}

// Return, in every lane, the one of n choices that has the best split. Whole warp.
DEVICE const Choice& best_of(const Choice* choices, i32 n) {
    if (n == 1) return *choices;
    i32 best = lane() % n;
    for (i32 i = lane() + 32; i < n; i += 32) {
        if (standing_of(choices[best].split) < standing_of(choices[i].split)) best = i;
    }
    const Standing own = standing_of(choices[best].split), top = warp_reduce(own, Most());
    return choices[from_lane(best, __ffs(__ballot_sync(ALL_LANES, !(own < top))) - 1)];
}
