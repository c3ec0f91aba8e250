// Growing small subtrees for several outputs or absolute error, a block for each: see split/subtree.cuh. CPU twin:
// cpu/splitters/generic/search.py.
//
// In a small node, a feature's local bins are the ranks of its values. Thread t takes the row of rank t, and a scan
// over the node's threads gives it the sums on the left of the split after that row.
#define IS_MONOTONIC (STATISTIC == OF_MEDIANS)  // Several outputs take no constraints.
#include "splitters/generic/scoring.cuh"
#include "split/random_categories.cuh"
#include "split/ranks.cuh"
#include "split/subtree.cuh"

// The shared memory of the search. "By row" means by the thread that holds the row.
struct Scratch : RandomCategories {
    Key keys[BLOCK];     // By row.
    u8 rows[BLOCK];      // By rank: the row.
    u32 ties[BLOCK];     // By rank: how many rows have the value whose last rank this is.
    i64 through[BLOCK];  // By rank: a term's running sum within the node.
#if STATISTIC == OF_MEDIANS
    TargetOrder order;
#endif
    i64 random_thresholds[BLOCK / 2];  // By node, at half the number of its first thread.
    bool is_random;

    // Return the greatest key that a split sends left. While a split is applied, `keys` holds its feature.
    DEVICE Key last_left(const Tag& split, Span) const { return keys[split.left_row]; }

    // Return the threshold of the split that is being applied, as an ordered key.
    DEVICE i64 threshold(const Tag& split, Span node) const {
        if (is_random) return random_thresholds[(u32)node.start / 2];
        return threshold_between(wide_key(keys[split.left_row]), wide_key(keys[split.right_row]));
    }
};

// Put each node's rows in the order of one feature, of which this thread's row has `key`. Equal values
// take their ranks in any order. Whole block.
DEVICE void rank_rows(Scratch& scratch, Span node, Key key) {
    scratch.keys[thread()] = key, scratch.ties[thread()] = 0;
    __syncthreads();
    if (node.size() > 1) {
        [[maybe_unused]] const auto last =
            rank_row<1>((const Keys<1>*)scratch.keys, {key}, node, &scratch.rows, scratch.ties);
#if STATISTIC == OF_MEDIANS
        scratch.order.set_local_bin(thread(), key == LAST_KEY ? MISSING_BIN : last.of[0]);
#endif
    }
    __syncthreads();
}

// The rows of one level of a subtree, and what is needed to weigh and score them.
struct SmallNodes {
    Scratch& scratch;
    const Entry* entries;  // By row.
    const Weights& weights;
    const GenericTargets& generic;
    i32 tree;

    DEVICE Row row(i32 i) const { return {entries[i], weight_of(weights, entries[i], tree)}; }
};

// The source that reads a small node's rows in the order that `rank_rows` gave them. A thread's local bin is its own
// number.
struct RankSource {
    const SmallNodes& nodes;
    const Scorer& scorer;
    Span node;
    i32 present_stop;      // One past the last rank of a value that is not missing.
    u32 sides_to_try;      // A bit for each side of missing values; none unless this rank is a value's last.
    i64 random_threshold;  // Under random splits, the threshold of this thread's split.

    DEVICE RankSource(const SmallNodes& nodes, const Scorer& scorer, Span node, u64 random_bits, i32 sign)
        : nodes(nodes), scorer(scorer), node(node), present_stop(node.stop), sides_to_try(0), random_threshold(0) {
        if (node.size() == 1) return;
        if (key(node.stop - 1) == LAST_KEY) present_stop -= nodes.scratch.ties[node.stop - 1];
        if (thread() >= present_stop || nodes.scratch.ties[thread()] == 0) return;
        sides_to_try = 3;
        if (!nodes.generic.is_random) return;
        keep_only(random_split(random_bits, wide_key(key(node.start)), wide_key(key(present_stop - 1))), sign);
    }

