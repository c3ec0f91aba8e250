// The exact search of many small nodes at once, by one block. CPU twin: cpu/splitters/histogram/small.py.
//
// Each thread has a row, and each node is a segment of threads. For a feature, a thread counts the greater values in
// its node, which gives its row's rank. Thread t then takes the row of rank t, and a scan over the segment gives it the
// left side of the split after that row. Here are two nodes:
//
//     thread           0  1  2  3 | 4  5
//     value            7  3  7  5 | 9  2
//     target           4  1  6  2 | 3  8
//     value by rank    3  5  7  7 | 2  9
//     target by rank   1  2  4  6 | 8  3
//     sum on the left  1  3  .  . | 8  .      No split follows a node's last row, or parts equal values.
//
// For a categorical feature, the rows are first given keys that are in the order of their categories' means.
#pragma once
#include "split/categories.cuh"
#include "split/scoring.cuh"
#include "split/frontier.cuh"
#include "split/ranks.cuh"
#include "split/tag.cuh"

// The number of features that are searched between the same barriers: as many as the registers allow.
constexpr i32 FEATURES_AT_ONCE = KIND == PACKED ? 4 : 2;

// The shared memory of the search. "By row" means by the thread that holds the row.
struct Ranking {
    Keys<FEATURES_AT_ONCE> keys[BLOCK];  // By row.
    u8 rows[FEATURES_AT_ONCE][BLOCK];  // By feature and rank: the row.
    u32 ties[BLOCK];  // By rank, a byte for each feature: how many rows have the value whose last rank this is.
    // By row: what it adds to the left side. For classes, that depends on the feature.
    Sums sums[KIND == CLASSES ? FEATURES_AT_ONCE : 1][BLOCK];
#if KIND == CLASSES
    i64 weights[BLOCK], class_weights[BLOCK];  // By row: its own weight, and that of its class in its node.
#endif

    // Return `keys` as an array that has N features to a row.
    template <i32 N> DEVICE Keys<N>* keys_of() { return (Keys<N>*)keys; }

    // Return the greatest key that a split sends left. While a split is applied, `keys` holds its feature.
    DEVICE Key last_left(const Tag& split, Span) const { return ((const Key*)keys)[split.left_row]; }

    // Return the threshold of the split that is being applied, as an ordered key.
    DEVICE i64 threshold(const Tag& split, Span node) const {
        return threshold_between(wide_key(last_left(split, node)), wide_key(((const Key*)keys)[split.right_row]));
    }

#if HAS_CATEGORICAL
    u8 categories[BLOCK];      // By row: its bin of a categorical feature.
    i64 category_keys[BLOCK];  // By row: the `category_key` of that bin in its node.

    // Return a Key for this thread's row, which is in this `bin` of a categorical feature. The keys of a node's rows
    // are in the order of their categories' means, and end in a byte for the bin. Whole block.
    DEVICE Key key_of_category(u32 bin, Span node, u64 = 0) {
        if (bin == MISSING_BIN) node.stop = node.start;
        categories[thread()] = bin;
        __syncthreads();
        Sums total = {};
        for (i32 i = node.start; i < node.stop; i++) {
            if (categories[i] == bin) total = total + sums[0][i];
        }
        const i64 own = node.size() ? category_key(bin, total.sum, total.weight, 0.0) : MAX_KEY;
        category_keys[thread()] = own;
        __syncthreads();
        u32 n_below = 0;
        for (i32 i = node.start; i < node.stop; i++) n_below += category_keys[i] < own;
        return node.size() ? ZERO_KEY + (n_below << 8 | bin) : LAST_KEY;
    }

    // Write the category mask of the split that is being applied, from the keys of its node's rows. One thread.
    DEVICE void write_mask(u32* mask, const Tag& split, bool missing_left, Span node, u64, i64) const {
        u64 words[CATEGORY_WORDS] = {};
#pragma unroll 1
        for (i32 i = node.start; i < node.stop; i++) {
            const Key key = ((const Key*)keys)[i];
            if (key == LAST_KEY || (key <= last_left(split, node)) == missing_left) continue;
#pragma unroll
            for (u32 j = 0; j < CATEGORY_WORDS; j++) words[j] |= (u64)((u8)key / 64 == j) << key % 64;
        }
#pragma unroll
        for (i32 j = 0; j < MASK_WORDS; j++) mask[j] = words[j / 2] >> j % 2 * 32;
    }
#endif
};

using Scratch = Ranking;

#if KIND == CLASSES
// What a thread knows of its row's node under a class criterion.
struct NodeSums {
    Span run;    // The threads of the node's rows that have this row's class.
    i32 shift;   // The node's `class_shift`.
    Stat total;  // The node's statistics, as those of a split with all rows on the right.

