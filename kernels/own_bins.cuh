// Bins of one node's own. `Rows` is a Sample, or the split finder's HeldSample.
#pragma once
#include "frontier.cuh"

// A feature binned between a node's own extremes, when the table's bins cannot tell them apart.
struct OwnBins {
    i64 least;
    i32 shift;  // Negative: the table's bins.

    DEVICE u32 bin(i64 key) const {
        return key == MISSING_KEY ? MISSING_BIN : (u32)(((u64)key - (u64)least) >> shift);
    }
};

DEVICE OwnBins table_bins() { return {0, -1}; }

DEVICE bool is_mixed(const Table& table, i64 feature, i32 bin) {
    return table.low[feature * N_BINS + bin] < table.high[feature * N_BINS + bin];
}

// Whole warp.
template <class Rows> DEVICE OwnBins own_bins(const Rows& sample, const Node& node, i32 feature) {
    i64 least = MAX_KEY, most = MIN_KEY;
    for (u32 i = node.start + lane(); i < (u32)node.stop; i += 32) {
        const i64 key = key_at(sample.table.matrix, sample.entries[i].row, feature);
        if (key != MISSING_KEY) least = lesser(least, key), most = greater(most, key);
    }
    least = warp_reduce(least, Least());
    const u64 span = (u64)warp_reduce(most, Most()) - (u64)least;
    const i32 shift = greater(0, bit_length(span) - 8);
    return {least, shift + (span >> shift == MISSING_BIN)};
}
