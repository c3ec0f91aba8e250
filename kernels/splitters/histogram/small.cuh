// The exact search of many small nodes at once, by one block. CPU twin: cpu/splitters/histogram/small.py.
//
// Each thread has a row, and each node is a segment of threads. For a feature, a thread counts the
// node's greater values, which gives its row's rank. Thread t then takes the row of rank t, and a scan
// over the segment gives it the left side of the cut after that row.
#pragma once
#include "split/scoring.cuh"
#include "split/frontier.cuh"
#include "split/ranks.cuh"
#include "split/tag.cuh"

// Features that are searched between the same barriers, as many as the registers allow.
constexpr i32 BATCH = KIND == PACKED ? 4 : 2;

struct Ranking {
    Keys<BATCH> keys[BLOCK];  // By row.
    u8 rows[BATCH][BLOCK];    // By rank.
    u32 ties[BLOCK];          // A byte for each feature: the rows of the value with this last rank.
    // By row: what it adds to the left side. For classes, that depends on the feature.
    Sums sums[KIND == CLASSES ? BATCH : 1][BLOCK];
#if KIND == CLASSES
    i64 weights[BLOCK], class_weights[BLOCK];  // By row: its own, and its class's in the node.
#endif

    template <i32 N> DEVICE Keys<N>* keys_of() { return (Keys<N>*)keys; }

    // While a cut is applied, `keys` are those of its feature.
    DEVICE Key last_left(const Tag& split, Span) const { return ((const Key*)keys)[split.left_row]; }

    DEVICE i64 threshold(const Tag& split, Span node) const {
        return threshold_between(wide_key(last_left(split, node)), wide_key(((const Key*)keys)[split.right_row]));
    }
};

using Scratch = Ranking;

#if KIND == CLASSES
// A thread's row within its node.
struct Member {
    Span run;  // The node's rows of this class.
    i32 shift;
    Stat total;  // Of the node, with all rows on the right.

    // Whole block.
    DEVICE Member(Ranking& ranking, Span node, const Entry& entry, i64 weight) {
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

    // A row changes its class's term by an amount that depends on the class's weight before it.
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

    DEVICE Sums left_of(const Sums& scanned) const { return scanned + Sums{0, 0, total.sums.right}; }
};
#else
struct Member {
    Stat total;

    // Whole block.
    DEVICE Member(Ranking& ranking, Span node, const Sums& sums) {
        total = {node.size(), segment_reduce(sums, Sum(), node)};
        ranking.sums[0][thread()] = sums;
    }

    template <i32 N> DEVICE void note_sums(Ranking&, const Keys<N>&) const {}
    DEVICE Sums left_of(const Sums& scanned) const { return scanned; }
};
#endif

// The best cut that this thread has scored.
struct Candidate {
    f64 gain;
    i64 tag;
};

// The sums of N features, to be scanned together.
template <i32 N> struct Sides {
    Sums of[N];

    DEVICE Sides operator+(Sides b) const {
#pragma unroll
        for (i32 k = 0; k < N; k++) b.of[k] = b.of[k] + of[k];
        return b;
    }
};

template <i32 N, class Move> DEVICE Sides<N> each(Sides<N> a, Move move) {
#pragma unroll
    for (i32 k = 0; k < N; k++) a.of[k] = each(a.of[k], move);
    return a;
}

// What the search of one level holds in each thread.
struct Search {
    Ranking& ranking;
    const Rules& rules;
    const RowInNode& turn;
    const Member& member;
    Candidate best;

    // Improve `best` with the N features from `position`. If MISSING_LEFT, the node's `n_missing`
    // values have FIRST_KEY. Returns whether any row of the block has LAST_KEY. Whole block.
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
            member.note_sums(ranking, own);
        }
        __syncthreads();

        Sides<N> sides = {};
        u32 is_split = 0;            // A byte for each feature.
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
            const i32 sign = sign_of_split(sign_of(rules, turn.features[position + k]), is_missing_alone >> k & 1);
            if (!turn.limits.allow(sign, sides.of[k], member.total.sums)) continue;
            const f64 here = gain(rules, turn.scale, {(i32)n_left, member.left_of(sides.of[k])}, member.total);
            const u8* rows = ranking.rows[k] + t;
            const i64 tag = Tag{position + k, n_left - n_missing, MISSING_LEFT, n_left, rows[0], rows[1]}.packed();
            if (here > best.gain || (MISSING_LEFT && here == best.gain && tag < best.tag)) best = {here, tag};
        }
        return is_any_missing;
    }

    // As `score`, with missing values on either side. Whole block.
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

    // Each node's best cut. `read_key(position)` is this thread's key of a drawn feature. Whole block.
    template <class Read> DEVICE Standing choose(Span node, i32 n_features, Read read_key) {
        i32 position = 0;
#pragma unroll 1
        for (; position + BATCH <= rules.max_features; position += BATCH) search<BATCH>(node, position, read_key);
        Standing top = {ordered(no_gain()), 0};
#pragma unroll 1
        for (;; position++) {
            if (position >= rules.max_features) {  // Only a node with no cut yet draws on.
                const Standing found = segment_reduce(Standing{ordered(best.gain), best.tag}, Most(), node);
                if (node.size() > 1) top = found;
                if (top.gain != ordered(no_gain()) || position == n_features) node = alone();
                if (!__syncthreads_or(node.size() > 1)) return top;
            }
            search<1>(node, position, read_key);
        }
    }
};

// Each node's best cut. Whole block.
DEVICE Standing choose_split(Ranking& ranking, const Matrix& matrix, const Rules& rules, const Member& member, RowInNode turn) {
    const Cell* cells = cell_at(matrix, turn.row, 0);
    Search search = {ranking, rules, turn, member, {no_gain(), 0}};
    return search.choose(turn.node, matrix.n_features, [&](u32 position) {
        return key_of(cells[(u32)turn.features[position] * matrix.feature_stride]);
    });
}