    // Find the weights of the row's class and node. `weight` is the row's own, in fixed point. Whole block.
    DEVICE NodeSums(Ranking& ranking, Span node, const Entry& entry, i64 weight) {
        const i32 t = thread();
        ranking.weights[t] = weight, ranking.ties[t] = (u32)entry.y;
        __syncthreads();
        const u32* starts = block_ballot(t == node.start || ranking.ties[t - 1] != ranking.ties[t]);
        run = {previous_bit(starts, t), next_bit(starts, t + 1)};
        const i64 class_weight = ranking.class_weights[t] = segment_reduce(weight, Sum(), run);
        const i64 node_weight = segment_reduce(weight, Sum(), node);
        shift = class_shift(node_weight);
        const i64 term = t == run.start ? class_term(class_weight, shift) : 0;
        total = {node.size(), {0, node_weight, segment_reduce(term, Sum(), node)}};
    }

    // For each of N features, write to ranking.sums how the two purities change when this row moves to the left side.
    // That depends on how much of its class's weight comes before it in the feature's order.
    template <i32 N> DEVICE void note_sums(Ranking& ranking, const Keys<N>& own) const {
        i64 before[N] = {};
#pragma unroll 2
        for (i32 i = run.start; i < run.stop; i++) {
            const Keys<N> other = ranking.keys_of<N>()[i];
            const i64 its_weight = ranking.weights[i];
#pragma unroll
            for (i32 k = 0; k < N; k++) {  // Equal values go by row.
                if (other.of[k] <= own.of[k] - (i >= thread())) before[k] += its_weight;
            }
        }
        const i64 weight = ranking.weights[thread()];
        const auto change = [&](i64 from, i64 by) {
            return class_term(from + by, shift) - class_term(from, shift);
        };
#pragma unroll
        for (i32 k = 0; k < N; k++) {
            const i64 rest = ranking.class_weights[thread()] - before[k];
            ranking.sums[k][thread()] = {change(before[k], weight), weight, change(rest, -weight)};
        }
    }

    // Return a split's sums, from the total of the changes that the rows on its left make.
    DEVICE Sums left_of(const Sums& scanned) const { return scanned + Sums{0, 0, total.sums.right}; }
};
#else
// What a thread knows of its row's node under a regression criterion. It has the methods of the class version.
struct NodeSums {
    Stat total;

    // Store the row's `sums`, which are the same for every feature, and total those of its node. Whole block.
    DEVICE NodeSums(Ranking& ranking, Span node, const Sums& sums) {
        total = {node.size(), segment_reduce(sums, Sum(), node)};
        ranking.sums[0][thread()] = sums;
    }

    template <i32 N> DEVICE void note_sums(Ranking&, const Keys<N>&) const {}
    DEVICE Sums left_of(const Sums& scanned) const { return scanned; }
};
#endif

// The best split that this thread has scored: its gain, and its packed Tag.
struct BestSplit {
    f64 gain;
    i64 tag;
};

// The sums of N features, to be scanned together.
template <i32 N> struct FeatureSums {
    Sums of[N];

    DEVICE FeatureSums operator+(FeatureSums b) const {
#pragma unroll
        for (i32 k = 0; k < N; k++) b.of[k] = b.of[k] + of[k];
        return b;
    }
};

template <i32 N, class Move> DEVICE FeatureSums<N> each(FeatureSums<N> a, Move move) {
#pragma unroll
    for (i32 k = 0; k < N; k++) a.of[k] = each(a.of[k], move);
    return a;
}

// One thread's state in the search of one level of a subtree.
struct LevelSearch {
    Ranking& ranking;
    const Table& table;
    const Rules& rules;
    const RowInNode& own_row;
    const NodeSums& node_sums;
    BestSplit best;

    // Score the splits of the N features from `position`, in which this thread's row has the keys `own`, and update
    // `best`. Missing values go right, unless MISSING_LEFT: then the caller has given FIRST_KEY to the node's
    // `n_missing` missing values. Return whether any row of the block has LAST_KEY. Whole block.
    template <bool MISSING_LEFT, i32 N>
    DEVICE bool score(Span node, const Keys<N>& own, u32 position, u32 n_missing = 0) {
        const i32 t = thread();
        const bool is_searching = node.size() > 1;
        bool is_missing = false;
#pragma unroll
        for (i32 k = 0; k < N; k++) is_missing |= own.of[k] == LAST_KEY;
        ranking.keys_of<N>()[t] = own, ranking.ties[t] = 0;
        const bool is_any_missing = __syncthreads_or(is_missing);
        if (is_searching) {
            rank_row(ranking.keys_of<N>(), own, node, ranking.rows, ranking.ties);
            node_sums.note_sums(ranking, own);
        }
        __syncthreads();

        FeatureSums<N> sides = {};
        // A byte for each feature, which is nonzero if a split can follow this thread's rank.
        u32 is_split = 0;
        u32 is_missing_alone = 0;  // A bit for each, if the next rank is missing. Only constraints need it.
        if (is_searching) {
            is_split = t + 1 < node.stop ? ranking.ties[t] : 0;
#pragma unroll
            for (i32 k = 0; k < N; k++) sides.of[k] = ranking.sums[KIND == CLASSES ? k : 0][ranking.rows[k][t]];
#pragma unroll
            for (i32 k = 0; IS_MONOTONIC && is_split && k < N; k++) {
                is_missing_alone |= (u32)(ranking.keys_of<N>()[ranking.rows[k][t + 1]].of[k] == LAST_KEY) << k;
            }
        }
        sides = segment_scan(sides, Sum(), node);
        const u32 n_left = t + 1 - node.start;
        if (is_split == 0 || n_left == n_missing) return is_any_missing;
#pragma unroll
        for (i32 k = 0; k < N; k++) {
            if (!(u8)(is_split >> 8 * k)) continue;
            const i32 sign = sign_of_split(sign_of(rules, own_row.features[position + k]), is_missing_alone >> k & 1);
            if (!own_row.limits.allow(sign, sides.of[k], node_sums.total.sums)) continue;
            const f64 here = gain(rules, own_row.scale, {(i32)n_left, node_sums.left_of(sides.of[k])}, node_sums.total);
            const u8* rows = ranking.rows[k] + t;
            const i64 tag = Tag{position + k, n_left - n_missing, MISSING_LEFT, n_left, rows[0], rows[1]}.packed();
            constexpr bool IS_IN_ORDER = !MISSING_LEFT && !HAS_CATEGORICAL;  // Then no later split wins a tie.
            if (here > best.gain || (!IS_IN_ORDER && here == best.gain && tag < best.tag)) best = {here, tag};
        }
        return is_any_missing;
    }

