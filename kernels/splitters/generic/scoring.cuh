// Scoring the splits between a feature's local bins, whatever the source of their sums: see
// splitters/generic/bin_terms.cuh.
//
// Files that include this are compiled for each STATISTIC, which chooses the Scorer.
#pragma once
#include "splitters/generic/bin_terms.cuh"
#include "split/criteria.cuh"
#include "split/frontier.cuh"
#include "splitters/generic/median_walk.cuh"
#if STATISTIC == OF_MEDIANS
#include "splitters/generic/medians.cuh"
#else
#include "splitters/generic/outputs.cuh"
#endif

// Return a row's term of this number: 1 for its count, its fixed-point weight, or one of its weighted targets.
DEVICE i64 term_of(const Scorer& scorer, const GenericTargets& generic, i32 term, const Row& row) {
    if (term == COUNT_TERM) return 1;
    return term == WEIGHT_TERM ? scorer.weight_term(row) : scorer.sum_term(generic, term - FIRST_SUM_TERM, row);
}

// Return the lower half of a side whose median is entry `index`. It stops after the last entry that ties with the
// median, and its weight and sum are still zero.
DEVICE LowerHalf lower_half_at(const Entry* entries, i32 index, i32 node_stop) {
    return {entries[index].y, class_stop(entries, index, node_stop), 0, 0};
}

// A split that sends left the rows up to some local bin, and perhaps the missing ones. Of two, the greater has the
// higher gain, or an equal gain and the lower `tag`.
struct GenericSplit {
    i64 gain;    // An ordered key.
    i64 tag;     // From high bits to low: the last local bin on the left, the missing side, the rows on the left.
    f64 middle;  // Under a constraint, the value halfway between those of the sides.

    DEVICE bool operator<(const GenericSplit& b) const { return gain < b.gain || (gain == b.gain && tag > b.tag); }
    DEVICE i32 n_left() const { return (i32)(u32)tag; }
    DEVICE bool missing_left() const { return tag >> 32 & 1; }
    DEVICE u32 last_bin() const { return tag >> 33; }
    DEVICE bool sends_left(u32 local_bin) const {
        return local_bin == MISSING_BIN ? missing_left() : local_bin <= last_bin();
    }
};

template <class Move> DEVICE GenericSplit each(const GenericSplit& a, Move move) {
    return {move(a.gain), move(a.tag), move(a.middle)};
}

DEVICE GenericSplit no_generic_split() { return {ordered(no_gain()), 0, 0.0}; }

// Return a bit for each side of missing values (0 right, 1 left) with which the split after this thread's local bin
// leaves both children enough rows and weight. `sides` has a bit for each side that may be tried.
DEVICE u32 allowed_sides(
    const Rules& rules, const Scorer& scorer, const BinSums& counts, const BinSums& weights, u32 sides
) {
    u32 is_split = 0;
    for (i32 side = 0; counts.own && side <= (counts.missing != 0); side++) {
        const f64 lighter = (f64)lesser(weights.left(side), weights.total - weights.left(side));
        const bool has_rows = lesser(counts.left(side), counts.total - counts.left(side)) >= rules.min_samples_leaf;
        is_split |= (u32)(has_rows && lighter >= rules.min_weight_leaf * scorer.weight_scale) << side;
    }
    return is_split & sides;
}

// Return the better of the two splits after this thread's local bin, with missing values on the right or the left, or
// no_generic_split() if neither is allowed. Whole block.
template <class Source> DEVICE GenericSplit own_best_split(
    const Source& source, const Rules& rules, const GenericTargets& generic, const Scorer& scorer,
    const Constraint& constraint
) {
    const BinSums counts = source.sums(COUNT_TERM), weights = source.sums(WEIGHT_TERM);
    const u32 is_split = allowed_sides(rules, scorer, counts, weights, source.sides());
    GenericSplit best = no_generic_split();
    if (!__syncthreads_or(is_split)) return best;
    const i32 sign = sign_of_split(constraint.sign, counts.through + counts.missing == counts.total);
    const Gains gains = scorer.gains(source, generic, weights, {sign, constraint.bounds}, is_split);
#pragma unroll
    for (i32 side = 0; side < 2; side++) {
        const i64 tag = (i64)(2 * source.local_bin() + side) << 32 | counts.left(side);
        if (is_split >> side & 1 && gains.of[side] > no_gain()) {
            best = greater(best, {ordered(gains.of[side]), tag, gains.middle[side]});
        }
    }
    return best;
}
