// Finding the best split of each large node of a level, for several outputs or absolute error, and making the node's
// children. splitters/generic/large.cuh says how blocks divide the work. CPU twin: cpu/splitters/generic/search.py.
#define IS_MONOTONIC (STATISTIC == OF_MEDIANS)  // Several outputs take no constraints.
#include "splitters/generic/large.cuh"

// Find each feature's range in each node that has chunks, and write it to round.ranges. The feature's encoder follows
// from it. Grid: chunks * features of the round.
KERNEL measure_features(GenericLevel level, Round round) {
    const ChunkSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const FeatureRange range = feature_range(search.chunk_rows(), level.generic, search.feature());
    if (thread() == 0) widen(search.bin_range(), range.bins), widen(search.key_range(), range.keys);
}

// Add each chunk's sums of every term, by local bin, to its node's slot. For absolute error, the weights are also added
// to the node's Fenwick tree over its chunks. Grid: chunks * features of the round.
KERNEL add_generic_chunks(GenericLevel level, Round round) {
    const ChunkSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const NodeRows rows = search.chunk_rows();
    const Scorer scorer = scorer_of(level, search.index);
    const Encoder encoder = search.encoder();
    const RowSource source(rows, level.generic, scorer, encoder);
    const i32 n_chunks = (search.node().stop - search.node().start - 1) / CHUNK + 1;
    for (i32 term = 0; term < FIRST_SUM_TERM + level.generic.n_columns; term++) {
        const u64 own = source.sums(term).own;
        if (own == 0) continue;
        atomicAdd(search.histogram(term) + thread(), own);
        if (!round.chunk_weights || term != WEIGHT_TERM) continue;
        for (i32 number = search.chunk + 1; number <= n_chunks; number += number & -number) {
            atomicAdd(search.chunk_weights(number) + thread(), own);
        }
    }
}

// Return a split between local bins as a split between ordered keys, which can be applied without the encoder.
DEVICE KeySplit split_by_keys(const Table& table, const Encoder& encoder, const GenericSplit& found) {
    KeySplit split = {found.gain, 0, found.middle, found.n_left(), encoder.feature, found.missing_left()};
    if (encoder.method == Encoder::AT_RANDOM) {
        split.last_left = encoder.random_threshold(found.last_bin());
        if (!encoder.is_constrained) split.missing_left = encoder.random.missing_left;
    } else if (encoder.own.shift < 0) {
        split.last_left = ordered(table.high[(i64)encoder.feature * N_BINS + found.last_bin()]);
    } else {
        split.last_left = encoder.own.last_key(found.last_bin());
    }
    return split;
}

// Find the best split of each feature of the round in each node, from the node's slot if it has one, and otherwise from
// its rows.
//
// Grid:   nodes * features of the round.
// Writes: round.splits[node][feature].
KERNEL search_generic(GenericLevel level, Round round) {
    const FeatureSearch search =
        {level, round, (i32)(blockIdx.x / round.n_features), (i32)(blockIdx.x % round.n_features)};
    if (!is_searched(level, round, search.index)) return;
    const Node& node = search.node();
    const GenericTargets& generic = level.generic;
    const NodeRows rows = search.rows({node.start, node.stop});
    const Scorer scorer = scorer_of(level, search.index);
    const i32 feature = search.feature();
    const FeatureRange range = node.slot < 0 ? feature_range(rows, generic, feature) : search.range();
    const Encoder encoder = threshold_encoder(rows, level.rules, generic, feature, range);
    const GenericSplit found = node.slot < 0
        ? best_feature_split(RowSource(rows, generic, scorer, encoder), level.rules, generic, scorer, node, feature)
        : best_feature_split(SlotSource(search), level.rules, generic, scorer, node, feature);
    if (thread() == 0) round.splits[blockIdx.x] = split_by_keys(level.sample.table, encoder, found);
}

// Update each node's best split with those of this round, and count in `n_unsettled` the nodes that still have none.
// Among the drawn features the highest gain wins, and past them the first split. A thread for each node.
KERNEL keep_best_splits(GenericLevel level, Round round, i64 n_nodes, i32* n_unsettled) {
    const i64 index = grid_thread();
    if (index >= n_nodes || !is_searched(level, round, index)) return;
    KeySplit best = level.states[index].best;
    const bool are_drawn = round.first < level.rules.max_features;
    for (i32 offset = 0; offset < round.n_features; offset++) {
        const KeySplit& split = round.splits[index * round.n_features + offset];
        if (split.n_left && (best.n_left == 0 || (are_drawn && split.gain > best.gain))) best = split;
    }
    level.states[index].best = best;
    if (best.n_left == 0) atomicAdd(n_unsettled, 1);
}

// Find the values nearest to each node's best split on either side, and write them to the `gap` of the node's state.
// Grid: tiles.
KERNEL find_gaps(GenericLevel level) {
    const i32 index = level.large.tile_nodes[blockIdx.x];
    const Node& node = level.large.nodes[index];
    const KeySplit& split = level.states[index].best;
    if (split.n_left == 0) return;
    const NodeRows rows(level, node, span_of(node, blockIdx.x - node.first_tile, TILE));
    Gap gap = gap_of_no_rows();
    for (i32 i = thread(); i < rows.n; i += BLOCK) {
        const i64 key = rows.key(i, split.feature);
        gap = gap + gap_of(key, key == MISSING_KEY ? split.missing_left : key <= split.last_left);
    }
    gap = block_reduce(gap, Sum());
    if (thread() == 0) narrow(level.states[index].gap, gap);
}

// Turn each node into a leaf if it has no split, and otherwise into an internal node with two children in the queue.
//
// Grid:   nodes.
// Writes: chosen[node], for grow/partition.cu.
KERNEL split_generic_nodes(GenericLevel level, Choice* chosen, Queue queue, Marks marks) {
    if (thread() > 1) return;
    const Node& node = level.large.nodes[blockIdx.x];
    const KeySplit& split = level.states[blockIdx.x].best;
    const Gap gap = gap_in(level.states[blockIdx.x].gap);
    const ScoredSplit found = split_with_gap(node, split.n_left, gap);
    if (thread() == 0) chosen[blockIdx.x] = choice_by_values(found);
    if (split.n_left == 0) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }
    if (thread() == 0) bound_children(level.rules, node, found, split.feature, split.middle);
    split_node(queue, marks, level.rules, node, found, split.feature, [&] {
        return level.generic.is_random ? split.last_left : threshold_between(gap.left_max, gap.right_min);
    });
    if (thread() == 0 && is_categorical(level.rules, split.feature)) {
        u32* mask = make_categorical(level.rules, marks.internal_nodes[node.start + split.n_left]);
        write_random_mask(mask, random_bits(node.key, split.feature), split.last_left, found.missing_left);
    }
}
