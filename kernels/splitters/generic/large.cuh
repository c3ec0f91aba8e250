// How the generic splitter divides a level's large nodes among blocks.
//
// No block reads more than CHUNK rows. A node up to that size has a block for each feature, which reads its rows. A
// larger node has a block for each feature and chunk, and their sums meet in the node's slot. The features are searched
// in *rounds*, of as many as the slots have memory for.
#pragma once
#include "splitters/generic/row_source.cuh"

// A maximum or minimum that many blocks update is stored as an unsigned number that only grows and that starts at zero,
// so that zeroed memory means that no row has been seen. These four convert a key to that form and back.
DEVICE u64 stored_max(i64 key) { return (u64)key ^ (u64)MIN_KEY; }
DEVICE u64 stored_min(i64 key) { return ~stored_max(key); }
DEVICE i64 max_in(u64 stored) { return (i64)(stored ^ (u64)MIN_KEY); }
DEVICE i64 min_in(u64 stored) { return max_in(~stored); }

// Widen a range in global memory so that it covers `range`. Any number of blocks may do so at once.
DEVICE void widen(SharedRange& shared, const Range& range) {
    atomicMax(&shared.low, stored_min(range.low));
    atomicMax(&shared.high, stored_max(range.high));
}

DEVICE Range range_in(const SharedRange& shared) { return {min_in(shared.low), max_in(shared.high)}; }

// Narrow a gap in global memory with the `gap` of some more rows. Any number of blocks may do so at once.
DEVICE void narrow(SharedGap& shared, const Gap& gap) {
    atomicMax(&shared.left_max, stored_max(gap.left_max));
    atomicMax(&shared.right_min, stored_min(gap.right_min));
    atomicMax(&shared.missing_side, gap.missing_side);
}

DEVICE Gap gap_in(const SharedGap& shared) {
    return {max_in(shared.left_max), min_in(shared.right_min), shared.missing_side};
}

// Return the Scorer of the level's node number `index`, whose targets must have been measured.
DEVICE Scorer scorer_of(const GenericLevel& level, i32 index) {
    const Node& node = level.large.nodes[index];
    const GenericNode& state = level.states[index];
    const TargetRange range = {state.farthest, state.highest, (i64)state.n_draws};
    return Scorer(level.generic, level.sample.weights, node.scale, level.sample.entries[node.start], range);
}

// Return whether all rows of the level's node number `index` have the same targets.
DEVICE bool is_pure(const GenericLevel& level, i32 index) {
    return level.large.nodes[index].low == level.large.nodes[index].high || !scorer_of(level, index).differs;
}

// Return whether the level's node number `index` takes part in a round. A pure node never does, and past the drawn
// features only a node with no split yet does.
DEVICE bool is_searched(const GenericLevel& level, const Round& round, i32 index) {
    const bool is_settled = round.first >= level.rules.max_features && level.states[index].best.n_left;
    return !is_settled && !is_pure(level, index);
}

// One feature of one node in a round, and where its sums are in global memory if the node has chunks.
struct FeatureSearch {
    const GenericLevel& level;
    const Round& round;
    i32 index, offset;  // The node's index in its level, and the feature's index in the round.

    DEVICE const Node& node() const { return level.large.nodes[index]; }
    DEVICE NodeRows rows(Span span) const { return NodeRows(level, node(), span); }

    // Return the table's number for the feature.
    DEVICE i32 feature() const {
        return draw_of(level.rules, node().key, level.sample.table.matrix.n_features)
            .features(level.rules)[round.first + offset];
    }

    // Return the index of this node and feature in those arrays of the round that are laid out [slot][feature].
    DEVICE i64 slot() const { return (i64)node().slot * round.n_features + offset; }
    DEVICE SharedRange& bin_range() const { return round.ranges[2 * slot()]; }
    DEVICE SharedRange& key_range() const { return round.ranges[2 * slot() + 1]; }
    DEVICE FeatureRange range() const { return {range_in(bin_range()), range_in(key_range())}; }

    // Return the sums of one term by local bin.
    DEVICE u64* histogram(i32 term) const {
        return round.histograms + (slot() * (FIRST_SUM_TERM + level.generic.n_columns) + term) * N_BINS;
    }

    // Return the lower halves of both sides of the split after this thread's local bin.
    DEVICE Both<LowerHalf>& lower_halves(i32 missing_left) const {
        return ((Both<LowerHalf>*)round.lower_halves)[(slot() * 2 + missing_left) * N_BINS + thread()];
    }

    // Return item `number`, counted from 1, of a Fenwick tree over the node's chunks. An item has a weight for each
    // local bin, and a few items add up to the weights of the first so many chunks.
    DEVICE u64* chunk_weights(i32 number) const {
        return round.chunk_weights + ((i64)(node().first_chunk + number - 1) * round.n_features + offset) * N_BINS;
    }
};

// The node, feature and chunk that this block works on, in a grid of chunks * features of the round.
struct ChunkSearch : FeatureSearch {
    i32 chunk;  // The chunk's number within its node.

    DEVICE ChunkSearch(const GenericLevel& level, const Round& round)
        : FeatureSearch{
            level, round, level.large.chunk_nodes[blockIdx.x / round.n_features], (i32)(blockIdx.x % round.n_features)
        },
          chunk(blockIdx.x / round.n_features - node().first_chunk) {}

    DEVICE NodeRows chunk_rows() const { return rows(span_of(node(), chunk, CHUNK)); }
    DEVICE Encoder encoder() const {
        return threshold_encoder(chunk_rows(), level.rules, level.generic, feature(), range());
    }
};

// The source that reads the sums that the blocks of a node's chunks have added to its slot.
struct SlotSource : ThreadPerBin {
    const FeatureSearch& search;

    DEVICE SlotSource(const FeatureSearch& search) : search(search) {}
    DEVICE i32 n_rows() const { return search.node().stop - search.node().start; }

    // Return one term's sums for this thread's local bin. Whole block.
    DEVICE BinSums sums(i32 term) const {
        return scan_local_bins(search.histogram(term)[thread()], search.histogram(term)[MISSING_BIN]);
    }

    // Return the lower halves of this thread's split, which splitters/generic/large_medians.cu has found.
    DEVICE Both<LowerHalf> lower_halves(i32 missing_left, Both<i64>, bool) const {
        return search.lower_halves(missing_left);
    }
};
