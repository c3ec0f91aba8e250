// Where a random split of a feature lies. CPU twin: random_cuts.py.
#pragma once
#include "branch.cuh"

// The hash from which a node's random split of a feature follows. Numbers 0 and 1 are the keys of
// the node's children.
DEVICE u64 random_bits(u64 node_key, i32 feature) { return hashed(node_key, 2 + feature); }

// A random split of a feature whose present values have the keys `low` to `high`. If those are
// equal, it parts the missing values from the others.
struct RandomSplit {
    i64 threshold;  // An ordered key.
    bool missing_left;
};

DEVICE RandomSplit random_split(u64 bits, i64 low, i64 high) {
    if (low >= high) return {INFINITY_KEY, false};
    const f64 fraction = __longlong_as_double(bits >> 12 | 1023ULL << 52) - 1.0;
    return {threshold_at(fraction, low, high), (bool)(bits & 1)};
}
