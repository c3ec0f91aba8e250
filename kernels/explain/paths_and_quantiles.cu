// Contributions along decision paths, and quantiles. Both start from leaves[tree][row], each row's leaf in each tree.
// CPU twins: cpu/explain/contributions.py and cpu/explain/quantiles.py.
#include "common/collective.cuh"

// Climb from each row's leaf to the root of each tree in turn, and add each step's change in value to
// attributions[row][the parent's feature][output]. model/explain/path_steps.py gives the layout of a step. A thread for
// each row.
KERNEL add_paths(const TreeSteps* trees, i64 n_trees, const i32* leaves, Attributions attributions) {
    const i64 row = grid_thread(), n_outputs = attributions.n_outputs;
    for (i64 t = 0; row < attributions.n_rows && t < n_trees; t++) {
        const TreeSteps tree = trees[t];
        if (!tree.n_steps) continue;
        i64 next = leaves[t * attributions.n_rows + row];
        do {
            const i64* step = (const i64*)tree.words + tree.width * next;
            f64* element = attributions.data + (row * attributions.n_features + (u32)step[0]) * n_outputs;
            if (tree.width >= n_outputs) {
                for (i64 k = 1; k < tree.width; k++) {
                    element[n_outputs - tree.width + k] += __longlong_as_double(step[k]);
                }
            } else {
                const i64 start = step[2], stop = step[3];
                for (i64 entry = start; entry < stop; entry++) {
                    const i64 k = stop - start == n_outputs ? entry - start : ((const u16*)tree.label)[entry];
                    element[k] += __longlong_as_double(step[1]) * ((const f64*)tree.gap)[entry];
                }
            }
            next = step[0] >> 32;
        } while (next);
    }
}

// Turn the attributions from sums over the trees into means, unless the `divisor` is a booster's 1. If
// `is_first_implied`, the first class was left out, and gets minus the total of the others. A thread for each row and
// feature.
KERNEL finish_attributions(Attributions attributions, i64 divisor, i32 is_first_implied) {
    if (grid_thread() >= attributions.n_rows * attributions.n_features) return;
    f64* element = attributions.data + grid_thread() * attributions.n_outputs;
    for (i64 k = 0; k < attributions.n_outputs; k++) element[k] /= divisor;
    for (i64 k = 1; is_first_implied && k < attributions.n_outputs; k++) element[0] -= element[k];
}

// Fill `rows` with copies of one `row` of `width` values. A thread for each of the `n_values` values to write.
KERNEL repeat_row(const f64* row, i64 width, i64 n_values, f64* rows) {
    if (grid_thread() < n_values) rows[grid_thread()] = row[grid_thread() % width];
}

// Return the weight of a leaf's targets whose rank is at most `rank`, if all its targets together weigh `leaf_weight`.
// It is rounded down to an integer, as KeptTargets defines it.
DEVICE i64 weight_through(const TreeTargets& tree, i32 leaf, u32 rank, f64 leaf_weight) {
    const u32 start = ((const u32*)tree.first)[leaf], n = ((const u32*)tree.first)[leaf + 1] - start;
    const u32* running = (const u32*)tree.running + start;
    const i64 n_through = count_below((const u32*)tree.rank + start, n, rank + 1);
    return (i64)(leaf_weight / (running[n] - running[0]) * (running[n_through] - running[0]));
}

// Write each row's quantiles to out[row][goal]. A quantile is the least target at which the weight of the targets in
// the row's leaves reaches the goal, and is found by bisecting the ranks. A warp for each element of `out`; its lanes
// divide the trees among them.
KERNEL find_quantiles(Targets targets, const i32* leaves, i64 n_rows, const i64* goals, i64 n_goals, f64* out) {
    const i64 element = grid_thread() / 32, row = element / n_goals;
    if (row >= n_rows) return;
    const f64 leaf_weight = (f64)(1LL << SUM_BITS) / targets.n_trees;
    const auto reached = [&](u32 rank) {
        i64 sum = 0;
        for (i64 t = lane(); t < targets.n_trees; t += 32) {
            sum += weight_through(targets.trees[t], leaves[t * n_rows + row], rank, leaf_weight);
        }
        return warp_reduce(sum, Sum());
    };
    u32 low = 0, high = targets.n_values - 1;
    const i64 goal = lesser(goals[element % n_goals], reached(high));
    while (low < high) {
        const u32 middle = low + (high - low) / 2;
        if (reached(middle) < goal) low = middle + 1; else high = middle;
    }
    if (lane() == 0) out[element] = targets.values[low];
}
