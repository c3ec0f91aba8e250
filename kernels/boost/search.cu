// Finding the best split of each feature in the nodes of a step. CPU twin: cpu/boost/search.py.
#include "boost/steps.cuh"
#include "split/bin_scan.cuh"
#include "split/bounds.cuh"

// One feature's histogram in a slot. The bins that a warp's lanes read together are in adjacent *cells*.
struct SlotHistogram {
    SumPair* sums;
    i32* counts;

    DEVICE SlotHistogram(const Tree& tree, u32 slot, u32 feature) {
        const Boosting& job = tree.job;
        const u32 number = blockIdx.y * (job.capacities.n_kept_slots + tree.n_searches()) + slot;
        const u64 first = ((u64)number * (u32)job.rules.n_features + feature) * N_BINS;
        sums = job.memory.slot_sums + first, counts = job.memory.slot_counts + first;
    }

    DEVICE GradientSums read(u32 cell) const {
        const SumPair pair = sums[cell];
        return {pair.gradient, pair.hessian, counts[cell]};
    }

    DEVICE void write(u32 cell, const GradientSums& own) const {
        sums[cell] = {own.gradient, own.hessian}, counts[cell] = own.count;
    }

    DEVICE GradientSums at(u32 bin) const { return read(bin % RUN * 32 + bin / RUN); }
};

// One bin of one plane, for the features of a block.
struct __align__(16) PlaneSums {
    i64 of[SEARCH_FEATURES];
};

// Move the features from `first` on out of a search's planes, which are left zero, and into its slot. If its sibling is
// not summed, also subtract them from that one's slot. A thread takes the cell of its own number.
DEVICE void fill_slots(const Tree& tree, i32 search, i32 n_siblings, u32 first) {
    const Boosting& job = tree.job;
    const auto take = [&](u32 plane) {
        const u32 bin = lane() * RUN + warp();
        PlaneSums& cells = *(PlaneSums*)(tree.plane(search, plane) + (u64)bin * (u32)job.rows.bin_stride + first);
        const PlaneSums sums = cells;
        cells = {};
        return sums;
    };
    const PlaneSums counts = take(COUNT_PLANE), gradients = take(GRADIENT_PLANE), hessians = take(HESSIAN_PLANE);
    const i64 per_row = job.rules.has_unit_hessians ? __double2ll_rn(tree.state().scales.hessian) : 0;
    const NodeSearch own = tree.searches()[search], sibling = tree.searches()[search ^ (n_siblings - 1)];
    const SlotHistogram summed(tree, own.slot, first), rest(tree, sibling.slot, first);
#pragma unroll
    for (u32 k = 0; k < SEARCH_FEATURES; k++) {
        if (first + k >= (u32)job.rules.n_features) break;
        const i32 count = counts.of[k], cell = k * N_BINS + thread();
        const GradientSums sums = {gradients.of[k], hessians.of[k] + per_row * (u32)count, count};
        summed.write(cell, sums);
        if (!sibling.is_summed) rest.write(cell, rest.read(cell) - sums);
    }
}

// What scores the splits of one node.
struct Ranking {
    GradientSums total;
    Bounds bounds;
    TreeScales scales;
    i32 min_samples_leaf;

    // Return the rank of the split that has these sums on its left, or no_gain() if it is not allowed. `sign` is its
    // monotonic constraint, and `penalty` is taken off for each unit of weight.
    DEVICE f64 rank(const GradientSums& on_left, i32 sign, f64 penalty) const {
        const GradientSums on_right = total - on_left;
        const bool is_heavy = (f64)on_left.hessian >= scales.least_hessian
                           && (f64)on_right.hessian >= scales.least_hessian;
        if (lesser(on_left.count, on_right.count) < min_samples_leaf || !is_heavy) return no_gain();
        const Side left = side_of(on_left, scales), right = side_of(on_right, scales);
        if (sign && sign * (left.sum * right.weight - right.sum * left.weight) > 0.0) return no_gain();
        f64 rank = Gain<SQUARED_ERROR>::of(left, right, {});  // Newton's, since both weights are positive.
        if (is_beyond(left, bounds) || is_beyond(right, bounds)) {
            const f64 first = excess_of(left, bounds), second = excess_of(right, bounds);
            if ((first > 0.0 && second > 0.0) || (first < 0.0 && second < 0.0)) return no_gain();
            rank -= (left.weight + right.weight) * (first * first / left.weight + second * second / right.weight);
        }
        return penalty == 0.0 ? rank : rank - (left.weight + right.weight) * penalty;
    }

    // Return the record of a feature's best split. `missing` has the sums of the rows that lack the feature.
    DEVICE FeatureSplit record(const BinSplit<GradientSums>& best, const GradientSums& missing, i32 last_bin, i32 sign)
        const {
        const bool missing_left = side_of_missing(missing.count ? best.side : -1, best.left.count, total.count);
        return {best.gain, best.left, last_bin, missing_left, sign};
    }
};

