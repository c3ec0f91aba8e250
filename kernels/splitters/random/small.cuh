// Searching many small nodes at once for their best random splits, by one block. CPU twin:
// cpu/splitters/random/search.py.
//
// Each node is a segment of threads, which divide its features among them. For each of its features, a thread walks all
// the node's rows twice: for the min and max, and then for the left side. So neighbouring threads read the same row,
// and nothing is added across threads.
#pragma once
#include "splitters/random/candidates.cuh"
#include "split/tag.cuh"

// The shared memory of the search. "By row" means by the thread that holds the row.
struct Scratch : RandomCategories {
    Key keys[BLOCK];  // By row, while a split is applied.
    u32 rows[BLOCK];  // By row: its index in the table.
#if KIND == CLASSES
    i64 weights[BLOCK];
    u16 labels[BLOCK];
#else
    Sums sums[1][BLOCK];
#endif
    // The threshold of each node's best split, and the greatest Key that it sends left. A node's index is half the
    // number of its first thread.
    i64 thresholds[BLOCK / 2];
    Key last_lefts[BLOCK / 2];

    DEVICE Key last_left(const Tag&, Span node) const { return last_lefts[(u32)node.start / 2]; }
    DEVICE i64 threshold(const Tag&, Span node) const { return thresholds[(u32)node.start / 2]; }
};

// The statistics of the node that a thread's row is in.
struct NodeSums {
    Stat total;

    // Store the row's fixed-point weight and class, or its sums, in `scratch`, and total its node. Whole block.
#if KIND == CLASSES
    DEVICE NodeSums(Scratch& scratch, Span node, const Entry& entry, i64 weight) {
        scratch.weights[thread()] = weight, scratch.labels[thread()] = (u16)entry.y;
        total = {node.size(), {0, segment_reduce(weight, Sum(), node), 0}};
    }
#else
    DEVICE NodeSums(Scratch& scratch, Span node, const Sums& sums) {
        scratch.sums[0][thread()] = sums;
        total = {node.size(), segment_reduce(sums, Sum(), node)};
    }
#endif
};

// Return the statistics of a node's rows that go left, by a walk over all of them. `goes_left(i)` tells the side of the
// row of thread i, and `total` is the statistics of the whole node.
template <class Test> DEVICE Stat left_of(const Scratch& scratch, Span node, const Stat& total, Test goes_left) {
    Stat left = {};
#if KIND == CLASSES
    const i32 shift = class_shift(total.sums.weight);
    i64 on_left = 0, whole = 0;
    for (i32 i = node.start; i < node.stop; i++) {
        const i64 weight = scratch.weights[i];
        whole += weight;
        if (goes_left(i)) left.count++, on_left += weight;
        if (i + 1 < node.stop && scratch.labels[i + 1] == scratch.labels[i]) continue;
        left.sums = left.sums + purity_of(on_left, whole, shift), on_left = whole = 0;
    }
#else
#pragma unroll 4
    for (i32 i = node.start; i < node.stop; i++) {
        if (goes_left(i)) left = left + Stat{1, scratch.sums[0][i]};
    }
#endif
    return left;
}

// Return the best random split of this thread's node, as its gain and packed Tag, and leave its threshold in `scratch`.
// The gain is that of no_gain() if there is no split. Whole block.
DEVICE Standing choose_split(
    Scratch& scratch, const Table& table, const Rules& rules, const NodeSums& node_sums, RowInNode own_row
) {
    const Matrix& matrix = table.matrix;
    Span node = own_row.node;
    scratch.rows[thread()] = own_row.row;
    __syncthreads();
    const Standing none = {ordered(no_gain()), 0};
    Standing best = none, top = none;
    i64 threshold = 0;
    // One counter holds a position and a placement, since a loop over each would spill registers.
    constexpr u32 PER_POSITION = 4;
    // The first round tries all drawn features. In a node with no split yet, each later round tries one further feature
    // for each thread.
    for (i32 start = 0, stop = rules.max_features;; start = stop, stop += node.size()) {
        const i32 end = node.size() > 1 ? lesser(stop, (i32)matrix.n_features) : 0;
#pragma unroll 1
        for (u32 next = PER_POSITION * (start + thread() - node.start); next < PER_POSITION * end;) {
            const i32 position = next / PER_POSITION, placement = next % PER_POSITION;
            const i32 feature = own_row.features[position];
            const RawValue* column = raw_value_at(matrix, 0, feature);
            const bool is_shuffled = is_categorical(rules, feature);
            const u64 bits = random_bits(own_row.key, feature);
            const auto key_in = [&](i32 i) {
                if (is_shuffled) return shuffled_key_of(bits, bins_of(table, scratch.rows[i])[feature]);
                return key_of(column[scratch.rows[i] * matrix.row_stride]);
            };
            MinMax min_max = no_min_max();
#pragma unroll 4
            for (i32 i = node.start; i < node.stop; i++) min_max = min_max + min_max_of(key_in(i));
            const RandomCandidate split =
                RandomCandidate(own_row.key, feature, min_max, sign_of(rules, feature)).placed(placement);
            next = placement + 1 < split.n_placements ? next + 1 : PER_POSITION * (position + node.size());
            if (!min_max.allow_a_split()) continue;
            const Stat left =
                left_of(scratch, node, node_sums.total, [&](i32 i) { return split.sends_left(key_in(i)); });
            const i32 sign = sign_of_split(sign_of(rules, feature), split.threshold == INFINITY_KEY);
            if (!own_row.limits.allow(sign, left.sums, node_sums.total.sums)) continue;
            const f64 here = gain(rules, own_row.scale, left, node_sums.total);
            const Tag tag = {(u32)position, (u32)placement, split.missing_left, (u32)left.count, 0, 0};
            const Standing own = {ordered(here), tag.packed()};
            if (here != no_gain() && best < own) best = own, threshold = split.threshold;
        }
        if (start && best.gain != none.gain) best.gain = 0;  // Of further features, the first wins.
        const Standing found = segment_reduce(best, Most(), node);
        if (node.size() > 1 && found.gain != none.gain) {
            const u32 index = (u32)node.start / 2;
            if (!(best < found)) {
                scratch.thresholds[index] = threshold, scratch.last_lefts[index] = last_key_left_of(threshold);
            }
            top = found, node = alone();
        }
        if (stop >= matrix.n_features) node = alone();
        if (!__syncthreads_or(node.size() > 1)) return top;
    }
}