    // Narrow `sides_to_try` so that, of all the node's splits, only the one that divides the rows as the random `split`
    // does is tried. Under a constraint, missing values are tried on both its sides, and alone.
    DEVICE void keep_only(const RandomSplit& split, i32 sign) {
        const bool is_next_left = thread() + 1 < present_stop && wide_key(key(thread() + 1)) <= split.threshold;
        const bool is_last_left = wide_key(key(thread())) <= split.threshold && !is_next_left;
        sides_to_try = is_last_left << (split.missing_left && present_stop < node.stop);
        if (sign) sides_to_try = is_last_left ? 3 : thread() + 1 == present_stop;
        random_threshold = is_last_left ? split.threshold : INFINITY_KEY;
    }

    DEVICE Key key(i32 rank) const { return nodes.scratch.keys[nodes.scratch.rows[rank]]; }
    DEVICE u32 local_bin() const { return thread(); }
    DEVICE u32 sides() const { return sides_to_try; }
    DEVICE i32 n_rows() const { return node.size(); }

    // Return one term's sums for this thread's rank, by a scan over its node. Whole block.
    DEVICE BinSums sums(i32 term) const {
        if (term == COUNT_TERM) return {sides_to_try, thread() + 1 - node.start, node.stop - present_stop, node.size()};
        i64* through = nodes.scratch.through;
        const i64 own = node.size() > 1
            ? term_of(scorer, nodes.generic, term, nodes.row(nodes.scratch.rows[thread()]))
            : 0;
        const i64 own_through = through[thread()] = segment_scan(own, Sum(), node);
        __syncthreads();
        if (sides_to_try == 0) return {};
        return {own, own_through, through[node.stop - 1] - through[present_stop - 1], through[node.stop - 1]};
    }

#if STATISTIC == OF_MEDIANS
    // Return the lower half of each side of this thread's split, whose sides have these weights. A thread that has no
    // split to score passes false for `is_split`, and gets zeros.
    DEVICE Both<LowerHalf> lower_halves(i32 missing_left, Both<i64> weight, bool is_split) const {
        if (!is_split) return {};
        const TargetOrder& order = nodes.scratch.order;
        Both<MedianSearch> searches =
            {median_search(weight.left, 0, node.start), median_search(weight.right, 0, node.start)};
        order.seek_medians(node, local_bin(), missing_left, searches);
        Both<LowerHalf> halves = {
            lower_half_at(nodes.entries, searches.left.index, node.stop),
            lower_half_at(nodes.entries, searches.right.index, node.stop)
        };
        order.add_lower_halves(
            node.start, {(i32)halves.left.stop, (i32)halves.right.stop}, local_bin(), missing_left, halves
        );
        return halves;
    }
#endif
};

// Measure the targets of this thread's node, and return its Scorer. If they are all equal, `node` is set to this thread
// alone, which ends its search. Whole block.
DEVICE Scorer open_nodes(const SmallNodes& nodes, const Rules& rules, Span& node) {
    const bool is_row = node.size() > 1;
    const Row row = is_row ? nodes.row(thread()) : Row{};
    const Entry first = is_row ? nodes.entries[node.start] : Entry{};
    const Extremes extremes = segment_reduce(extremes_of(row.entry.y, row.weight), Sum(), node);
    TargetRange range = {};
    if (Scorer::NEEDS_TARGET_RANGE) {
        range = segment_reduce(is_row ? Scorer::range_of(nodes.generic, first, row.entry) : range, Sum(), node);
    }
    const Scorer scorer(nodes.generic, nodes.weights, settle_scale(rules, {}, extremes, node.size()), first, range);
    if (extremes.low == extremes.high || !scorer.differs) node = alone();
#if STATISTIC == OF_MEDIANS
    nodes.scratch.order.weights[thread()] = is_row ? scorer.weight_term(row) : 0;
    nodes.scratch.order.sums[thread()] = is_row ? scorer.sum_term(nodes.generic, 0, row) : 0;
#endif
    return scorer;
}

// The best split that a thread has scored. Its tag is a packed Tag.
struct BestSplit {
    GenericSplit split;
    i64 random_threshold;
};

