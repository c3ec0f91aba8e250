// A block searches one feature of a large node under a class criterion. CPU twin: classes.py.
//
// Entries are sorted by class, so they are read once, a window of classes at a time. A warp takes
// the prefix sums of each class, and a thread adds up the terms of each threshold.
#pragma once
#include "cells.cuh"
#include "cut.cuh"
#include "sample.cuh"

constexpr i32 WINDOW = N_WARPS;

struct ClassHistogram {
    Cells count;
    WideCells weight;

    DEVICE Counted<i64> at(u32 bin) const { return {(i32)count.of[bin], weight.at(bin)}; }

    // Turn the bins into their running sums. Whole warp.
    DEVICE void accumulate() {
        Counted<i64> through[RUN], total;
#pragma unroll
        for (i32 j = 0; j < RUN; j++) through[j] = j ? through[j - 1] + at(lane() * RUN + j) : at(lane() * RUN);
        const Counted<i64> before = sum_before(through[RUN - 1], total);
#pragma unroll
        for (i32 j = 0; j < RUN; j++) {
            count.of[lane() * RUN + j] = before.count + through[j].count;
            weight.set(lane() * RUN + j, before.sums + through[j].sums);
        }
    }
};

struct Scratch {
    ClassHistogram hist[WINDOW];
    Choice found[GROUP];
    i32 window_stop;
};

// This thread's threshold: the left side with missing values sent right, and sent left.
struct Sides {
    Stat without, with, total;
    bool is_occupied, has_missing;
};

// Sum the window of classes that begins at entry `start`, and return where it stops. Whole block.
template <class Rows> DEVICE i32 sum_window(
    Scratch& scratch, const Rows& sample, const Rules& rules, const Node& node, i32 feature, OwnBins own,
    i32 start
) {
    clear(scratch.hist[warp()]);
    if (thread() == 0) scratch.window_stop = node.stop;
    __syncthreads();
    const i32 first_class = (i32)sample.entries[start].y;
    for (u32 i = start + thread(); i < (u32)node.stop; i += BLOCK) {
        const Entry entry = sample.entries[i];
        const i32 k = (i32)entry.y - first_class;
        if (k >= WINDOW) {
            atomicMin(&scratch.window_stop, (i32)i);
            break;
        }
        const u32 bin = own.shift < 0
            ? bins_of(sample.table, entry.row)[feature]
            : own.bin(key_at(sample.table.matrix, entry.row, feature));
        ClassHistogram& hist = scratch.hist[k];
        hist.count.add(bin, 1);
        if (rules.rescale) hist.weight.add(bin, steps_of(weight_of(sample.weights, entry, node.tree), node.scale));
        else hist.weight.low.add(bin, entry.count);  // All draws together fit one cell.
    }
    __syncthreads();
    return scratch.window_stop;
}

template <class Rows> DEVICE i32 shift_of(const Rows& sample, const Rules& rules, const Node& node) {
    if (!rules.rescale) return 0;
    i64 total = 0;
    for (u32 i = node.start + thread(); i < (u32)node.stop; i += BLOCK) {
        total += steps_of(weight_of(sample.weights, sample.entries[i], node.tree), node.scale);
    }
    return class_shift(block_reduce(total, Sum()));
}

// Whole block.
template <class Rows> DEVICE Sides sum_sides(
    Scratch& scratch, const Rows& sample, const Rules& rules, const Node& node, i32 feature, OwnBins own,
    bool may_miss
) {
    const i32 shift = shift_of(sample, rules, node), bin = thread();
    Sides sides = {{}, {}, {node.stop - node.start, {}}, false, false};
    for (i32 start = node.start, stop; start < node.stop; start = stop) {
        stop = sum_window(scratch, sample, rules, node, feature, own, start);
        const i32 n_classes = (i32)sample.entries[stop - 1].y - (i32)sample.entries[start].y + 1;
        if (warp() < n_classes) scratch.hist[warp()].accumulate();
        __syncthreads();
#pragma unroll 1
        for (i32 k = 0; k < n_classes; k++) {
            const ClassHistogram& hist = scratch.hist[k];
            const Counted<i64> whole = hist.at(MISSING_BIN), left = hist.at(bin);
            if (whole.count == 0) continue;
            const auto stat_of = [&](i32 count, i64 weight) {
                const i64 on_right = class_term(whole.sums - weight, shift);
                return Stat{count, {class_term(weight, shift), weight, on_right}};
            };
            sides.without = sides.without + stat_of(left.count, left.sums);
            sides.total.sums.weight += whole.sums;
            sides.is_occupied |= left.count != (bin ? (i32)hist.count.of[bin - 1] : 0);
            if (!may_miss || bin == MISSING_BIN) continue;
            const Counted<i64> present = hist.at(MISSING_BIN - 1);
            const Counted<i64> missing = {whole.count - present.count, whole.sums - present.sums};
            sides.with = sides.with + stat_of(left.count + missing.count, left.sums + missing.sums);
            sides.has_missing |= missing.count != 0;
        }
        __syncthreads();
    }
    sides.is_occupied &= bin != MISSING_BIN;
    return sides;
}

// Leaves the feature's best cut in scratch.found. Every cut also goes to all[position][bin][side],
// if given. Whole block.
template <class Rows> DEVICE void search_group(
    Scratch& scratch, const Rows& sample, const Rules& rules, const Node& node, const Group& group,
    const u64*, bool may_rebin, Cut* all
) {
    const i32 feature = group.feature(rules, 0), position = group.position(rules, 0);
    OwnBins own = table_bins();
    Sides sides;
    while (true) {
        sides = sum_sides(scratch, sample, rules, node, feature, own, !may_rebin || has_missing(sample.table, feature));
        if (!may_rebin || own.shift >= 0 || __syncthreads_count(sides.is_occupied) != 1) break;
        if (!__syncthreads_or(sides.is_occupied && is_mixed(sample.table, feature, thread()))) break;
        own = own_bins(sample, node, feature);
    }
    const i32 next = next_bit(block_ballot(sides.is_occupied), thread() + 1);
    Cut best = no_cut();
#pragma unroll 1
    for (i32 side = 0; sides.is_occupied && side <= (i32)sides.has_missing; side++) {
        const Stat left = side ? sides.with : sides.without;
        const f64 here = left.count < sides.total.count ? gain(rules, node.scale, left, sides.total) : no_gain();
        const u32 next_bin = next == BLOCK ? MISSING_WIDE_BIN : next;
        const i32 missing_left = sides.has_missing ? side : -1;
        const Cut cut = new_cut(here, left, position, thread(), next_bin, missing_left);
        if (all) all[((i64)position * N_BINS + thread()) * 2 + side] = cut;
        if (here > best.gain) best = cut;
    }
    if (is_best(best)) scratch.found[0] = {best, own.least, own.shift};
    __syncthreads();
}
