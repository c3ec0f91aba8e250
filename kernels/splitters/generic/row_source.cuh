// One block sums a node's rows by local bin, with a thread for each bin, and finds where the best split's threshold
// lies.
#pragma once
#include "splitters/generic/scoring.cuh"
#include "splitters/generic/encoders.cuh"

// The base of the sources in which thread b has local bin b. No split follows the missing bin, so its thread tries
// neither side for missing values.
struct ThreadPerBin {
    DEVICE u32 local_bin() const { return thread(); }
    DEVICE u32 sides() const { return thread() == MISSING_BIN ? 0 : 3; }
};

// The source that gets its sums by reading a node's rows. The whole block must call each of its methods.
struct RowSource : ThreadPerBin {
    const NodeRows& rows;
    const GenericTargets& generic;
    const Scorer& scorer;
    const Encoder& encoder;

    DEVICE RowSource(const NodeRows& rows, const GenericTargets& generic, const Scorer& scorer, const Encoder& encoder)
        : rows(rows), generic(generic), scorer(scorer), encoder(encoder) {}

    DEVICE i32 n_rows() const { return rows.n; }

    // Return one term's sums for this thread's local bin, after a pass over the rows.
    DEVICE BinSums sums(i32 term) const {
        const auto value_of = [&](i32 i) { return term_of(scorer, generic, term, rows.row(i)); };
        return sum_by_local_bin(rows.n, [&](i32 i) { return encoder.local_bin(rows, i); }, value_of);
    }

    // Return the shared memory through which the walks for medians read the rows, BLOCK at a time.
    DEVICE static TargetOrder& row_buffer() {
        __shared__ TargetOrder row_buffer;
        return row_buffer;
    }

    // Load the BLOCK rows from `first`: one of their terms into `values`, and their local bins into the row buffer.
    // Return that term's sums over those rows on the two sides of this thread's split.
    DEVICE Both<i64> load_rows(i64 first, i32 term, i64* values, i32 missing_left) const {
        const bool is_row = first + thread() < rows.n;
        const i32 i = is_row ? (i32)first + thread() : 0;
        const i64 value = values[thread()] = is_row ? term_of(scorer, generic, term, rows.row(i)) : 0;
        const u32 own_bin = encoder.local_bin(rows, i);
        row_buffer().set_local_bin(thread(), own_bin);
        const BinSums sums = sum_by_local_bin(BLOCK, [=](i32) { return own_bin; }, [=](i32) { return value; });
        return {sums.left(missing_left), sums.total - sums.left(missing_left)};
    }

    // Advance `searches` towards the medians of this thread's split, by the first walk of
    // splitters/generic/median_walk.cuh. A thread passes BLOCK rows in one step unless a median is among them.
    DEVICE void seek_medians(i32 missing_left, Both<MedianSearch>& searches) const {
        for (i64 first = 0; __syncthreads_or(first < rows.n && (searches.left.surplus | searches.right.surplus) < 0);
             first += BLOCK) {
            const Both<i64> weight = load_rows(first, WEIGHT_TERM, row_buffer().weights, missing_left);
            if (searches.left.ends_within(weight.left) || searches.right.ends_within(weight.right)) {
                row_buffer().seek_medians({0, BLOCK}, local_bin(), missing_left, searches);
            } else {
                searches.left.pass(weight.left, BLOCK), searches.right.pass(weight.right, BLOCK);
            }
        }
    }

    // Add the rows to the lower `halves` of this thread's split, by the second walk. A thread adds BLOCK rows in one
    // step unless a lower half stops among them.
    DEVICE void add_lower_halves(i32 missing_left, Both<LowerHalf>& halves) const {
        const i64 last_stop = lesser<i64>(greater(halves.left.stop, halves.right.stop) - rows.start, rows.n);
        for (i64 first = 0; __syncthreads_or(first < last_stop); first += BLOCK) {
            const Both<i64> weight = load_rows(first, WEIGHT_TERM, row_buffer().weights, missing_left);
            const Both<i64> sum = load_rows(first, FIRST_SUM_TERM, row_buffer().sums, missing_left);
            const auto stop_in_buffer = [&](LowerHalf& half, i64 its_weight, i64 its_sum) {
                const i64 stop = half.stop - rows.start - first;
                if (stop >= BLOCK) half.weight += its_weight, half.sum += its_sum;
                return stop >= BLOCK ? 0 : (i32)greater<i64>(stop, 0);
            };
            const Both<i32> stops = {
                stop_in_buffer(halves.left, weight.left, sum.left),
                stop_in_buffer(halves.right, weight.right, sum.right)
            };
            row_buffer().add_lower_halves(0, stops, local_bin(), missing_left, halves);
        }
    }

