// The histogram scan: one block searches a group of features of a large node under a regression criterion. CPU twins:
// cpu/split/candidates.py and cpu/split/scoring.py.
//
// A warp scans each feature, as split/bin_scan.cuh shows.
//
// A categorical feature's bins are first moved into the order of their means, so its splits have ranks for bins.
#pragma once
#include "split/best_split.cuh"
#include "split/bin_scan.cuh"
#include "split/categories.cuh"
#include "splitters/histogram/histogram.cuh"

// The shared memory of a block's search. Each feature's best split overwrites the histograms once they are scanned.
union Scratch {
    Histogram hist[GROUP];
    struct {
        Choice found[GROUP];
        u32 masks[GROUP][MASK_WORDS];  // The category mask of each of those splits that is categorical.
    };
};

// The BinPrefix of a Histogram. A whole warp constructs it.
struct Prefix : BinPrefix<Stat> {
    DEVICE Prefix(const Histogram& hist, bool compact) : BinPrefix([&](u32 bin) { return hist.at(bin, compact); }) {}
};

// Score every split between the bins of one feature's histogram. Return the best in one lane, and no_choice() in the
// others. `limits` and `sign` are the monotonic constraint. If `all` is given, which takes wide bins and no
// constraints, every split also goes to all[position][bin][missing side]. Whole warp.
DEVICE Choice search_bins(
    const Rules& rules, const Scale& scale, const Histogram& hist, bool compact, const Prefix& prefix,
    i32 position, ScoredSplit* all, const Limits& limits, i32 sign
) {
    const Stat missing = hist.at(MISSING_BIN, compact);
    const auto split_of = [&](f64 gain, const Stat& left, i32 j, i32 side) {
        return new_split(gain, left, position, lane() * RUN + j, prefix.next_bin(j), missing.count ? side : -1);
    };
    const auto score = [&](const Stat& left, i32 j, i32 side) {
        const i32 own_sign = sign_of_split(sign, prefix.next_bin(j) == MISSING_WIDE_BIN);
        if (!limits.allow(own_sign, left.sums, prefix.total.sums)) return no_gain();
        const f64 here = gain(rules, scale, left, prefix.total);
        const i64 run_start = ((i64)position * N_BINS + lane() * RUN) * 2;
        if (KIND == WIDE && !IS_MONOTONIC && all) all[run_start + 2 * j + side] = split_of(here, left, j, side);
        return here;
    };
    const auto best = best_bin_split(prefix, missing, [&](u32 bin) { return hist.at(bin, compact); }, score);
    if (best.gain == no_gain()) return no_choice();
    const f64 middle = sign ? middle_of(scale, best.left.sums, prefix.total.sums) : 0.0;
    return {split_of(best.gain, best.left, best.j, best.side), middle, 0, -1};
}

// Return a feature's best split in one lane, and a choice with no split in the others. If `may_rebin`, and the node's
// values all lie in one inexact bin, `hist` is first rebuilt on finer bins of the node's own. `all` is passed to
// `search_bins`. Whole warp.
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
    const Limits limits(bounds_of(sample, rules, node), node.scale, rules.l2);
    const i32 sign = sign_of(rules, feature);
    const Choice best = search_bins(rules, node.scale, hist, is_compact(rows), prefix, position, all, limits, sign);
    return {best.split, best.middle, own.least, own.shift};
}

// Move a categorical feature's bins into the order of their means, and return each one's rank. Whole warp.
DEVICE LaneRanks sort_histogram(Histogram& hist, bool compact) {
    const auto read = [&](u32 bin) {
        const Stat stat = hist.at(bin, compact);
        return CategorySums{stat.count, stat.sums.sum, stat.sums.weight};
    };
    const LaneRanks ranks = rank_categories(read, 0.0, 0);
    // A histogram is nothing but arrays of a word for each bin. They move one at a time, which takes few registers.
#pragma unroll 1
    for (u32* words = (u32*)&hist; words < (u32*)(&hist + 1); words += N_BINS) {
        u32 own[MASK_WORDS];
#pragma unroll
        for (i32 j = 0; j < MASK_WORDS; j++) {
            if (ranks.of(j) != MISSING_BIN) own[j] = words[32 * j + lane()], words[32 * j + lane()] = 0;
        }
        __syncwarp();
#pragma unroll
        for (i32 j = 0; j < MASK_WORDS; j++) {
            if (ranks.of(j) != MISSING_BIN) words[ranks.of(j)] = own[j];
        }
    }
    __syncwarp();
    return ranks;
}

// Return, in lane j, word j of the category mask of the split that lane `owner` holds. Whole warp.
DEVICE u32 mask_word_of(const LaneRanks& ranks, const ScoredSplit& split, i32 owner, const Node& node) {
    const i32 missing_left = side_of_missing(split.missing_left, split.count, node.stop - node.start);
    const auto rank_of = [&](i32 j) { return ranks.of(j); };
    return category_mask_word(rank_of, from_lane(split.bin, owner), from_lane(missing_left, owner));
}

// Find the best split of each feature k of the group, and leave it in scratch.found[k], with its category mask, if any,
// in scratch.masks[k]. The histograms are read from `slots` if that is given, and otherwise built from the node's rows.
// `may_rebin` and `all` are passed to `search_feature`. Whole block.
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
    LaneRanks ranks = {};
    if (k < group.n) {
        const i32 feature = group.feature(rules, k), position = group.position(rules, k);
        const bool compact = is_compact({node.start, node.stop});
        if (is_categorical(rules, feature)) ranks = sort_histogram(scratch.hist[k], compact);
        choice = search_feature(scratch.hist[k], sample, rules, node, feature, position, may_rebin && !ranks.n, all);
    }
    const i32 writer = greater(0, __ffs(__ballot_sync(ALL_LANES, is_split(choice.split))) - 1);
    const u32 mask_word = ranks.n ? mask_word_of(ranks, choice.split, writer, node) : 0;
    __syncthreads();
    if (k < group.n && lane() == writer) scratch.found[k] = choice;
    if (HAS_CATEGORICAL && k < group.n && lane() < MASK_WORDS) scratch.masks[k][lane()] = mask_word;
    __syncthreads();
}