    // Update `best` with the splits of the N features from `position`: first with missing values on the right, and
    // then, for features that have any, on the left. `read_key(position)` returns this row's key. Whole block.
    template <i32 N, class Read> DEVICE void search(Span node, u32 position, Read read_key) {
        Keys<N> own = {};
        if (node.size() > 1) {
#pragma unroll
            for (i32 k = 0; k < N; k++) own.of[k] = read_key(position + k);
        }
        if (!score<false>(node, own, position)) return;
#pragma unroll 1
        for (i32 k = 0; k < N; k++) {
            const Key key = node.size() > 1 ? read_key(position + k) : FIRST_KEY;
            const u32* missing = block_ballot(key == LAST_KEY);
            const u32 n_missing = node.size() > 1 ? count_bits(missing, node) : 0;
            if (!__syncthreads_or(n_missing)) continue;
            const Keys<1> lowered = {key == LAST_KEY ? FIRST_KEY : key};
            score<true>(n_missing ? node : alone(), lowered, position + k, n_missing);
        }
    }

#if HAS_CATEGORICAL
    // Update `best` with the splits of the categorical features among the positions from `position` up to `stop`. Each
    // node takes its own in turn, so that the block needs only as many turns as a node has such features. Whole block.
    DEVICE void search_categories(Span node, i32 position, i32 stop) {
#pragma unroll 1
        for (;; position++) {
            while (node.size() > 1 && position < stop && !is_categorical(rules, own_row.features[position])) position++;
            if (position >= stop) node = alone();
            if (!__syncthreads_or(node.size() > 1)) return;
            const u32 bin = node.size() > 1 ? bins_of(table, own_row.row)[own_row.features[position]] : MISSING_BIN;
            const Key key = ranking.key_of_category(bin, node);
            search<1>(node, position, [=](u32) { return key; });
        }
    }
#endif

    // Return the best split of this thread's node among its drawn features; failing that, of the first further feature
    // that has one. `read_key(position)` returns this row's key of the feature at a position. Whole block.
    template <class Read> DEVICE Standing choose(Span node, i32 n_features, Read read_key) {
        i32 position = 0;
#pragma unroll 1
        for (; position + FEATURES_AT_ONCE <= rules.max_features; position += FEATURES_AT_ONCE) {
            search<FEATURES_AT_ONCE>(node, position, read_key);
        }
        Standing top = {ordered(no_gain()), 0};
#pragma unroll 1
        for (;; position++) {
            if (position >= rules.max_features) {  // Only a node with no split yet goes on to further features.
#if HAS_CATEGORICAL
                search_categories(node, position == rules.max_features ? 0 : position - 1, position);
#endif
                const Standing found = segment_reduce(Standing{ordered(best.gain), best.tag}, Most(), node);
                if (node.size() > 1) top = found;
                if (top.gain != ordered(no_gain()) || position == n_features) node = alone();
                if (!__syncthreads_or(node.size() > 1)) return top;
            }
            search<1>(node, position, read_key);
        }
    }
};

// Return the best split of this thread's node, as its gain and packed Tag. The gain is that of no_gain() if there is no
// split. Whole block.
DEVICE Standing choose_split(
    Ranking& ranking, const Table& table, const Rules& rules, const NodeSums& node_sums, RowInNode own_row
) {
    const Matrix& matrix = table.matrix;
    const RawValue* values = raw_value_at(matrix, own_row.row, 0);
    LevelSearch search = {ranking, table, rules, own_row, node_sums, {no_gain(), 0}};
    return search.choose(own_row.node, matrix.n_features, [&](u32 position) {
        const u32 feature = own_row.features[position];
        // By value, a categorical feature is constant, and so has no split.
        return is_categorical(rules, feature) ? ZERO_KEY : key_of(values[feature * matrix.feature_stride]);
    });
}
