// A block splits a node of any size on codes: for several outputs, absolute error, or sets of
// levels. CPU twin: coded.py. A coder and a scorer are chosen independently.
#define IS_MONOTONIC 1
#include "coders.cuh"
#include "criteria.cuh"
#if STATISTIC == OF_MEDIANS
#include "medians.cuh"
#else
#include "columns.cuh"
#endif

// A cut: the rows up to a code go left, and perhaps the missing. The lowest `tag` wins a tie.
struct CodedCut {
    i64 gain;  // An ordered key.
    i64 tag;   // The code, the missing side, and the rows on the left.
    f64 middle;

    DEVICE bool operator<(const CodedCut& b) const { return gain < b.gain || (gain == b.gain && tag > b.tag); }
    DEVICE i32 n_left() const { return (i32)(u32)tag; }
    DEVICE bool sends_left(u32 code) const { return code == MISSING_BIN ? tag >> 32 & 1 : code <= tag >> 33; }
};

template <class Move> DEVICE CodedCut each(const CodedCut& a, Move move) { return {move(a.gain), move(a.tag), move(a.middle)}; }

DEVICE CodedCut no_coded_cut() { return {ordered(no_gain()), 0, 0.0}; }

// Whole block.
DEVICE CodedCut best_cut(const Place& place, const Rules& rules, const Coding& coding, const Scorer& scorer, i32 feature) {
    const Coder coder = coder_of(place, coding, scorer, feature);
    const auto code_of = [&](i32 i) { return coder.code(place, i); };
    const ByCode counts = sum_by_code(place.n, code_of, [](i32) { return 1LL; });
    const ByCode weights = sum_by_code(place.n, code_of, [&](i32 i) { return scorer.steps(place, i); });
    u32 is_cut = 0;
    for (i32 side = 0; counts.own && thread() != MISSING_BIN && side <= (counts.missing != 0); side++) {
        const f64 lighter = (f64)lesser(weights.left(side), weights.total - weights.left(side));
        const bool has_rows = lesser(counts.left(side), place.n - counts.left(side)) >= rules.min_samples_leaf;
        is_cut |= (u32)(has_rows && lighter >= rules.min_weight_leaf * scorer.weight_scale) << side;
    }
    CodedCut best = no_coded_cut();
    if (!__syncthreads_or(is_cut)) return best;
    const Order order = {sign_of(rules, feature), bounds_of(rules, place.node)};
    const Gains gains = scorer.gains(place, coding, coder, weights, order, is_cut);
#pragma unroll
    for (i32 side = 0; side < 2; side++) {
        const i64 tag = (i64)(2 * thread() + side) << 32 | counts.left(side);
        if (is_cut >> side & 1 && gains.of[side] > no_gain()) best = greater(best, {ordered(gains.of[side]), tag, gains.middle[side]});
    }
    return block_reduce(best, Most());
}

// The keys beside a cut, and in `heaviest`: 1 if missing values went right, 2 if left, 0 if none.
// Whole block.
DEVICE Extremes move_rows(const Place& place, const Coder& coder, const CodedCut& cut, Entry* moved) {
    Extremes gap = {MISSING_KEY, MIN_KEY, 0};
    i32 before = 0, chunk;
    for (i64 i = thread(); i - thread() < place.n; i += BLOCK) {
        const bool is_row = i < place.n, is_left = is_row && cut.sends_left(coder.code(place, (i32)i));
        const i32 through = before + block_scan((i32)is_left, chunk);
        before += chunk;
        if (!is_row) continue;
        moved[place.node.start + (is_left ? through - 1 : cut.n_left() + i - through)] = place.entry((i32)i);
        const i64 key = place.key((i32)i, coder.feature);
        if (key == MISSING_KEY) gap.heaviest = 1 + is_left;
        else gap = gap + (is_left ? Extremes{MISSING_KEY, key, 0} : Extremes{key, MIN_KEY, 0});
    }
    return block_reduce(gap, Sum());
}

// A bit for each bin whose rows go the other way than missing values. Under random cuts, bins with no
// rows take a random side. Whole block.
DEVICE void write_set(
    const Place& place, const Coding& coding, const Coder& coder, const CodedCut& cut, bool missing_left, u32* words
) {
    const auto bin_of = [&](i32 i) { return place.bin(i, coder.feature); };
    const bool is_level = sum_by_code(place.n, bin_of, [](i32) { return 1LL; }).own && thread() != MISSING_BIN;
    const u64 sides = hashed(hashed(place.node.key, 2 + coder.feature), N_BINS + thread() / 64);
    const bool by_chance = coding.is_random && sides >> thread() % 64 & 1;
    const u32 ballot = __ballot_sync(ALL_LANES, is_level ? cut.sends_left(coder.codes[thread()]) != missing_left : by_chance);
    if (lane() == 0) words[warp()] = ballot;
}

// Grid: nodes. Turns each into a leaf, or into a branch and two new nodes. A branch's set goes to
// sets[its right child's first entry], and that number takes the place of its threshold.
KERNEL split_on_codes(
    Table table, Weights weights, Rules rules, Coding coding, const Node* nodes, Entry* even, Entry* odd,
    Queue queue, Marks marks, u32* sets
) {
    const Node& given = nodes[blockIdx.x];
    Place place = {{table, weights, given.depth % 2 ? odd : even}, given, given.stop - given.start};
    Extremes ends = no_extremes();
    for (i64 i = thread(); i < place.n; i += BLOCK) {
        ends = ends + extremes_of(place.entry((i32)i).y, place.weight(place.entry((i32)i)));
    }
    ends = block_reduce(ends, Sum());
    place.node.scale = settle_scale(rules, given.scale, ends, place.n);
    const Scorer scorer(place, coding);

    const i32 n_features = ends.low < ends.high && scorer.differs ? table.matrix.n_features : 0;
    const i32 n_drawn = lesser(place.n == 2 ? 1 : rules.max_features, n_features);  // All cuts of two rows tie.
    const i32* features = draw_of(rules, given.key, table.matrix.n_features).features(rules);
    CodedCut best = no_coded_cut();
    i32 feature = 0;
    for (i32 position = 0; position < (best.n_left() ? n_drawn : n_features); position++) {
        const CodedCut found = best_cut(place, rules, coding, scorer, features[position]);
        if (found.gain > best.gain) best = found, feature = features[position];
    }
    if (best.n_left() == 0) {
        if (thread() == 0) mark_leaf(marks, given.start, given.depth % 2);
        return;
    }

    const Coder coder = coder_of(place, coding, scorer, feature);
    __syncthreads();
    const Extremes gap = move_rows(place, coder, best, given.depth % 2 ? even : odd);
    const i64 middle = given.start + best.n_left();
    Cut cut = {};
    cut.count = best.n_left(), cut.missing_left = gap.heaviest ? gap.heaviest == 2 : cut.count > place.n - cut.count;
    const bool is_set = coder.way == Coder::BY_LEVEL;
    if (is_set) write_set(place, coding, coder, best, cut.missing_left, sets + middle * 2 * SET_WORDS);
    branch_out(queue, marks, rules, given, cut, feature, [&] {
        if (is_set) return ordered((f64)middle);
        return coder.way == Coder::AT_RANDOM ? coder.threshold : threshold_between(gap.high, gap.low);
    });
    cut.square = __double_as_longlong(best.middle);
    if (thread() == 0) bound_children(rules, given, cut, feature);
    if (is_set && thread() == 0) marks.branches[middle].test |= IN_SET;
}
