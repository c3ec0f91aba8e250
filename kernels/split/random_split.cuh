// Where a random split of a feature lies. CPU twin: cpu/splitters/random/candidates.py.
#pragma once
#include "split/thresholds.cuh"

// The hash from which a node's random split of a feature follows. Numbers 0 and 1 are the keys of
// the node's children.
DEVICE u64 random_bits(u64 node_key, i32 feature) { return hashed(node_key, 2 + feature); }

struct RandomSplit {
    i64 threshold;  // An ordered key.
    bool missing_left;
};

// The split that parts the missing values from all others.
DEVICE RandomSplit missing_alone() { return {INFINITY_KEY, false}; }

// A random split between two ordered keys, of which `low` is the smaller.
DEVICE RandomSplit split_within(u64 bits, i64 low, i64 high) {
    const f64 fraction = __longlong_as_double(bits >> 12 | 1023ULL << 52) - 1.0;
    return {threshold_at(fraction, low, high), (bool)(bits & 1)};
}

// A random split of a feature whose present values have the keys `low` to `high`, which may be equal.
DEVICE RandomSplit random_split(u64 bits, i64 low, i64 high) {
    return low < high ? split_within(bits, low, high) : missing_alone();
}