    // Return the lower half of each side of this thread's split, whose sides have these weights. A thread that has no
    // split to score passes false for `is_split`, and gets zeros.
    DEVICE Both<LowerHalf> lower_halves(i32 missing_left, Both<i64> weight, bool is_split) const {
        Both<MedianSearch> searches = {};
        if (is_split) {
            searches = {median_search(weight.left, 0, rows.start), median_search(weight.right, 0, rows.start)};
        }
        seek_medians(missing_left, searches);
        Both<LowerHalf> halves = {};
        const auto half_of = [&](const MedianSearch& search) {
            return lower_half_at(rows.sample.entries, search.index, rows.node.stop);
        };
        if (is_split) halves = {half_of(searches.left), half_of(searches.right)};
        add_lower_halves(missing_left, halves);
        return halves;
    }
};

// Return the range of the rows' targets, or zeros if the Scorer does not need it. Whole block.
DEVICE TargetRange target_range(const NodeRows& rows, const GenericTargets& generic) {
    TargetRange range = {};
    if (!Scorer::NEEDS_TARGET_RANGE) return range;
    const Entry first = rows.sample.entries[rows.node.start];
    for (i64 i = thread(); i < rows.n; i += BLOCK) range = range + Scorer::range_of(generic, first, rows.entry((i32)i));
    return block_reduce(range, Sum());
}

// Return, in every thread, the best split of the feature whose sums `source` supplies. Whole block.
template <class Source> DEVICE GenericSplit best_feature_split(
    const Source& source, const Rules& rules, const GenericTargets& generic, const Scorer& scorer, const Node& node,
    i32 feature
) {
    const Constraint constraint = {sign_of(rules, feature), bounds_of(rules, node)};
    return block_reduce(own_best_split(source, rules, generic, scorer, constraint), Most());
}

enum MissingSide : u32 { NONE_MISSING, MISSING_ON_RIGHT, MISSING_ON_LEFT };

// The ordered keys nearest to a split on either side, between which its threshold goes, and the side on which missing
// values were seen. Adding two covers the rows of both.
struct Gap {
    i64 left_max, right_min;  // `right_min` is MISSING_KEY if only missing values go right.
    u32 missing_side;

    DEVICE Gap operator+(const Gap& b) const {
        return {greater(left_max, b.left_max), lesser(right_min, b.right_min), greater(missing_side, b.missing_side)};
    }
};

template <class Move> DEVICE Gap each(const Gap& a, Move move) {
    return {move(a.left_max), move(a.right_min), move(a.missing_side)};
}

DEVICE Gap gap_of_no_rows() { return {MIN_KEY, MISSING_KEY, NONE_MISSING}; }

// Return the Gap of a single row, which has this ordered key and lies on this side.
DEVICE Gap gap_of(i64 key, bool is_left) {
    if (key == MISSING_KEY) return {MIN_KEY, MISSING_KEY, is_left ? MISSING_ON_LEFT : MISSING_ON_RIGHT};
    return is_left ? Gap{key, MISSING_KEY, NONE_MISSING} : Gap{MIN_KEY, key, NONE_MISSING};
}

// Return a split in the form that `split_node` and `bound_children` take. If no row of the node is missing, missing
// values will go to the larger child.
DEVICE ScoredSplit split_with_gap(const Node& node, i32 n_left, const Gap& gap) {
    ScoredSplit split = {};
    split.count = n_left;
    if (gap.right_min == MISSING_KEY) split.next_bin = MISSING_WIDE_BIN;  // Only missing values go right.
    split.missing_left = gap.missing_side == NONE_MISSING ? n_left > node.stop - node.start - n_left
                                                          : gap.missing_side == MISSING_ON_LEFT;
    return split;
}
