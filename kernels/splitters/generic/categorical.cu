// Splitting the nodes of a fit that has categorical features. One block searches and partitions a node of any size.
// CPU twins: cpu/splitters/generic/search.py and cpu/splitters/generic/categories.py.
#define IS_MONOTONIC 1
#include "splitters/generic/row_source.cuh"

// Return the local bin of the category whose bin in the table is this thread's number. It is the category's rank among
// those in the node, by their mean of the last output or class. Under random splits the order is random and is divided
// at a random point, so the result is 0 for left or 1 for right. `keys` is scratch. Whole block.
DEVICE u32 local_bin_of_category(
    const NodeRows& rows, const GenericTargets& generic, const Scorer& scorer, i32 feature, i64* keys
) {
    const bool is_random = generic.is_random;
    const u64 bits = random_bits(rows.node.key, feature);
    const Encoder by_bin = {Encoder::BY_BIN, feature, table_bins(), {}, nullptr};
    const RowSource source(rows, generic, scorer, by_bin);
    const i64 weight = source.sums(WEIGHT_TERM).own, sum = source.sums(FIRST_SUM_TERM + generic.n_columns - 1).own;
    const i64 key = keys[thread()] = is_random ? (i64)hashed(bits, thread()) : ordered((f64)sum / (f64)weight);
    const u32* is_category = block_ballot(weight && thread() != MISSING_BIN);
    u32 rank = 0, n = 0;
    for (i32 other = next_bit(is_category, 0); other < BLOCK; other = next_bit(is_category, other + 1), n++) {
        rank += keys[other] < key || (keys[other] == key && other < thread());
    }
    if (thread() == MISSING_BIN) return is_random ? 1 - (n > 1 && bits & 1) : MISSING_BIN;
    return is_random ? rank > __umul64hi(bits, n ? n - 1 : 0) : rank;
}

// Return the encoder of a feature in a node: by category if it is categorical, by rank if the node is small and splits
// are not random, and otherwise as `threshold_encoder` decides. It overwrites the shared memory of the previous
// encoder, which must no longer be in use. Whole block.
DEVICE Encoder encoder_of(
    const NodeRows& rows, const Rules& rules, const GenericTargets& generic, const Scorer& scorer, i32 feature
) {
    __shared__ i64 keys[BLOCK];
    __shared__ u8 local_bins[BLOCK];
    if (generic.is_categorical[feature]) {
        local_bins[thread()] = local_bin_of_category(rows, generic, scorer, feature, keys);
        // Whoever reads `local_bins` passes a barrier first.
        return {Encoder::BY_CATEGORY, feature, {}, {}, local_bins};
    }
    if (generic.is_random || rows.n > SMALL_NODE) {
        return threshold_encoder(rows, rules, generic, feature, feature_range(rows, generic, feature));
    }
    const i64 key = keys[thread()] = thread() < rows.n ? rows.key(thread(), feature) : MISSING_KEY;
    __syncthreads();
    u32 rank = 0;
    for (i32 i = 0; key != MISSING_KEY && i < rows.n; i++) rank += keys[i] < key;
    local_bins[thread()] = key == MISSING_KEY ? MISSING_BIN : rank;
    return {Encoder::BY_RANK, feature, {}, {}, local_bins};
}

// Copy a node's entries to their sides of a split in `moved`, keeping their order, and return the Gap in which the
// threshold must lie. Whole block.
DEVICE Gap move_rows(const NodeRows& rows, const Encoder& encoder, const GenericSplit& split, Entry* moved) {
    Gap gap = gap_of_no_rows();
    i32 before = 0, n_new;
    for (i64 i = thread(); i - thread() < rows.n; i += BLOCK) {
        const bool is_row = i < rows.n, is_left = is_row && split.sends_left(encoder.local_bin(rows, (i32)i));
        const i32 through = before + block_scan((i32)is_left, n_new);
        before += n_new;
        if (!is_row) continue;
        moved[rows.start + (is_left ? through - 1 : split.n_left() + i - through)] = rows.entry((i32)i);
        gap = gap + gap_of(rows.key((i32)i, encoder.feature), is_left);
    }
    return block_reduce(gap, Sum());
}

