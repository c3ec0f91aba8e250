// How the search on codes shares out a level's large nodes among blocks.
//
// No block reads more than CHUNK rows. A node up to that size has a block for each feature, which
// reads its rows. A larger node has a block for each feature and slab, and their sums meet in the
// node's slot. The features are searched in rounds, of as many as the slots have memory for.
#pragma once
#include "splitters/generic/row_source.cuh"

// A maximum or minimum that many blocks update is stored as a number that only grows, and that starts
// at zero, so that cleared memory means that no row has been seen.
DEVICE u64 stored_max(i64 key) { return (u64)key ^ (u64)MIN_KEY; }
DEVICE u64 stored_min(i64 key) { return ~stored_max(key); }
DEVICE i64 max_in(u64 stored) { return (i64)(stored ^ (u64)MIN_KEY); }
DEVICE i64 min_in(u64 stored) { return max_in(~stored); }

DEVICE void widen(SharedRange& shared, const Range& range) {
    atomicMax(&shared.low, stored_min(range.low));
    atomicMax(&shared.high, stored_max(range.high));
}

DEVICE Range range_in(const SharedRange& shared) { return {min_in(shared.low), max_in(shared.high)}; }

DEVICE void narrow(SharedGap& shared, const Gap& gap) {
    atomicMax(&shared.left_max, stored_max(gap.left_max));
    atomicMax(&shared.right_min, stored_min(gap.right_min));
    atomicMax(&shared.missing_side, gap.missing_side);
}

DEVICE Gap gap_in(const SharedGap& shared) { return {max_in(shared.left_max), min_in(shared.right_min), shared.missing_side}; }

DEVICE Scorer scorer_of(const GenericLevel& level, i32 index) {
    const Node& node = level.large.nodes[index];
    const GenericNode& state = level.states[index];
    const TargetRange range = {state.farthest, state.highest, (i64)state.n_draws};
    return Scorer(level.generic, level.sample.weights, node.scale, level.sample.entries[node.start], range);
}

DEVICE bool is_pure(const GenericLevel& level, i32 index) {
    return level.large.nodes[index].low == level.large.nodes[index].high || !scorer_of(level, index).differs;
}

// Whether a node takes part in a round. Past the drawn features, only one with no split yet does.
DEVICE bool is_searched(const GenericLevel& level, const Round& round, i32 index) {
    const bool is_settled = round.first >= level.rules.max_features && level.states[index].best.n_left;
    return !is_settled && !is_pure(level, index);
}

// One feature of one node, and where its sums are if the node has slabs.
struct FeatureSearch {
    const GenericLevel& level;
    const Round& round;
    i32 index, offset;  // Of the node in its level, and of the feature in the round.

    DEVICE const Node& node() const { return level.large.nodes[index]; }
    DEVICE NodeRows rows(Span span) const { return NodeRows(level.sample, node(), span); }

    DEVICE i32 feature() const {
        return draw_of(level.rules, node().key, level.sample.table.matrix.n_features).features(level.rules)[round.first + offset];
    }

    DEVICE i64 slot() const { return (i64)node().slot * round.n_features + offset; }
    DEVICE SharedRange& bin_range() const { return round.ranges[2 * slot()]; }
    DEVICE SharedRange& key_range() const { return round.ranges[2 * slot() + 1]; }
    DEVICE FeatureRange range() const { return {range_in(bin_range()), range_in(key_range())}; }

    DEVICE u64* histogram(i32 term) const {
        return round.histograms + (slot() * (FIRST_SUM_TERM + level.generic.n_columns) + term) * N_BINS;
    }

    // Those of the split after this thread's code.
    DEVICE Both<LowerHalf>& lower_halves(i32 missing_left) const {
        return ((Both<LowerHalf>*)round.lower_halves)[(slot() * 2 + missing_left) * N_BINS + thread()];
    }

    // Item `number`, counted from 1, of a Fenwick tree of the slabs' weights by code.
    DEVICE u64* chunk_weights(i32 number) const {
        return round.chunk_weights + ((i64)(node().first_chunk + number - 1) * round.n_features + offset) * N_BINS;
    }
};

// The work of a block in a grid of slabs * features.
struct ChunkSearch : FeatureSearch {
    i32 chunk;  // Counted from the node's first.

    DEVICE ChunkSearch(const GenericLevel& level, const Round& round)
        : FeatureSearch{level, round, level.large.chunk_nodes[blockIdx.x / round.n_features], (i32)(blockIdx.x % round.n_features)},
          chunk(blockIdx.x / round.n_features - node().first_chunk) {}

    DEVICE NodeRows chunk_rows() const { return rows(span_of(node(), chunk, CHUNK)); }
    DEVICE Encoder encoder() const { return threshold_encoder(chunk_rows(), level.rules, level.generic, feature(), range()); }
};

// The source that reads a node's slot.
struct SlotSource : ThreadPerBin {
    const FeatureSearch& search;

    DEVICE SlotSource(const FeatureSearch& search) : search(search) {}
    DEVICE i32 n_rows() const { return search.node().stop - search.node().start; }

    // Whole block.
    DEVICE BinSums sums(i32 term) const {
        return scan_local_bins(search.histogram(term)[thread()], search.histogram(term)[MISSING_BIN]);
    }

    DEVICE Both<LowerHalf> lower_halves(i32 missing_left, Both<i64>, bool) const { return search.lower_halves(missing_left); }
};