// Score this thread's splits of the feature at one position of its node's draw, and update `best`. Whole block.
DEVICE void search_feature(
    const SmallNodes& nodes, const Table& table, const Rules& rules, const Scorer& scorer, const SubtreeNode& state,
    Span node, u32 position, BestSplit& best
) {
    const bool is_row = node.size() > 1;
    const i32 feature = is_row ? draw_of(rules, state.key, table.matrix.n_features).features(rules)[position] : 0;
    const auto key_in = [&](u32 row) {
        if (!is_categorical(rules, feature)) return key_of(*raw_value_at(table.matrix, row, feature));
        return shuffled_key_of(random_bits(state.key, feature), bins_of(table, row)[feature]);
    };
    rank_rows(nodes.scratch, node, is_row ? key_in(nodes.entries[thread()].row) : FIRST_KEY);
    Constraint order = {};
#if IS_MONOTONIC
    if (is_row) order = {sign_of(rules, feature), state.bounds};
#endif
    const RankSource source(
        nodes, scorer, node, is_row && nodes.generic.is_random ? random_bits(state.key, feature) : 0, order.sign
    );
    const GenericSplit found = own_best_split(source, rules, nodes.generic, scorer, order);
    if (found.gain <= best.split.gain) return;
    const u8* rows = nodes.scratch.rows + thread();
    const Tag tag =
        {position, (u32)(thread() + 1 - node.start), found.missing_left(), (u32)found.n_left(), rows[0], rows[1]};
    best = {{found.gain, tag.packed(), found.middle}, source.random_threshold};
}

// Return the best split of this thread's node among its drawn features; failing that, of the first further feature that
// has one. Its tag is a packed Tag, or 0 if there is no split. Whole block.
DEVICE GenericSplit search_nodes(
    const SmallNodes& nodes, const Table& table, const Rules& rules, const SubtreeNode& state, Span node
) {
    const Scorer scorer = open_nodes(nodes, rules, node);
    BestSplit best = {no_generic_split(), 0};
    GenericSplit top = no_generic_split();
#pragma unroll 1
    for (i32 position = 0;; position++) {
        if (position >= rules.max_features) {
            const GenericSplit found = segment_reduce(best.split, Most(), node);
            if (node.size() > 1) {
                top = found;
                if (found.tag && found.tag == best.split.tag) {
                    nodes.scratch.random_thresholds[(u32)node.start / 2] = best.random_threshold;
                }
            }
            if (top.tag || position == table.matrix.n_features) node = alone();
            if (!__syncthreads_or(node.size() > 1)) return top;
        }
        search_feature(nodes, table, rules, scorer, state, node, position, best);
    }
}

// Grow the whole subtree of each small node in `roots`, and record its nodes in `marks`. Grid: small nodes.
KERNEL grow_small_generic(
    Table table, Weights weights, Rules rules, GenericTargets generic, const Node* roots, Entry* even, Entry* odd,
    Marks marks
) {
    __shared__ Subtree subtree;
    __shared__ Scratch scratch;
    const Node& root = roots[blockIdx.x];
    if (thread() == 0) scratch.is_random = generic.is_random;
#if STATISTIC == OF_MEDIANS
    if (thread() < TargetOrder::STEP) scratch.order.weights[BLOCK + thread()] = 0;
#endif
    const SmallNodes nodes = {scratch, subtree.entries, weights, generic, root.tree};
    f64 middle = 0.0;  // That of the latest split of this thread's node, for its children's bounds.
    const auto search = [&](Span node) {
        const GenericSplit top = search_nodes(nodes, table, rules, subtree.state_of(node), node);
        middle = top.middle;
        return Tag::of(top.tag);
    };
    const auto bound = [&](const Tag& split, const auto& state, Span node, i32 side) {
        if (split.n_left == 0) return state.bounds;
        const i32 feature = draw_of(rules, state.key, table.matrix.n_features).features(rules)[split.position];
        const i32 sign = sign_of_split(sign_of(rules, feature), scratch.threshold(split, node) == INFINITY_KEY);
        return child_bounds(state.bounds, sign, middle, side);
    };
    grow_subtree(subtree, scratch, table, rules, root, even, odd, marks, search, bound);
}
