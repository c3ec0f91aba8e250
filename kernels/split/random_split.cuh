// Drawing a feature's random split in a node. CPU twin: cpu/split/random_thresholds.py.
#pragma once
#include "split/categories.cuh"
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

// Return the *shuffled value* of a category: the random number that it stands for in one node, where its feature has
// these random `bits`. It ends in a byte for the bin, so that no two tie, and has 24 bits, so that float32 holds it.
DEVICE u32 shuffled_value(u64 bits, u32 bin) { return (u32)(hashed(bits, bin) >> 40 & 0xFFFF00) | bin; }

// Return the ordered key of a bin's shuffled value, or MISSING_KEY for the missing bin.
DEVICE i64 shuffled_key(u64 bits, u32 bin) {
    return bin == MISSING_BIN ? MISSING_KEY : ordered((f64)shuffled_value(bits, bin));
}

// Write the category mask of a random split, whose threshold is an ordered key among shuffled values. One thread.
DEVICE void write_random_mask(u32* mask, u64 bits, i64 threshold, bool missing_left) {
    const i64 last_left = threshold == INFINITY_KEY ? MAX_KEY : (i64)unordered(threshold);
#pragma unroll 1
    for (i32 j = 0; j < MASK_WORDS; j++) {
        u32 word = 0;
#pragma unroll 1
        for (u32 bin = 32 * j; bin < lesser<u32>(32 * j + 32, MISSING_BIN); bin++) {
            word |= (u32)((shuffled_value(bits, bin) <= last_left) != missing_left) << bin % 32;
        }
        mask[j] = word;
    }
}
