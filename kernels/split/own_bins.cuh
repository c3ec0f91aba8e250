// Finer bins that a large node makes for itself, when all its values of a feature fall in one bin of the table although
// they may differ. `Rows` is a Sample, or the split finder's PartitionSample.
#pragma once
#include "split/frontier.cuh"

// Bins of equal width in ordered keys, between a node's own min and max of a feature.
struct OwnBins {
    i64 least;  // The ordered key at which bin 0 starts.
    i32 shift;  // A bin is 2^shift keys wide. Negative means that the table's bins are used instead.

    // Return the bin of the value that has this ordered key.
    DEVICE u32 bin(i64 key) const {
        return key == MISSING_KEY ? MISSING_BIN : (u32)(((u64)key - (u64)least) >> shift);
    }

    // Return the greatest ordered key that falls in a bin.
    DEVICE i64 last_key(u32 bin) const {
        return (i64)((u64)least + lesser(((u64)(bin + 1) << shift) - 1, (u64)INFINITY_KEY - (u64)least));
    }
};

// Return the value that says "use the table's bins".
DEVICE OwnBins table_bins() { return {0, -1}; }

// Return whether a bin of the table is *inexact*, which means that it holds more than one distinct value.
DEVICE bool is_inexact(const Table& table, i64 feature, i32 bin) {
    return table.low[feature * N_BINS + bin] < table.high[feature * N_BINS + bin];
}

// Return the finest bins that cover the ordered keys from `least` to `most` without reaching the missing bin.
DEVICE OwnBins bins_between(i64 least, i64 most) {
    const u64 span = (u64)most - (u64)least;
    const i32 shift = greater(0, bit_length(span) - 8);
    return {least, shift + (span >> shift == MISSING_BIN)};
}

// Return the finest bins that cover a node's values of a feature, after a pass over its rows. Whole warp.
template <class Rows> DEVICE OwnBins own_bins(const Rows& sample, const Node& node, i32 feature) {
    i64 least = MAX_KEY, most = MIN_KEY;
    for (u32 i = node.start + lane(); i < (u32)node.stop; i += 32) {
        const i64 key = key_at(sample.table.matrix, sample.entries[i].row, feature);
        if (key != MISSING_KEY) least = lesser(least, key), most = greater(most, key);
    }
    least = warp_reduce(least, Least());
    return bins_between(least, warp_reduce(most, Most()));
}
