// The bounds on a node's leaf values under monotonic constraints. CPU twin: cpu/split/monotonic.py, which gives the
// rule.
//
// A feature's *sign* is 1 if predictions must rise with it, -1 if they must fall, and 0 if it is free. Unless a source
// is compiled with IS_MONOTONIC, every sign is a constant 0, and the compiler drops all of this.
#pragma once
#include "common/common.cuh"

#ifndef IS_MONOTONIC
#define IS_MONOTONIC 0
#endif

DEVICE bool is_constrained(const Rules& rules) { return IS_MONOTONIC && rules.signs; }
DEVICE i32 sign_of(const Rules& rules, i32 feature) { return is_constrained(rules) ? rules.signs[feature] : 0; }

// Return the sign that constrains one split of a feature that has `sign`. Missing values are neither above nor below
// present ones, so a split that has only missing values on its right is free, and gets 0.
DEVICE i32 sign_of_split(i32 sign, bool is_missing_alone) { return is_missing_alone ? 0 : sign; }

// Return the bounds on the leaf values under a node. Those of a node that is not yet in a small subtree are stored at
// the index of its first entry. A root, and any node of a fit without constraints, gets -inf and inf.
DEVICE Bounds bounds_of(const Rules& rules, const Node& node) {
    if (is_constrained(rules) && node.depth) return rules.bounds[node.start];
    return {unordered(~INFINITY_KEY), unordered(INFINITY_KEY)};
}

// Return the bounds under a node of this sample. The split finder's sample has an overload, since it carries them.
DEVICE Bounds bounds_of(const Sample&, const Rules& rules, const Node& node) { return bounds_of(rules, node); }

// Return the bounds of the child on `side` (0 is left, 1 right) of a node that has `bounds`. If the split has a sign,
// `middle` becomes the upper bound of the child that must be lower, and the lower bound of the other.
DEVICE Bounds child_bounds(Bounds bounds, i32 sign, f64 middle, i32 side) {
    if (sign) (sign > 0) == (side == 0) ? bounds.upper = middle : bounds.lower = middle;
    return bounds;
}

// Write the bounds of a node's children, which meet at `middle` if the split is constrained. One thread.
DEVICE void bound_children(const Rules& rules, const Node& node, const ScoredSplit& split, i32 feature, f64 middle) {
    if (!is_constrained(rules)) return;
    const Bounds bounds = bounds_of(rules, node);
    const i32 sign = sign_of_split(sign_of(rules, feature), split.next_bin == MISSING_WIDE_BIN);
    rules.bounds[node.start] = child_bounds(bounds, sign, middle, 0);
    rules.bounds[node.start + split.count] = child_bounds(bounds, sign, middle, 1);
}
