// Giving each row of a node a one-byte code for a feature. CPU twin: coders.py.
#pragma once
#include "bounds.cuh"
#include "cells.cuh"
#include "own_bins.cuh"

// A node, as the block that splits it sees it.
struct Place {
    Sample sample;
    Node node;
    i32 n;

    DEVICE Entry entry(i32 i) const { return sample.entries[node.start + i]; }
    DEVICE f64 weight(const Entry& entry) const { return weight_of(sample.weights, entry, node.tree); }
    DEVICE i64 key(i32 i, i32 feature) const { return key_at(sample.table.matrix, entry(i).row, feature); }
    DEVICE u32 bin(i32 i, i32 feature) const { return bins_of(sample.table, entry(i).row)[feature]; }
};

// Sums by code: thread t has those of code t.
struct ByCode {
    i64 own, through, missing, total;  // `through` is of the codes up to t, the missing one aside.

    DEVICE i64 left(i32 missing_left) const { return through + (missing_left ? missing : 0); }
};

// `code_of(i)` and `value_of(i)` are of the node's i-th row. Whole block.
template <class Code, class Value> DEVICE ByCode sum_by_code(i32 n, Code code_of, Value value_of) {
    __shared__ WideCells cells;
    cells.set(thread(), 0);
    __syncthreads();
    for (i64 i = thread(); i < n; i += BLOCK) {
        const i64 value = value_of((i32)i);
        if (value) cells.add(code_of((i32)i), value);
    }
    __syncthreads();
    ByCode sums = {cells.at(thread()), 0, cells.at(MISSING_BIN), 0};
    sums.through = block_scan(sums.own, sums.total);
    return sums;
}

struct Coder {
    enum Way { BY_BIN, BY_RANK, BY_LEVEL, AT_RANDOM };

    Way way;
    i32 feature;
    OwnBins own;      // If BY_BIN.
    i64 threshold;    // If AT_RANDOM: an ordered key,
    u32 if_missing;   // and the code of a missing value.
    const u8* codes;  // If BY_RANK, by row; if BY_LEVEL, by bin.

    DEVICE u32 code(const Place& place, i32 i) const {
        if (way == BY_RANK) return codes[i];
        if (way == BY_LEVEL) return codes[place.bin(i, feature)];
        if (way == BY_BIN && own.shift < 0) return place.bin(i, feature);
        const i64 key = place.key(i, feature);
        return way == BY_BIN ? own.bin(key) : key == MISSING_KEY ? if_missing : key > threshold;
    }
};

// The least and greatest of the rows' numbers, but for those that are `skipped`. Whole block.
template <class Number> DEVICE Extremes span_of_rows(i32 n, i64 skipped, Number number_of) {
    Extremes ends = no_extremes();
    for (i64 i = thread(); i < n; i += BLOCK) {
        const i64 number = number_of((i32)i);
        if (number != skipped) ends = ends + Extremes{number, number, 0};
    }
    return block_reduce(ends, Sum());
}

// This thread's bin's place among the node's levels, in the order of their means or a random one.
template <class Scorer>
DEVICE u32 code_level(const Place& place, const Coding& coding, const Scorer& scorer, i32 feature, u64 bits, i64* keys) {
    const bool is_random = coding.is_random;
    const auto bin_of = [&](i32 i) { return place.bin(i, feature); };
    const i64 weight = sum_by_code(place.n, bin_of, [&](i32 i) { return scorer.steps(place, i); }).own;
    const i64 sum = sum_by_code(place.n, bin_of, [&](i32 i) { return scorer.level_sum(place, coding, i); }).own;
    const i64 key = keys[thread()] = is_random ? (i64)hashed(bits, thread()) : ordered((f64)sum / (f64)weight);
    const u32* is_level = block_ballot(weight && thread() != MISSING_BIN);
    u32 rank = 0, n = 0;
    for (i32 other = next_bit(is_level, 0); other < BLOCK; other = next_bit(is_level, other + 1), n++) {
        rank += keys[other] < key || (keys[other] == key && other < thread());
    }
    if (thread() == MISSING_BIN) return is_random ? 1 - (n > 1 && bits & 1) : MISSING_BIN;
    return is_random ? rank > __umul64hi(bits, n ? n - 1 : 0) : rank;
}

// The last coder's codes must no longer be in use. Whole block.
template <class Scorer> DEVICE Coder coder_of(const Place& place, const Coding& coding, const Scorer& scorer, i32 feature) {
    __shared__ i64 keys[BLOCK];
    __shared__ u8 codes[BLOCK];
    const u64 bits = hashed(place.node.key, 2 + feature);  // The children's keys are numbers 0 and 1.
    const auto key_of = [&](i32 i) { return place.key(i, feature); };
    Coder coder = {Coder::BY_BIN, feature, table_bins(), INFINITY_KEY, 1, codes};
    if (coding.is_set[feature]) {
        coder.way = Coder::BY_LEVEL, codes[thread()] = code_level(place, coding, scorer, feature, bits, keys);
    } else if (coding.is_random) {
        const Extremes ends = span_of_rows(place.n, MISSING_KEY, key_of);
        const f64 share = __longlong_as_double(bits >> 12 | 1023ULL << 52) - 1.0;
        if (ends.low < ends.high) coder.threshold = threshold_at(share, ends.low, ends.high);
        coder.way = Coder::AT_RANDOM, coder.if_missing = 1 - (coder.threshold < INFINITY_KEY && bits & 1);
    } else if (place.n <= SMALL_NODE) {
        const i64 key = keys[thread()] = thread() < place.n ? key_of(thread()) : MISSING_KEY;
        __syncthreads();
        u32 rank = 0;
        for (i32 i = 0; key != MISSING_KEY && i < place.n; i++) rank += keys[i] < key;
        coder.way = Coder::BY_RANK, codes[thread()] = key == MISSING_KEY ? MISSING_BIN : rank;
    } else {
        const Extremes ends = span_of_rows(place.n, MISSING_BIN, [&](i32 i) { return (i64)place.bin(i, feature); });
        if (ends.low == ends.high && is_mixed(place.sample.table, feature, (i32)ends.low)) {
            coder.own = own_bins(place.sample, place.node, feature);
        }
    }
    return coder;  // Whoever reads `codes` passes a barrier first.
}

// This thread's cuts: after its code, with missing values sent right, and sent left.
struct Gains {
    f64 of[2];
    f64 middle[2];  // Under a constraint: halfway between the values of the sides.
};

// A feature's constraint in one node.
struct Order {
    i32 sign;
    Bounds bounds;

    DEVICE bool allows(f64 left, f64 right) const {
        const f64 low = sign > 0 ? left : right, high = sign > 0 ? right : left;
        return sign == 0 || (bounds.lower <= low && low <= high && high <= bounds.upper);
    }
};
