// Summing rows by bin, for the regression criteria. CPU twin: cpu/split/histogram.py.
#pragma once
#include "common/bin_sums.cuh"
#include "split/scoring.cuh"
#include "splitters/histogram/feature_group.cuh"

// Return whether a histogram of these rows is *compact*, which it is up to CHUNK rows. A PACKED bin's count of rows and
// the first few draws of each row then share one word, which saves an atomic operation for most rows.
DEVICE bool is_compact(Span rows) { return rows.size() <= CHUNK; }

#if KIND == PACKED
// One feature's histogram in shared memory, for rows that weigh their counts of draws.
struct Histogram {
    static constexpr u32 COUNT_BITS = 15, FEW = 7;
    static_assert(CHUNK < 1 << COUNT_BITS && FEW * CHUNK < 1 << (32 - COUNT_BITS), "a word overflows");

    // `rows` counts a bin's rows. In a compact histogram, its bits from COUNT_BITS up also sum the first FEW draws of
    // each row. `draws` sums all other draws.
    BinWords rows, draws;
    WideBinWords sum;

    // Add one row, which has these `sums`, to bin bins[k] of hist[k] for each k below n.
    DEVICE static void add(Histogram* hist, i32 n, const u32* bins, const Sums& sums, bool compact) {
        const auto for_each = [&](auto add_to) {
#pragma unroll
            for (i32 k = 0; k < GROUP && k < n; k++) add_to(hist[k], bins[k]);
        };
        const u32 few = lesser(sums.weight, compact ? FEW : 0), row = 1 + (few << COUNT_BITS);
        if ((u32)sums.sum) {
            for_each([&](Histogram& own, u32 bin) { own.rows.add(bin, row), own.sum.add(bin, sums.sum); });
        } else {  // The low word is zero. It always is for two classes, whose labels are round numbers.
            const u32 high = sums.sum >> 32;
            for_each([&](Histogram& own, u32 bin) { own.rows.add(bin, row), own.sum.high.add(bin, high); });
        }
        if (sums.weight > few) for_each([&](Histogram& own, u32 bin) { own.draws.add(bin, sums.weight - few); });
    }

    // Return the statistics of the rows in a bin.
    DEVICE Stat at(u32 bin, bool compact) const {
        const u32 count = rows.of[bin] & (compact ? (1 << COUNT_BITS) - 1 : ~0u);
        return {(i32)count, {sum.at(bin), draws.of[bin] + ((rows.of[bin] - count) >> COUNT_BITS)}};
    }

    // Add a bin's statistics to a slot, where they are two words, N_BINS apart: weight and count, then sum.
    DEVICE static void add_to_slot(u64* words, const Stat& stat) {
        atomicAdd(words, (u64)stat.sums.weight << 32 | stat.count);
        atomicAdd(words + N_BINS, (u64)stat.sums.sum);
    }

    // Set a bin from its words in a slot. The histogram is then not compact.
    DEVICE void read_slot(u32 bin, const u64* words) {
        rows.of[bin] = (u32)words[0], draws.of[bin] = words[0] >> 32, sum.set(bin, words[N_BINS]);
    }
};
#else
// One feature's histogram in shared memory, for rows of any weights.
struct Histogram {
    BinWords count;
    WideBinWords sum, weight, square;

    // Add one row, which has these `sums`, to bin bins[k] of hist[k] for each k below n.
    DEVICE static void add(Histogram* hist, i32 n, const u32* bins, const Sums& sums, bool) {
#pragma unroll
        for (i32 k = 0; k < GROUP && k < n; k++) {
            hist[k].count.add(bins[k], 1);
            hist[k].sum.add(bins[k], sums.sum);
            hist[k].weight.add(bins[k], sums.weight);
            hist[k].square.add(bins[k], sums.square);
        }
    }

    // Return the statistics of the rows in a bin.
    DEVICE Stat at(u32 bin, bool) const {
        return {(i32)count.of[bin], {sum.at(bin), weight.at(bin), square.at(bin)}};
    }

    // Add a bin's statistics to a slot, where they are four words, N_BINS apart: count, sum, weight and square.
    DEVICE static void add_to_slot(u64* words, const Stat& stat) {
        const i64 numbers[] = {stat.count, stat.sums.sum, stat.sums.weight, stat.sums.square};
#pragma unroll
        for (i32 i = 0; i < 4; i++) atomicAdd(words + i * N_BINS, (u64)numbers[i]);
    }

    // Set a bin from its words in a slot.
    DEVICE void read_slot(u32 bin, const u64* words) {
        count.of[bin] = (u32)words[0], sum.set(bin, words[N_BINS]);
        weight.set(bin, words[2 * N_BINS]), square.set(bin, words[3 * N_BINS]);
    }
};
#endif

// Return the index of slots[node.slot][k][0][bin]. A slot holds a node's histograms in global memory, by drawn feature,
// word and bin.
DEVICE i64 slot_index(const Rules& rules, const Node& node, i32 k, i32 bin) {
    return ((i64)node.slot * rules.max_features + k) * (KIND == PACKED ? 2 : 4) * N_BINS + bin;
}

// Add a range of a node's entries to n histograms. `read_bins(row, bins)` must write a row's n bins. TEAM is the number
// of threads that make the call: BLOCK for a whole block, or 32 for a warp.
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

// Set hist[k] to the histogram of the group's k-th feature over a range of a node's entries, for each k. Whole block.
template <class Rows> DEVICE void build(
    Histogram* hist, const Rows& sample, const Rules& rules, const Node& node, Span rows, const Group& group
) {
    if (warp() < group.n) clear(hist[warp()]);
    __syncthreads();
    if (rules.positions && group.n == GROUP) {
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

// Add the histograms of one chunk of a node's entries to the node's slot. `hist` is scratch. Whole block.
template <class Rows> DEVICE void add_chunk(
    Histogram* hist, const Rows& sample, const Rules& rules, const Node& node, i32 chunk, const Group& group, u64* slots
) {
    build(hist, sample, rules, node, span_of(node, chunk, CHUNK), group);
    for (i32 k = 0; k < group.n; k++) {
        const Stat stat = hist[k].at(thread(), true);
        if (stat.count) Histogram::add_to_slot(slots + slot_index(rules, node, group.first + k, thread()), stat);
    }
}
