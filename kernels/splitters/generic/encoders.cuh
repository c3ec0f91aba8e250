// Encoders, which give each row of a node a one-byte local bin for a feature. CPU twin:
// cpu/splitters/generic/dense_encoder.py.
#pragma once
#include "splitters/generic/bin_terms.cuh"
#include "split/own_bins.cuh"
#include "split/random_split.cuh"

// The n entries of a node that one block reads: all of them, or those of one tile or chunk. The methods return the i-th
// one's entry, its entry with its weight, and its bin in the table and its ordered key for a feature. A category's key
// is that of its shuffled value.
struct NodeRows {
    Sample sample;
    const Rules& rules;
    const Node& node;
    i32 start, n;

    DEVICE NodeRows(const GenericLevel& level, const Node& node, Span span)
        : sample(level.sample), rules(level.rules), node(node), start(span.start), n(span.size()) {}

    DEVICE Entry entry(i32 i) const { return sample.entries[start + i]; }
    DEVICE Row row(i32 i) const { return {entry(i), weight_of(sample.weights, entry(i), node.tree)}; }
    DEVICE u32 bin(i32 i, i32 feature) const { return bins_of(sample.table, entry(i).row)[feature]; }

    DEVICE i64 key(i32 i, i32 feature) const {
        if (is_categorical(rules, feature)) return shuffled_key(random_bits(node.key, feature), bin(i, feature));
        return key_at(sample.table.matrix, entry(i).row, feature);
    }
};

// How the rows of one node get their local bins for one feature.
struct Encoder {
    // A local bin is the row's bin (the table's, or the node's own), or its side of a random split.
    enum Method { BY_BIN, AT_RANDOM };

    Method method;
    i32 feature;
    OwnBins own;         // If BY_BIN.
    RandomSplit random;  // If AT_RANDOM. Its left side is local bin 0, and its right side 1.
    // If AT_RANDOM: whether missing values keep a bin of their own, so that each of their placements is tried.
    bool is_constrained;

    // Return the local bin of the i-th of the rows.
    DEVICE u32 local_bin(const NodeRows& rows, i32 i) const {
        if (method == BY_BIN && own.shift < 0) return rows.bin(i, feature);
        const i64 key = rows.key(i, feature);
        if (method == BY_BIN) return own.bin(key);
        return key != MISSING_KEY ? key > random.threshold : is_constrained ? MISSING_BIN : !random.missing_left;
    }

    // Return the threshold of the random split after local bin `last_bin`, as an ordered key. Only missing values lie
    // after local bin 1, so that split's threshold is infinite.
    DEVICE i64 random_threshold(u32 last_bin) const { return last_bin ? INFINITY_KEY : random.threshold; }
};

// The least and greatest of some numbers. Adding two covers the numbers of both.
struct Range {
    i64 low, high;

    DEVICE Range operator+(const Range& b) const { return {lesser(low, b.low), greater(high, b.high)}; }
};

template <class Move> DEVICE Range each(const Range& a, Move move) { return {move(a.low), move(a.high)}; }

DEVICE Range empty_range() { return {MAX_KEY, MIN_KEY}; }

// Return the min and max of `number_of(i)` for i below n, leaving out numbers that equal `skipped`. Whole block.
template <class Number> DEVICE Range range_of_rows(i32 n, i64 skipped, Number number_of) {
    Range range = empty_range();
    for (i64 i = thread(); i < n; i += BLOCK) {
        const i64 number = number_of((i32)i);
        if (number != skipped) range = range + Range{number, number};
    }
    return block_reduce(range, Sum());
}

// The min and max of a feature's present values, as bins and as ordered keys, as far as an encoder needs them.
struct FeatureRange {
    Range bins, keys;
};

// Return as much of a feature's range among the rows as `threshold_encoder` needs. A random split needs the keys. Any
// other needs them only if all rows lie in one inexact bin, and the first BLOCK rows nearly always show that they do
// not; the range of bins then covers only those rows. Whole block.
DEVICE FeatureRange feature_range(const NodeRows& rows, const GenericTargets& generic, i32 feature) {
    FeatureRange range = {empty_range(), empty_range()};
    if (!generic.is_random) {
        const auto bin_of = [&](i32 i) { return (i64)rows.bin(i, feature); };
        range.bins = range_of_rows(lesser(rows.n, BLOCK), MISSING_BIN, bin_of);
        if (range.bins.low >= range.bins.high) range.bins = range_of_rows(rows.n, MISSING_BIN, bin_of);
        if (range.bins.low != range.bins.high) return range;
        if (!is_inexact(rows.sample.table, feature, (i32)range.bins.low)) return range;
    }
    range.keys = range_of_rows(rows.n, MISSING_KEY, [&](i32 i) { return rows.key(i, feature); });
    return range;
}

// Return the encoder of a feature, from its range in the whole node. It uses a random split if splits are random, finer
// bins if all rows lie in one inexact bin, and otherwise the table's bins.
DEVICE Encoder threshold_encoder(
    const NodeRows& rows, const Rules& rules, const GenericTargets& generic, i32 feature, const FeatureRange& range
) {
    Encoder encoder = {Encoder::BY_BIN, feature, table_bins(), {}, false};
    if (generic.is_random) {
        encoder.method = Encoder::AT_RANDOM, encoder.is_constrained = sign_of(rules, feature) != 0;
        encoder.random = random_split(random_bits(rows.node.key, feature), range.keys.low, range.keys.high);
    } else if (range.bins.low == range.bins.high && is_inexact(rows.sample.table, feature, (i32)range.bins.low)) {
        encoder.own = bins_between(range.keys.low, range.keys.high);
    }
    return encoder;
}
