// Drawing a feature's random split in a node. CPU twin: cpu/split/random_thresholds.py.
#pragma once
#include "split/thresholds.cuh"

// Return the random bits that decide a node's split of a feature. The hashes numbered 0 and 1 are skipped, since they
// are the keys of the node's children.
DEVICE u64 random_bits(u64 node_key, i32 feature) { return hashed(node_key, 2 + feature); }

// A random threshold, and the side that missing values take.
struct RandomSplit {
    i64 threshold;  // An ordered key.
    bool missing_left;
};

// Return the split that sends every present value left and the missing ones right.
DEVICE RandomSplit missing_alone() { return {INFINITY_KEY, false}; }

// Return a split at a uniformly random point between the ordered keys low < high. The top 52 of the random `bits` place
// the threshold, and the lowest picks the side of missing values.
DEVICE RandomSplit split_within(u64 bits, i64 low, i64 high) {
    const f64 fraction = __longlong_as_double(bits >> 12 | 1023ULL << 52) - 1.0;
    return {threshold_at(fraction, low, high), (bool)(bits & 1)};
}

// Return the random split of a feature whose present values have the ordered keys `low` to `high`. If those are equal,
// the only possible split is the one that separates the missing values.
DEVICE RandomSplit random_split(u64 bits, i64 low, i64 high) {
    return low < high ? split_within(bits, low, high) : missing_alone();
}