// Write a categorical split to `words`: a bit for each bin of the table, set if its rows go the other way than missing
// values do. Under random splits, a bin with no rows in the node takes a random side. Whole block.
DEVICE void write_categories(
    const NodeRows& rows, const GenericTargets& generic, const Encoder& encoder, const GenericSplit& split,
    bool missing_left, u32* words
) {
    const auto bin_of = [&](i32 i) { return rows.bin(i, encoder.feature); };
    const bool is_category = sum_by_local_bin(rows.n, bin_of, [](i32) { return 1LL; }).own && thread() != MISSING_BIN;
    const u64 sides = hashed(random_bits(rows.node.key, encoder.feature), N_BINS + thread() / 64);
    const bool by_chance = generic.is_random && sides >> thread() % 64 & 1;
    const u32 ballot = __ballot_sync(
        ALL_LANES, is_category ? split.sends_left(encoder.local_bins[thread()]) != missing_left : by_chance
    );
    if (lane() == 0) words[warp()] = ballot;
}

// Search each node, and turn it into a leaf, or into an internal node with two children in the queue and its entries in
// the other buffer. The bits of a categorical split go to `category_words`, at the index of the right child's first
// entry, and that index is stored instead of a threshold. Grid: nodes.
KERNEL split_categorical(
    Table table, Weights weights, Rules rules, GenericTargets generic, const Node* nodes, Entry* even, Entry* odd,
    Queue queue, Marks marks, u32* category_words
) {
    const Node& node = nodes[blockIdx.x];
    const NodeRows rows({table, weights, node.depth % 2 ? odd : even}, node, {node.start, node.stop});
    Extremes extremes = no_extremes();
    for (i64 i = thread(); i < rows.n; i += BLOCK) {
        const Row row = rows.row((i32)i);
        extremes = extremes + extremes_of(row.entry.y, row.weight);
    }
    extremes = block_reduce(extremes, Sum());
    const Scale scale = settle_scale(rules, node.scale, extremes, rows.n);
    const Scorer scorer(generic, weights, scale, rows.entry(0), target_range(rows, generic));

    const i32 n_features = extremes.low < extremes.high && scorer.differs ? table.matrix.n_features : 0;
    const i32 n_drawn = lesser(rows.n == 2 ? 1 : rules.max_features, n_features);  // All splits of two rows tie.
    const i32* features = draw_of(rules, node.key, table.matrix.n_features).features(rules);
    GenericSplit best = no_generic_split();
    i32 feature = 0;
    for (i32 position = 0; position < (best.n_left() ? n_drawn : n_features); position++) {
        const Encoder encoder = encoder_of(rows, rules, generic, scorer, features[position]);
        const GenericSplit found = best_feature_split(
            RowSource(rows, generic, scorer, encoder), rules, generic, scorer, node, encoder.feature
        );
        if (found.gain > best.gain) best = found, feature = encoder.feature;
    }
    if (best.n_left() == 0) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }

    const Encoder encoder = encoder_of(rows, rules, generic, scorer, feature);
    __syncthreads();
    const Gap gap = move_rows(rows, encoder, best, node.depth % 2 ? even : odd);
    const ScoredSplit split = split_with_gap(node, best.n_left(), gap);
    const i64 right_start = node.start + split.count;
    const bool is_categorical = encoder.method == Encoder::BY_CATEGORY;
    if (is_categorical) {
        write_categories(
            rows, generic, encoder, best, split.missing_left, category_words + right_start * 2 * CATEGORY_WORDS
        );
    }
    split_node(queue, marks, rules, node, split, feature, [&] {
        if (is_categorical) return ordered((f64)right_start);
        return encoder.method == Encoder::AT_RANDOM
            ? encoder.random_threshold(best.last_bin())
            : threshold_between(gap.left_max, gap.right_min);
    });
    if (thread() == 0) bound_children(rules, node, split, feature, best.middle);
    if (is_categorical && thread() == 0) marks.internal_nodes[right_start].test |= IS_CATEGORICAL;
}
