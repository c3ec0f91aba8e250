// A feature's random candidate split in a node, for both large and small nodes. CPU twin:
// cpu/splitters/random/candidates.py.
#pragma once
#include "split/frontier.cuh"
#include "common/keys.cuh"
#include "split/random_categories.cuh"
#include "split/scoring.cuh"

// The Keys of a feature's lowest and highest present values among some rows, and whether any row lacks the feature.
// Adding two covers the rows of both.
struct MinMax {
    Key low, high;
    i32 has_missing;

    DEVICE MinMax operator+(const MinMax& b) const {
        return {lesser(low, b.low), greater(high, b.high), has_missing | b.has_missing};
    }

    // Return whether the rows can be split: they have two distinct values, or both present and missing ones.
    DEVICE bool allow_a_split() const { return low < high || (low == high && has_missing); }
};

template <class Move> DEVICE MinMax each(const MinMax& a, Move move) {
    return {move(a.low), move(a.high), move(a.has_missing)};
}

// These return the min and max of no rows, and of the one row that has `key`.
DEVICE MinMax no_min_max() { return {LAST_KEY, 0, 0}; }
DEVICE MinMax min_max_of(Key key) { return {key, key == LAST_KEY ? 0 : key, key == LAST_KEY}; }

// Return the greatest Key that goes left of a threshold, which is given as an ordered key.
DEVICE Key last_key_left_of(i64 threshold) { return ZERO_KEY + (Key)(IS_DOUBLE ? threshold : single_rank(threshold)); }

// A feature's random split in a node, in the table's own keys. A constrained feature tries its missing values in each
// of three *placements*: on the right, on the left, and alone against all present values.
struct RandomCandidate {
    enum Placement { MISSING_RIGHT, MISSING_LEFT, MISSING_ALONE, N_PLACEMENTS };

    i64 threshold;  // An ordered key.
    Key last_left;  // The greatest Key that goes left.
    bool missing_left;
    i32 n_placements;  // How many placements are to be tried: 1 or N_PLACEMENTS.

    // Draw the split, in its first placement. If that is the only one, missing values take a random side.
    DEVICE RandomCandidate(u64 node_key, i32 feature, const MinMax& min_max, i32 sign) {
        const bool has_range = min_max.low < min_max.high;
        const u64 bits = random_bits(node_key, feature);
        const RandomSplit split = has_range
            ? split_within(bits, wide_key(min_max.low), wide_key(min_max.high))
            : missing_alone();
        threshold = split.threshold, last_left = last_key_left_of(threshold);
        n_placements = sign && has_range && min_max.has_missing ? N_PLACEMENTS : 1;
        missing_left = n_placements == 1 && split.missing_left;
    }

    // Return this split, which must be in its first placement, with its missing values in the given one.
    DEVICE RandomCandidate placed(i32 placement) const {
        RandomCandidate candidate = *this;
        if (placement == MISSING_LEFT) candidate.missing_left = true;
        if (placement == MISSING_ALONE) {
            candidate.threshold = INFINITY_KEY, candidate.last_left = last_key_left_of(INFINITY_KEY);
        }
        return candidate;
    }

    DEVICE bool sends_left(Key key) const { return key == LAST_KEY ? missing_left : key <= last_left; }
};

#if KIND == CLASSES
// Return what one class adds to a split's sums. The class weighs `whole`, of which `left` lies on the left side.
DEVICE Sums purity_of(i64 left, i64 whole, i32 shift) {
    return {class_term(left, shift), left, class_term(whole - left, shift)};
}
#endif
