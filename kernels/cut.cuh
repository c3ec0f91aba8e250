// Comparing cuts under a total order: gain, then position, bin, and missing right before left.
#pragma once
#include "criteria.cuh"

DEVICE Cut no_cut() { return {unordered(~INFINITY_KEY), 0, 0, 0, 0, 0, 0, 0, 0}; }
DEVICE bool is_cut(const Cut& cut) { return cut.gain != no_cut().gain; }

DEVICE Cut new_cut(i64 gain, const Stat& left, i32 position, u32 bin, u32 next_bin, i32 missing_left) {
    const i64 square = KIND == WIDE ? left.word[sizeof(Stat) / 8 - 1] : 0;
    const f64 value = gain == NO_GAIN ? no_cut().gain : unordered(gain);
    return {value, stat_count(left), left.word[1], stat_weight(left), square, position, bin, next_bin, missing_left};
}

// Whether this thread's cut is the block's best. Thread 0's is, if none has a cut.
DEVICE bool is_best(const Cut& cut) {
    const i64 key = ordered(cut.gain), top = block_reduce(key, Most());
    const i64 tag = ((i64)cut.position << 33) + 2 * (i64)cut.bin + (cut.missing_left == 1);
    const i64 first = block_reduce(key == top ? tag : MAX_KEY, Least());
    return key == top && (is_cut(cut) ? tag == first : thread() == 0);
}
