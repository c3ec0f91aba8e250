// Finishing a batch of trees: each row's leaf, the leaves' values, and the new scores. These kernels do nothing while a
// tree of the batch is still growing. CPU twin: cpu/boost/leaves.py.
#include "boost/rounding.cuh"
#include "common/bin_sums.cuh"

// The sums of N_BINS nodes in shared memory.
struct SharedLeaves {
    WideBinWords gradient, hessian, weight;
    BinWords count;
};

// A block gathers the sums of a tree's first nodes, which have most rows, and adds to the others directly.
constexpr u32 N_SHARED_GROUPS = 4;

DEVICE void add_to_leaf(LeafSums& total, i64 gradient, i64 hessian, i64 weight, u32 count) {
    atomicAdd(&total.gradient, (u64)gradient), atomicAdd(&total.hessian, (u64)hessian);
    atomicAdd(&total.weight, (u64)weight), atomicAdd(&total.count, (u64)count);
}

// Write each training row's leaf, and add the wide integers of the rows that the tree sees to their leaves' sums.
//
// Grid: ranges of PASS_ROWS rows.
KERNEL sum_leaves(Boosting job) {
    __shared__ SharedLeaves groups[N_SHARED_GROUPS];
    const Tree tree = {job};
    if (!tree.is_batch_complete()) return;
    const u32 n_groups = lesser((tree.state().progress.n_nodes - 1u) / N_BINS + 1, N_SHARED_GROUPS);
    if ((u32)warp() < n_groups) clear(groups[warp()]);
    __syncthreads();

    const TreeScales scales = tree.state().scales;
    const Keys keys(tree);
    const i64 unit_weight = wide_weight(job.rules, 1.0);
    const u32 stop = lesser(blockIdx.x * PASS_ROWS + PASS_ROWS, tree.n_rows());
#pragma unroll 1
    for (u32 row = blockIdx.x * PASS_ROWS + thread(); row < stop; row += BLOCK) {
        const f64 real_gradient = tree.gradients()[row], real_hessian = tree.hessians()[row];
        const u32 leaf = tree.leaf_of(job.rows, row);
        const bool is_seen = keys.sees(job.rules, row) && !scales.has_diverged;
        tree.leaves()[row] = is_seen ? leaf : ~leaf;
        if (!is_seen) continue;
        const i64 gradient = __double2ll_rn(real_gradient * scales.wide_gradient);
        const i64 hessian = __double2ll_rn(real_hessian * scales.wide_hessian);
        const i64 weight = job.rows.weights ? wide_weight(job.rules, job.rows.weights[row]) : unit_weight;
        if (leaf >= N_SHARED_GROUPS * N_BINS) {
            add_to_leaf(tree.leaf_sums()[leaf], gradient, hessian, weight, 1);
            continue;
        }
        SharedLeaves& group = groups[leaf / N_BINS];
        const u32 i = leaf % N_BINS;
        group.gradient.add(i, gradient), group.hessian.add(i, hessian), group.count.add(i, 1);
        if (job.rows.weights) group.weight.add(i, weight);
    }
    __syncthreads();

    for (u32 k = 0, i = thread(); k < n_groups; k++) {
        const SharedLeaves& group = groups[k];
        const u32 count = group.count.of[i];
        const i64 weight = job.rows.weights ? group.weight.at(i) : count * unit_weight;
        if (!count) continue;
        add_to_leaf(tree.leaf_sums()[k * N_BINS + i], group.gradient.at(i), group.hessian.at(i), weight, count);
    }
}

// Return Newton's step for a leaf, times the learning rate and within the leaf's bounds.
DEVICE f64 step_of(const BoostingRules& rules, const TreeScales& scales, const LeafSums& sums, const Bounds& bounds) {
    const f64 weight = (f64)(i64)sums.hessian + lesser(rules.l2 * scales.wide_hessian, MOST_PENALTY);
    const f64 to_step = rules.learning_rate * ratio_of(scales.wide_gradient, scales.wide_hessian);
    f64 step = weight > 0.0 ? (f64)(i64)sums.gradient / weight * to_step : 0.0;
    if (is_finite(magnitude_bits(bounds.lower))) step = greater(step, bounds.lower * scales.to_step);
    if (is_finite(magnitude_bits(bounds.upper))) step = lesser(step, bounds.upper * scales.to_step);
    return step;
}

// Write the record that the host gets of each node. Leaves that are to be refitted get a value of 0 for now.
//
// Grid: a thread for each node that a tree has room for.
KERNEL finish_nodes(Boosting job) {
    const Tree tree = {job};
    const BoostingRules& rules = job.rules;
    const i64 index = grid_thread();
    if (!tree.is_batch_complete() || index >= tree.state().progress.n_nodes) return;
    const TreeScales& scales = tree.state().scales;
    const GrowingNode& node = tree.nodes()[index];
    const Route route = tree.routes()[index];
    BoostedNode out = {};
    if (route.left) {
        if (route.last_bin >= 0) out.threshold = rules.thresholds[(u64)route.feature * N_BINS + route.last_bin];
        out.gain = node.gain * 0.5 / scales.gradient * ratio_of(scales.gradient, scales.hessian) / rules.weight_unit;
        out.test = 2 * route.feature + route.missing_left + (route.last_bin < 0 ? IS_CATEGORICAL : 0);
        out.left = route.left, out.right = route.left + 1;
    } else {
        const LeafSums sums = tree.leaf_sums()[index];
        out.value = scales.has_diverged ? unordered(MISSING_KEY)
                  : rules.refits ? 0.0 : step_of(rules, scales, sums, node.bounds);
        out.weight = (f64)(i64)sums.weight * power_of_two(1 - rules.wide_bits) / rules.weight_unit;
        out.n_rows = sums.count;
    }
    tree.finished()[index] = out;
}

// Add the value of each row's leaf to its score. The leaves of the training rows are known, and other rows are walked.
//
// Grid: ranges of PASS_ROWS rows.
KERNEL add_leaf_values(Boosting job, ScoredRows rows, i32 are_training_rows) {
    const Tree tree = {job};
    if (!tree.is_batch_complete()) return;
    f64* scores = tree.scores_of(rows);
    const u32 first = blockIdx.x * PASS_ROWS + thread();
    const auto add = [&](auto leaf_of) {
        f64 sums[PASS_ITEMS];  // All loads come first, so that they are in flight together.
#pragma unroll
        for (i32 j = 0; j < PASS_ITEMS; j++) {
            const u32 row = first + j * BLOCK;
            sums[j] = row < (u32)rows.n_rows ? scores[row] + tree.finished()[leaf_of(row)].value : 0.0;
        }
#pragma unroll
        for (i32 j = 0; j < PASS_ITEMS; j++) {
            if (first + j * BLOCK < (u32)rows.n_rows) scores[first + j * BLOCK] = sums[j];
        }
    };
    if (are_training_rows) {
        add([&](u32 row) { return greater(tree.leaves()[row], ~tree.leaves()[row]); });
    } else {
        add([&](u32 row) { return tree.leaf_of(rows, row); });
    }
}
