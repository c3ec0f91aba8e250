// A block searches a group of features of a large node under a regression criterion: a warp for
// each feature, and a run of thresholds for each lane. CPU twins: cpu/splitters/histogram/large.py and cpu/split/scoring.py.
#pragma once
#include "split/best_split.cuh"
#include "splitters/histogram/histogram.cuh"

union Scratch {
    Histogram hist[GROUP];
    Choice found[GROUP];
};

// The running sums of a feature's bins, as far as this lane's run. Whole warp.
struct Prefix {
    Stat before, total;
    u32 occupied;  // A bit for each bin of the run that has rows, the missing bin aside.
    u32 lanes;     // A bit for each lane that has such a bin.
    u32 after;     // The first such bin of a later lane.

    DEVICE Prefix(const Histogram& hist, bool compact) : occupied(0) {
        Stat run = {};
#pragma unroll
        for (i32 j = 0; j < RUN; j++) {
            const Stat stat = hist.at(lane() * RUN + j, compact);
            run = run + stat, occupied |= (u32)(stat.count != 0) << j;
        }
        before = sum_before(run, total);
        if (lane() == 31) occupied &= ~(1u << (RUN - 1));
        lanes = __ballot_sync(ALL_LANES, occupied);
        const u32 later = lanes >> lane() >> 1, found = from_lane(first_bin(), lane() + __ffs(later));
        after = later ? found : MISSING_WIDE_BIN;
    }

    DEVICE u32 first_bin() const { return lane() * RUN + __ffs(occupied) - 1; }
    DEVICE bool has_only_bin() const { return __popc(lanes) == 1 && __popc(occupied) == 1; }

    DEVICE u32 next_bin(i32 j) const {
        const u32 rest = occupied >> j >> 1;
        return rest ? lane() * RUN + j + __ffs(rest) : after;
    }
};

// The feature's best cut, in one lane; the others get no_choice(). Every cut also goes to
// all[position][bin][side], if given. Whole warp.
DEVICE Choice search_bins(
    const Rules& rules, const Scale& scale, const Histogram& hist, bool compact, const Prefix& prefix,
    i32 position, ScoredSplit* all, const Limits& limits, i32 sign
) {
    const Stat missing = hist.at(MISSING_BIN, compact);
    const auto split_of = [&](f64 gain, const Stat& left, i32 j, i32 side) {
        return new_split(gain, left, position, lane() * RUN + j, prefix.next_bin(j), missing.count ? side : -1);
    };
    f64 top = no_gain();
    i32 top_place = 0;  // 2 * j + side
#pragma unroll 1
    for (i32 side = 0; side <= (missing.count != 0); side++) {
        Stat left = side ? prefix.before + missing : prefix.before;
#pragma unroll 1
        for (i32 first = 0; first < RUN; first += 4) {
            Stat four[4];  // Read together, since that takes a quarter of the loads.
#pragma unroll
            for (i32 i = 0; i < 4; i++) four[i] = hist.at(lane() * RUN + first + i, compact);
#pragma unroll
            for (i32 i = 0; i < 4; i++) {
                const i32 j = first + i, place = 2 * j + side;
                left = left + four[i];
                if (!(prefix.occupied >> j & 1) || left.count == prefix.total.count) continue;
                const i32 own_sign = sign_of_split(sign, prefix.next_bin(j) == MISSING_WIDE_BIN);
                if (!limits.allow(own_sign, left.sums, prefix.total.sums)) continue;
                const f64 here = gain(rules, scale, left, prefix.total);
                const i64 run_start = ((i64)position * N_BINS + lane() * RUN) * 2;
                if (KIND == WIDE && all) all[run_start + place] = split_of(here, left, j, side);
                if (place < top_place ? here >= top : here > top) top = here, top_place = place;
            }
        }
    }

    const i64 key = ordered(top);  // Of equals, the first lane has the lowest threshold.
    const u32 winners = __ballot_sync(ALL_LANES, key == warp_reduce(key, Most()));
    if (lane() != __ffs(winners) - 1 || top == no_gain()) return no_choice();
    Stat left = top_place % 2 ? prefix.before + missing : prefix.before;
#pragma unroll 1
    for (i32 j = 0; j <= top_place / 2; j++) left = left + hist.at(lane() * RUN + j, compact);
    const f64 middle = sign ? middle_of(scale, left.sums, prefix.total.sums) : 0.0;
    return {split_of(top, left, top_place / 2, top_place % 2), middle, 0, -1};
}

// As search_bins. If the node has one bin, of several values, it first makes its own. Whole warp.
template <class Rows> DEVICE Choice search_feature(
    Histogram& hist, const Rows& sample, const Rules& rules, const Node& node, i32 feature, i32 position,
    bool may_rebin, ScoredSplit* all
) {
    const Span rows = {node.start, node.stop};
    Prefix prefix(hist, is_compact(rows));
    OwnBins own = table_bins();
    const bool is_single_bin = prefix.has_only_bin();
    if (may_rebin && __any_sync(ALL_LANES, is_single_bin && is_inexact(sample.table, feature, prefix.first_bin()))) {
        own = own_bins(sample, node, feature);
        __syncwarp();
        clear(hist);
        __syncwarp();
        add_rows<32>(&hist, 1, sample, node, rows, [&](u32 row, u32* bin) {
            *bin = own.bin(key_at(sample.table.matrix, row, feature));
        });
        __syncwarp();
        prefix = Prefix(hist, is_compact(rows));
    }
    const Limits limits(bounds_of(rules, node), node.scale);
    const i32 sign = sign_of(rules, feature);
    const Choice best = search_bins(rules, node.scale, hist, is_compact(rows), prefix, position, all, limits, sign);
    return {best.split, best.middle, own.least, own.shift};
}

// Leaves each feature's best cut in scratch.found. The histograms come from `slots`, if given.
// Whole block.
template <class Rows> DEVICE void search_group(
    Scratch& scratch, const Rows& sample, const Rules& rules, const Node& node, const Group& group,
    const u64* slots, bool may_rebin, ScoredSplit* all
) {
    const i32 k = warp();
    if (slots) {
        for (i32 i = 0; i < group.n; i++) {
            scratch.hist[i].read_slot(thread(), slots + slot_index(rules, node, group.first + i, thread()));
        }
        __syncthreads();
    } else {
        build(scratch.hist, sample, rules, node, {node.start, node.stop}, group);
    }
    Choice choice = no_choice();
    if (k < group.n) {
        const i32 feature = group.feature(rules, k), position = group.position(rules, k);
        choice = search_feature(scratch.hist[k], sample, rules, node, feature, position, may_rebin, all);
    }
    const i32 writer = greater(0, __ffs(__ballot_sync(ALL_LANES, is_split(choice.split))) - 1);
    __syncthreads();
    if (k < group.n && lane() == writer) scratch.found[k] = choice;
    __syncthreads();
}
