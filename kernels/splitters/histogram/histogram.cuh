// Summing rows by bin, for the regression criteria. CPU twin: cpu/split/histogram.py.
#pragma once
#include "common/bin_sums.cuh"
#include "split/scoring.cuh"
#include "splitters/histogram/feature_group.cuh"

// Where a histogram has at most CHUNK rows, it is *compact*: a PACKED bin's count and the first few
// draws of each of its rows then share a cell, which saves an atomic.
DEVICE bool is_compact(Span rows) { return rows.size() <= CHUNK; }

#if KIND == PACKED
struct Histogram {
    static constexpr u32 COUNT_BITS = 15, FEW = 7;
    static_assert(CHUNK < 1 << COUNT_BITS && FEW * CHUNK < 1 << (32 - COUNT_BITS), "a cell overflows");

    Cells rows, draws;
    WideCells sum;

    // Add a row to the first n histograms.
    DEVICE static void add(Histogram* hist, i32 n, const u32* bins, const Sums& sums, bool compact) {
        const auto for_each = [&](auto add_to) {
#pragma unroll
            for (i32 k = 0; k < GROUP && k < n; k++) add_to(hist[k], bins[k]);
        };
        const u32 few = lesser(sums.weight, compact ? FEW : 0), row = 1 + (few << COUNT_BITS);
        if ((u32)sums.sum) {
            for_each([&](Histogram& own, u32 bin) { own.rows.add(bin, row), own.sum.add(bin, sums.sum); });
        } else {  // Always so for two classes, whose labels are round numbers.
            const u32 high = sums.sum >> 32;
            for_each([&](Histogram& own, u32 bin) { own.rows.add(bin, row), own.sum.high.add(bin, high); });
        }
        if (sums.weight > few) for_each([&](Histogram& own, u32 bin) { own.draws.add(bin, sums.weight - few); });
    }

    DEVICE Stat at(u32 bin, bool compact) const {
        const u32 count = rows.of[bin] & (compact ? (1 << COUNT_BITS) - 1 : ~0u);
        return {(i32)count, {sum.at(bin), draws.of[bin] + ((rows.of[bin] - count) >> COUNT_BITS)}};
    }

    // In a slot, a bin is two words.
    DEVICE static void add_to_slot(u64* words, const Stat& stat) {
        atomicAdd(words, (u64)stat.sums.weight << 32 | stat.count);
        atomicAdd(words + N_BINS, (u64)stat.sums.sum);
    }

    DEVICE void read_slot(u32 bin, const u64* words) {
        rows.of[bin] = (u32)words[0], draws.of[bin] = words[0] >> 32, sum.set(bin, words[N_BINS]);
    }
};
#else
struct Histogram {
    Cells count;
    WideCells sum, weight, square;

    DEVICE static void add(Histogram* hist, i32 n, const u32* bins, const Sums& sums, bool) {
#pragma unroll
        for (i32 k = 0; k < GROUP && k < n; k++) {
            hist[k].count.add(bins[k], 1);
            hist[k].sum.add(bins[k], sums.sum);
            hist[k].weight.add(bins[k], sums.weight);
            hist[k].square.add(bins[k], sums.square);
        }
    }

    DEVICE Stat at(u32 bin, bool) const {
        return {(i32)count.of[bin], {sum.at(bin), weight.at(bin), square.at(bin)}};
    }

    // In a slot, a bin is four words.
    DEVICE static void add_to_slot(u64* words, const Stat& stat) {
        const i64 numbers[] = {stat.count, stat.sums.sum, stat.sums.weight, stat.sums.square};
#pragma unroll
        for (i32 i = 0; i < 4; i++) atomicAdd(words + i * N_BINS, (u64)numbers[i]);
    }

    DEVICE void read_slot(u32 bin, const u64* words) {
        count.of[bin] = (u32)words[0], sum.set(bin, words[N_BINS]);
        weight.set(bin, words[2 * N_BINS]), square.set(bin, words[3 * N_BINS]);
    }
};
#endif

// A slot is a node's histograms in global memory. Where slots[slot][k][word][bin] has word 0.
DEVICE i64 slot_index(const Rules& rules, const Node& node, i32 k, i32 bin) {
    return ((i64)node.slot * rules.max_features + k) * (KIND == PACKED ? 2 : 4) * N_BINS + bin;
}

// Add a span of a node's entries to n histograms. `read_bins(row, bins)` gives a row's n bins.
// The TEAM that calls it is a block or a warp.
template <i32 TEAM, class Rows, class Read>
DEVICE void add_rows(Histogram* hist, i32 n, const Rows& sample, const Node& node, Span rows, Read read_bins) {
    const Scale scale = node.scale;
#pragma unroll 1
    for (u32 i = rows.start + thread() % TEAM; i < (u32)rows.stop; i += TEAM) {
        const Entry entry = sample.entries[i];
        u32 bins[GROUP];  // All loads first, so that they are in flight together.
        read_bins(entry.row, bins);
        Histogram::add(hist, n, bins, sums_of(entry, sample.weights, node.tree, scale), is_compact(rows));
    }
}

// Fill hist[k] for each feature of the group. Whole block.
template <class Rows> DEVICE void build(
    Histogram* hist, const Rows& sample, const Rules& rules, const Node& node, Span rows, const Group& group
) {
    if (warp() < group.n) clear(hist[warp()]);
    __syncthreads();
    if (rules.places && group.n == GROUP) {
        struct __align__(GROUP) Adjacent { u32 words[GROUP / 4]; };
        add_rows<BLOCK>(hist, GROUP, sample, node, rows, [&](u32 row, u32* bins) {
            const Adjacent own = *(const Adjacent*)(bins_of(sample.table, row) + group.first);
#pragma unroll
            for (i32 k = 0; k < GROUP; k++) bins[k] = own.words[k / 4] >> k % 4 * 8 & 0xFF;
        });
    } else {
        u32 features[GROUP];
#pragma unroll
        for (i32 k = 0; k < GROUP; k++) features[k] = k < group.n ? group.feature(rules, k) : 0;
        add_rows<BLOCK>(hist, group.n, sample, node, rows, [&](u32 row, u32* bins) {
#pragma unroll
            for (i32 k = 0; k < GROUP; k++) bins[k] = k < group.n ? bins_of(sample.table, row)[features[k]] : 0;
        });
    }
    __syncthreads();
}

// Add a slab of a node's rows to its slot, by way of `hist`. Whole block.
template <class Rows> DEVICE void add_chunk(
    Histogram* hist, const Rows& sample, const Rules& rules, const Node& node, i32 chunk, const Group& group, u64* slots
) {
    build(hist, sample, rules, node, span_of(node, chunk, CHUNK), group);
    for (i32 k = 0; k < group.n; k++) {
        const Stat stat = hist[k].at(thread(), true);
        if (stat.count) Histogram::add_to_slot(slots + slot_index(rules, node, group.first + k, thread()), stat);
    }
}
