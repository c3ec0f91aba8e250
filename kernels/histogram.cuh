// Per-bin statistics in shared memory. CPU twin: histogram.py.
#pragma once
#include "criteria.cuh"
#include "frontier.cuh"

constexpr i32 ROW_WORDS = sizeof(RowStat) / 8;
constexpr i32 GROUP = KIND == PACKED ? PACKED_GROUP : KIND == WIDE ? WIDE_GROUP : 1;

// The rows and the table that a search reads.
struct Source {
    Columns columns;
    Weights weights;
    const Entry* entries;
};

// A feature binned between a node's own extremes, when the table's bins cannot tell them apart.
struct OwnBins {
    i64 least;
    i32 shift;  // Negative: the table's bins.

    DEVICE u32 bin(i64 key) const {
        return key == MISSING_KEY ? MISSING_BIN : (u32)(((u64)key - (u64)least) >> shift);
    }
};

// Only 32-bit atomics are native in shared memory, so a word is two cells and a carry.
struct Histogram {
    u32 cells[2 * ROW_WORDS][N_BINS];

    DEVICE void add(u32 bin, const RowStat& stat) {
#pragma unroll
        for (i32 i = 0; i < ROW_WORDS; i++) {
            const u32 low = (u32)stat.word[i], before = atomicAdd(&cells[2 * i][bin], low);
            const u32 high = (u32)(stat.word[i] >> 32) + (before + low < low);
            if (high) atomicAdd(&cells[2 * i + 1][bin], high);
        }
    }

    DEVICE RowStat get(u32 bin) const {
        RowStat stat;
#pragma unroll
        for (i32 i = 0; i < ROW_WORDS; i++) {
            stat.word[i] = (i64)((u64)cells[2 * i + 1][bin] << 32 | cells[2 * i][bin]);
        }
        return stat;
    }

    DEVICE void set(u32 bin, const RowStat& stat) {
#pragma unroll
        for (i32 i = 0; i < ROW_WORDS; i++) {
            cells[2 * i][bin] = (u32)stat.word[i];
            cells[2 * i + 1][bin] = (u32)(stat.word[i] >> 32);
        }
    }
};

// Fill hist[k] for each of n listed features from a span of a node's entries. Whole block.
DEVICE void build(
    Histogram* hist, const Source& source, const Node& node, Span span, const i32* features, i32 n,
    OwnBins own
) {
    __syncthreads();  // Earlier contents may still be in use.
    for (i32 k = 0; k < n; k++) hist[k].set(thread(), {});
    __syncthreads();
    const Frame frame = node.frame;
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        const Entry entry = source.entries[i];
        const RowStat stat = row_stat(entry, weight_of(source.weights, entry, node.tree), frame);
        if (own.shift >= 0) {
            hist->add(own.bin(key_at(source.columns.values, entry.row, features[0])), stat);
            continue;
        }
        u32 bins[GROUP];  // All loads first, so that they are in flight together.
#pragma unroll
        for (i32 k = 0; k < GROUP; k++) bins[k] = k < n ? bin_at(source.columns, entry.row, features[k]) : 0;
#pragma unroll
        for (i32 k = 0; k < GROUP; k++) if (k < n) hist[k].add(bins[k], stat);
    }
    __syncthreads();
}

// Where slots[slot][position][word][bin] has this thread's bin of word 0.
DEVICE i64 slot_index(const Rules& rules, const Node& node, i32 position) {
    return ((i64)node.slot * rules.max_features + position) * ROW_WORDS * N_BINS + thread();
}

// The groups of features that a node's draw is searched in, a block for each.
DEVICE i32 count_groups(const Rules& rules) { return (rules.max_features + GROUP - 1) / GROUP; }
