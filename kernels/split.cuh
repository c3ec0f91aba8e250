// A block searches a few features of a large node, a thread for each threshold.
// CPU twins: large.py, split.py and classes.py.
#pragma once
#include "cut.cuh"
#include "histogram.cuh"

// This thread's threshold: the left side with missing values sent right, and sent left.
struct Sides {
    Stat without, with, total;
    bool is_occupied, has_missing;
};

#if KIND == CLASSES
// Class by class, so that one histogram serves any number of them.
DEVICE Sides scan_sides(
    Histogram* hist, const Source& source, const Rules& rules, const Node& node, const i32* feature,
    OwnBins own
) {
    i64 total = 0;
    for (i64 i = (i64)node.start + thread(); i < node.stop; i += BLOCK) {
        total += steps_of(weight_of(source.weights, source.entries[i], node.tree), node.frame);
    }
    total = block_reduce(total, Sum());
    Sides sides = {{}, {}, {{node.stop - node.start, 0, total, 0}}, false, false};
    for (i32 start = node.start; start < node.stop;) {
        const i32 stop = class_stop(source.entries, start, node.stop);
        build(hist, source, node, {start, stop}, feature, 1, own);
        const RowStat here = hist->get(thread()), missing = hist->get(MISSING_BIN);
        RowStat whole, left = block_scan(here, whole);
        add_class(rules, sides.without, left.word[0], left.word[1], whole.word[1], total);
        if (thread() != MISSING_BIN) left += missing;
        add_class(rules, sides.with, left.word[0], left.word[1], whole.word[1], total);
        sides.is_occupied |= here.word[0] != 0;
        sides.has_missing |= missing.word[0] != 0;
        start = stop;
    }
    return sides;
}
#else
// `hist` is already built, unless the bins are the node's own.
DEVICE Sides scan_sides(
    Histogram* hist, const Source& source, const Rules&, const Node& node, const i32* feature, OwnBins own
) {
    if (own.shift >= 0) build(hist, source, node, {node.start, node.stop}, feature, 1, own);
    const Stat here = hist->get(thread()), missing = hist->get(MISSING_BIN);
    Sides sides;
    sides.with = sides.without = block_scan(here, sides.total);
    if (thread() != MISSING_BIN) sides.with += missing;
    sides.is_occupied = here.word[0] != 0;
    sides.has_missing = missing.word[0] != 0;
    return sides;
}
#endif

DEVICE OwnBins own_bins(const Source& source, const Node& node, i32 feature) {
    i64 least = MAX_KEY, most = MIN_KEY;
    for (i64 i = (i64)node.start + thread(); i < node.stop; i += BLOCK) {
        const i64 key = key_at(source.columns.values, source.entries[i].row, feature);
        if (key != MISSING_KEY) least = lesser(least, key), most = greater(most, key);
    }
    least = block_reduce(least, Least());
    const u64 span = (u64)block_reduce(most, Most()) - (u64)least;
    const i32 shift = greater(0, bit_length(span) - 8);
    return {least, shift + (span >> shift == MISSING_BIN)};
}

// Improve this thread's `best` with n features from position `first` of the node's draw. Their
// histograms come from `slots`, if given. Every cut also goes to all[position][bin][side], if given.
DEVICE void search_group(
    const Source& source, const Rules& rules, const Node& node, i32 first, i32 n, const i64* slots,
    bool may_rebin, Cut* all, Choice& best
) {
    __shared__ Histogram hist[GROUP];
    const i32* features = rules.orders + node.order + first;
    if (slots) {
        for (i32 k = 0; k < n; k++) {
            RowStat stat;
#pragma unroll
            for (i32 i = 0; i < ROW_WORDS; i++) {
                stat.word[i] = slots[slot_index(rules, node, first + k) + i * N_BINS];
            }
            hist[k].set(thread(), stat);
        }
        __syncthreads();
    } else if (KIND != CLASSES) {
        build(hist, source, node, {node.start, node.stop}, features, n, {0, -1});
    }
    OwnBins own = {0, -1};
    for (i32 k = 0; k < n;) {
        const Sides sides = scan_sides(hist + k, source, rules, node, features + k, own);
        const bool is_threshold = sides.is_occupied && thread() != MISSING_BIN;
        const u32* occupied = block_ballot(is_threshold);
        if (may_rebin && own.shift < 0 && count_bits(occupied, BLOCK) == 1) {
            const i64 lone = (i64)features[k] * N_BINS + next_bit(occupied, 0);
            if (source.columns.low[lone] < source.columns.high[lone]) {
                own = own_bins(source, node, features[k]);
                continue;
            }
        }
        const i32 next = next_bit(occupied, thread() + 1);
        for (i32 side = 0; is_threshold && side <= (i32)sides.has_missing; side++) {
            const Stat left = side ? sides.with : sides.without;
            const Cut cut = new_cut(
                gain(rules, node.frame, left, sides.total), left, first + k, thread(),
                next == BLOCK ? MISSING_WIDE_BIN : next, sides.has_missing ? side : -1
            );
            if (all) all[((i64)cut.position * N_BINS + cut.bin) * 2 + side] = cut;
            if (cut.gain > best.cut.gain) best = {cut, own.least, own.shift};
        }
        own = {0, -1};
        k++;
    }
}