// Return the best split of a numeric feature in one lane, and a rank of no_gain() in the others. Whole warp.
DEVICE FeatureSplit search_numbers(const SlotHistogram& hist, const Ranking& ranking, i32 sign) {
    const auto at = [&](u32 bin) { return hist.at(bin); };
    const BinPrefix<GradientSums> prefix(at);
    const GradientSums missing = at(MISSING_BIN);
    const auto is_missing_alone = [&](i32 j) { return prefix.next_bin(j) == MISSING_WIDE_BIN; };
    const auto best = best_bin_split(prefix, missing, at, [&](const GradientSums& left, i32 j, i32) {
        return ranking.rank(left, sign ? sign_of_split(sign, is_missing_alone(j)) : 0, 0.0);
    });
    const i32 last_bin = is_missing_alone(best.j) ? MISSING_BIN - 1 : lane() * RUN + best.j;
    return ranking.record(best, missing, last_bin, sign_of_split(sign, is_missing_alone(best.j)));
}

// Return the best split of a categorical feature in one lane, and a rank of no_gain() in the others. If there is one,
// write its `mask`. Whole warp.
DEVICE FeatureSplit search_categories(const SlotHistogram& hist, const Ranking& ranking, u32* mask) {
    __shared__ CategoryOrder orders[N_WARPS];
    CategoryOrder& order = orders[warp()];
    const auto read = [&](u32 bin) {
        const GradientSums own = hist.at(bin);
        return CategorySums{own.count, own.gradient, own.hessian};
    };
    const f64 smoothing = CATEGORY_SMOOTHING * (f64)ranking.total.hessian / (f64)ranking.total.count;
    order_categories(order, read, smoothing, CATEGORY_ROWS);
    const auto sorted = sorted_histogram(order, [&](u32 bin) { return hist.at(bin); });
    const auto at = [&](u32 rank) { return sorted.at(rank); };
    const i32 n = order.n + (sorted.missing.count != 0);
    const auto score = [&](const GradientSums& left, i32 j, i32 side) {
        const i32 n_left = lane() * RUN + j + 1 + side;
        return ranking.rank(left, 0, ranking.scales.noise * (sqrt((f64)(n_left * (n - n_left))) - 1.0));
    };
    const auto best = best_bin_split(BinPrefix<GradientSums>(at), sorted.missing, at, score);
    const FeatureSplit split = ranking.record(best, sorted.missing, -1, 0);
    if (const u32 winner = __ballot_sync(ALL_LANES, best.gain != no_gain())) {
        const i32 source = __ffs(winner) - 1, last_left = from_lane(lane() * RUN + best.j, source);
        write_category_mask(order, last_left, from_lane(split.missing_left, source), mask);
    }
    return split;
}

// Complete the histograms of the step's searches, and write each feature's best split to splits[search][feature].
//
// Grid: at least the step's pairs of siblings * groups of SEARCH_FEATURES. A warp takes one feature of one sibling.
KERNEL search_features(Boosting job, u32 n_groups) {
    const Tree tree = {job};
    const BoostingRules& rules = job.rules;
    const i32 n_searches = tree.state().progress.n_searches;
    if (blockIdx.x >= (n_searches + 1) / 2 * n_groups) return;
    const i32 pair = blockIdx.x / n_groups * 2, n_siblings = lesser(n_searches, 2);  // The root has no sibling.
    const u32 first = blockIdx.x % n_groups * SEARCH_FEATURES;
#pragma unroll 1
    for (i32 search = pair; search < pair + n_siblings; search++) {
        if (tree.searches()[search].is_summed) fill_slots(tree, search, n_siblings, first);
    }
    __syncthreads();

    const i32 search = pair + warp() / SEARCH_FEATURES, feature = first + warp() % SEARCH_FEATURES;
    if (search >= n_searches || feature >= rules.n_features) return;
    const GrowingNode& node = tree.nodes()[tree.searches()[search].node];
    const u64 index = tree.index_of(search, feature);
    FeatureSplit split = {no_gain(), {}, 0, 0, 0};
    if (tree.may_split(node.total.count, node.depth) && (!job.memory.allowed || job.memory.allowed[index])) {
        const SlotHistogram hist(tree, tree.searches()[search].slot, feature);
        const Ranking ranking = {node.total, node.bounds, tree.state().scales, rules.min_samples_leaf};
        if (rules.is_categorical && rules.is_categorical[feature]) {
            split = search_categories(hist, ranking, job.memory.split_masks + index * MASK_WORDS);
        } else {
            split = search_numbers(hist, ranking, rules.signs ? rules.signs[feature] : 0);
        }
    }
    if (lane() == greater(0, __ffs(__ballot_sync(ALL_LANES, split.rank != no_gain())) - 1)) {
        job.memory.splits[index] = split;
    }
}
