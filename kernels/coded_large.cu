// The best split of each large node of a level, for several outputs or absolute error, and what
// follows from it. CPU twin: coded.py.
#define IS_MONOTONIC (STATISTIC == OF_MEDIANS)  // Several outputs take no constraints.
#include "coded_large.cuh"

// Grid: slabs * features. Finds each feature's range, from which its coder follows.
KERNEL measure_features(CodedLevel level, Round round) {
    const SlabSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const FeatureRange range = feature_range(search.slab_rows(), level.coding, search.feature());
    if (thread() == 0) widen(search.bin_range(), range.bins), widen(search.key_range(), range.keys);
}

// Grid: slabs * features. Adds each term's sums by code to the node's slot.
KERNEL add_coded_slabs(CodedLevel level, Round round) {
    const SlabSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const NodeRows rows = search.slab_rows();
    const Scorer scorer = scorer_of(level, search.index);
    const Coder coder = search.coder();
    const RowSource source(rows, level.coding, scorer, coder);
    const i32 n_slabs = (search.node().stop - search.node().start - 1) / SLAB + 1;
    for (i32 term = 0; term < FIRST_SUM_TERM + level.coding.n_columns; term++) {
        const u64 own = source.sums(term).own;
        if (own == 0) continue;
        atomicAdd(search.histogram(term) + thread(), own);
        if (!round.slab_weights || term != WEIGHT_TERM) continue;
        for (i32 number = search.slab + 1; number <= n_slabs; number += number & -number) {
            atomicAdd(search.slab_weights(number) + thread(), own);
        }
    }
}

// The same split in terms of the feature's keys, so that it can be applied without its coder.
DEVICE KeySplit split_by_keys(const Table& table, const Coder& coder, const CodedCut& cut) {
    KeySplit split = {cut.gain, 0, cut.middle, cut.n_left(), coder.feature, cut.missing_left()};
    if (coder.way == Coder::AT_RANDOM) {
        split.last_left = coder.random_threshold(cut.last_code());
        if (!coder.is_constrained) split.missing_left = coder.random.missing_left;
    } else if (coder.own.shift < 0) {
        split.last_left = ordered(table.high[(i64)coder.feature * N_BINS + cut.last_code()]);
    } else {
        split.last_left = coder.own.last_key(cut.last_code());
    }
    return split;
}

// Grid:   nodes * features.
// Writes: round.splits[node][feature], the feature's best split.
KERNEL search_codes(CodedLevel level, Round round) {
    const FeatureSearch search = {level, round, (i32)(blockIdx.x / round.n_features), (i32)(blockIdx.x % round.n_features)};
    if (!is_searched(level, round, search.index)) return;
    const Node& node = search.node();
    const Coding& coding = level.coding;
    const NodeRows rows = search.rows({node.start, node.stop});
    const Scorer scorer = scorer_of(level, search.index);
    const i32 feature = search.feature();
    const FeatureRange range = node.slot < 0 ? feature_range(rows, coding, feature) : search.range();
    const Coder coder = threshold_coder(rows, level.rules, coding, feature, range);
    const CodedCut cut = node.slot < 0 ? best_cut(RowSource(rows, coding, scorer, coder), level.rules, coding, scorer, node, feature)
                                       : best_cut(SlotSource(search), level.rules, coding, scorer, node, feature);
    if (thread() == 0) round.splits[blockIdx.x] = split_by_keys(level.sample.table, coder, cut);
}

// A thread for each node keeps its best split so far. Past the drawn features, the first split wins.
// Counts the nodes that still have none.
KERNEL keep_best_splits(CodedLevel level, Round round, i64 n_nodes, i32* n_unsettled) {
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

// Grid: tiles. Finds the gap around each node's split.
KERNEL find_gaps(CodedLevel level) {
    const i32 index = level.large.tile_nodes[blockIdx.x];
    const Node& node = level.large.nodes[index];
    const KeySplit& split = level.states[index].best;
    if (split.n_left == 0) return;
    const NodeRows rows(level.sample, node, span_of(node, blockIdx.x - node.first_tile, TILE));
    Gap gap = gap_of_no_rows();
    for (i32 i = thread(); i < rows.n; i += BLOCK) {
        const i64 key = rows.key(i, split.feature);
        gap = gap + gap_of(key, key == MISSING_KEY ? split.missing_left : key <= split.last_left);
    }
    gap = block_reduce(gap, Sum());
    if (thread() == 0) narrow(level.states[index].gap, gap);
}

// Grid:   nodes. Turns each into a leaf, or into a branch and two new nodes.
// Writes: chosen[node].
KERNEL branch_on_codes(CodedLevel level, Choice* chosen, Queue queue, Marks marks) {
    if (thread() > 1) return;
    const Node& node = level.large.nodes[blockIdx.x];
    const KeySplit& split = level.states[blockIdx.x].best;
    const Gap gap = gap_in(level.states[blockIdx.x].gap);
    const Cut cut = cut_with_gap(node, split.n_left, gap);
    if (thread() == 0) chosen[blockIdx.x] = choice_by_values(cut);
    if (split.n_left == 0) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }
    if (thread() == 0) bound_children(level.rules, node, cut, split.feature, split.middle);
    branch_out(queue, marks, level.rules, node, cut, split.feature, [&] {
        return level.coding.is_random ? split.last_left : threshold_between(gap.left_max, gap.right_min);
    });
}
