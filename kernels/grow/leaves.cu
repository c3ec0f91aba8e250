// The values and statistics of each leaf, from its rows. CPU twin: cpu/grow/leaves.py.
#include "split/frontier.cuh"

// Write one leaf's number of rows and weight to `out`, with its mean and variance, or else the probability of each
// class that it holds. TEAM is the number of threads that make the call: 1, or 32 for a whole warp.
template <i32 TEAM>
DEVICE void close_leaf(const LeafRows& leaves, const Weights& weights, const LeafArrays& out, i64 leaf) {
    const auto reduce = [](auto value) { return TEAM == 1 ? value : warp_reduce(value, Sum()); };
    const i32 start = leaves.starts[leaf], stop = leaves.starts[leaf + 1], team_lane = lane() % TEAM;
    const i32 tree = weights.by_class ? count_below(leaves.tree_starts, leaves.n_trees, start + 1) - 1 : 0;
    const Entry* entries = entries_of(leaves, leaf);
    Extremes extremes = no_extremes();
    for (i64 i = (i64)start + team_lane; i < stop; i += TEAM) {
        extremes = extremes + extremes_of(entries[i].y, weight_of(weights, entries[i], tree));
    }
    extremes = reduce(extremes);
#ifdef OF_COUNTS
    // Under the Poisson criterion, a leaf's mean is positive if any target is, and its mean deviance is stored in place
    // of a variance.
    const auto total_under = [&](const Scale& scale) {
        Moments total = {};
        for (i64 i = (i64)start + team_lane; i < stop; i += TEAM) {
            total = total + deviance_moments(entries[i].y, weight_of(weights, entries[i], tree), scale);
        }
        return reduce(total);
    };
    Scale scale = new_scale(uncentred(extremes), stop - start);
    scale.centre = 1.0 / scale.unit, scale.square_scale = 0.0;
    const Moments total = total_under(scale);
    const f64 fixed_weight = (f64)total.weight, low = unordered(extremes.low), high = unordered(extremes.high);
    const f64 mean = lesser(greater((f64)total.sum / fixed_weight / scale.unit, low), high);
    const f64 weight = stop - start > 1 ? fixed_weight / scale.weight_scale : unordered(extremes.heaviest);
    scale.centre = greater(mean, 0x1p-1022);
    scale.square_scale = scale_for(fixed_weight * deviance_bound(low, high, scale.centre), SUM_BITS);
    const f64 spread = low < high
        ? (f64)total_under(scale).square / scale.square_scale / fixed_weight * scale.centre
        : 0.0;
    if (team_lane == 0) out.value[leaf] = mean + 0.0, out.variance[leaf] = spread;
#else
    const Scale scale = new_scale(extremes, stop - start);
    const auto total_of = [&](i32 from, i32 to) {
        Moments total = {};
        for (i64 i = (i64)from + team_lane; i < to; i += TEAM) {
            total = total + moments_of(entries[i], weight_of(weights, entries[i], tree), scale);
        }
        return reduce(total);
    };

    const Moments total = total_of(start, stop);
    const f64 fixed_weight = (f64)total.weight;
    f64 weight = fixed_weight / scale.weight_scale;
    if (out.first) {
        i64 item = out.first[leaf];
        for (i32 from = start; from < stop; item++) {
            const i32 to = class_stop(entries, from, stop);
            const f64 probability = to - from == stop - start ? 1.0 : (f64)total_of(from, to).weight / fixed_weight;
            if (team_lane == 0) out.label[item] = (u16)entries[from].y, out.value[item] = probability;
            from = to;
        }
    } else if (team_lane == 0) {
        const f64 mean = (f64)total.sum / fixed_weight;
        const f64 spread = greater((f64)total.square / fixed_weight - mean * mean, 0.0);
        const i64 value = ordered(scale.centre + mean / scale.unit);
        out.value[leaf] = unordered(lesser(greater(value, extremes.low), extremes.high));
        out.variance[leaf] = spread / scale.unit / scale.unit;
        if (stop - start == 1) weight = unordered(extremes.heaviest);
    }
#endif
    if (team_lane == 0) out.n_rows[leaf] = stop - start, out.weight[leaf] = weight;
}

// Write the values and statistics of every leaf to `out`. A warp takes `per_warp` leaves, at most 32. A leaf of up to
// 32 entries is done by one lane, and the longer ones then by the whole warp, one after another.
KERNEL close_leaves(LeafRows leaves, Weights weights, LeafArrays out, i32 per_warp) {
    const i64 first = grid_thread() / 32 * per_warp, leaf = first + lane();
    const bool is_leaf = lane() < per_warp && leaf < leaves.n_leaves;
    const bool is_long = is_leaf && leaves.starts[leaf + 1] - leaves.starts[leaf] > 32;
    if (is_leaf && !is_long) close_leaf<1>(leaves, weights, out, leaf);
    for (u32 rest = __ballot_sync(ALL_LANES, is_long); rest; rest &= rest - 1) {
        close_leaf<32>(leaves, weights, out, first + __ffs(rest) - 1);
    }
}
