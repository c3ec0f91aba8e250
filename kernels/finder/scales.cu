// Giving a node of the split finder its fixed-point scale. CPU twin: cpu/finder/scales.py, which explains the passes
// and does the same operations in the same order. Nodes that need no scale are left as they are.
#include "finder/partition_rows.cuh"
#include "split/scoring.cuh"

// Grid: tiles. Widens each node's min and max of the targets (low, high) and of the weights (lightest, heaviest).
KERNEL bound_tiles(PartitionRows partition, NodeBatch batch) {
    PartitionNode& node = batch.nodes[tile_owner(batch)];
    if (!node.needs_scale) return;
    const PartitionSample sample = sample_of(partition);
    const Span span = tile_of(node);
    Extremes extremes = no_extremes();
    i64 lightest = MAX_KEY;
    for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
        const Entry entry = sample.entries[i];
        const Extremes own = extremes_of(entry.y, weight_of(sample.weights, entry, 0) + 0.0);
        extremes = extremes + own, lightest = lesser(lightest, own.heaviest);
    }
    extremes = block_reduce(extremes, Sum());
    lightest = partition.weights ? block_reduce(lightest, Least()) : extremes.heaviest;
    if (thread()) return;
    atomicMin(&node.low, extremes.low);
    atomicMax(&node.high, extremes.high);
    atomicMin(&node.lightest, lightest);
    atomicMax(&node.heaviest, extremes.heaviest);
}

// Sets a node's first scale, from its row count and the min and max of its targets and weights.
DEVICE void open_scale(PartitionNode& node, bool is_weighted, f64 l2) {
    Scale& scale = node.scale;
    const f64 low = unordered(node.low), high = unordered(node.high), n = node.stop - node.start;
    const f64 weight = n * unordered(node.heaviest);
    scale.weight_scale = is_weighted ? scale_for(weight, SUM_BITS) : 1.0;
    scale.sum_scale = scale.square_scale = is_weighted ? 1.0 : scale_for(n, SUM_BITS);
    if (STATISTIC == OF_GRADIENTS) {
        scale.centre = 0.0, scale.unit = scale_for(greater(-low, high), 0);
        scale.weight_scale = scale_for(greater(weight, l2 * 0x1p-300), SUM_BITS);
        scale.sum_scale = scale.square_scale = scale_for(n, SUM_BITS);
    } else if (STATISTIC == OF_DEVIANCE) {
        scale.unit = scale_for(high, 0), scale.centre = 1.0 / scale.unit, scale.square_scale = 0.0;
    } else {
        scale.centre = (low + high) * 0.5;
        scale.unit = scale_for(greater(high - scale.centre, scale.centre - low), 0);
    }
}

// Enlarges the weight scale so that the node's actual total weight fills SUM_BITS bits. Returns a bound on the total
// weight at the new scale.
DEVICE f64 refine_weights(PartitionNode& node, bool is_weighted) {
    if (!is_weighted) return (f64)node.total.weight;
    const f64 weight = (f64)node.total.weight + 2.0 * (f64)node.total.count;
    const f64 factor = lesser(scale_for(weight, SUM_BITS), 0x1p1023 / node.scale.weight_scale);
    node.scale.weight_scale *= factor;
    return weight * factor;
}

// Sets a node's final scale from its rough totals: centred on the mean, with each sum scaled by its actual size.
DEVICE void refine_scale(PartitionNode& node, bool is_weighted) {
    Scale& scale = node.scale;
    const f64 count = (f64)node.total.count, sum = (f64)node.total.sum, steps = (f64)node.total.weight;
    const f64 mean = sum / scale.sum_scale / steps, weight = refine_weights(node, is_weighted);
    f64 sum_bound, square_bound;  // For each unit of fixed-point weight.
    if (STATISTIC == OF_DEVIANCE) {
        const f64 low = unordered(node.low), high = unordered(node.high);
        scale.centre = greater(low == high ? low : mean / scale.unit, 0x1p-1022);
        sum_bound = (sum + 2.0 * count) / scale.sum_scale / steps;
        square_bound = deviance_bound(low, high, scale.centre);
    } else {
        const f64 midrange = scale.centre;
        scale.centre = midrange + (f64)__double2ll_rn(mean * 0x1p20) / 0x1p20 / scale.unit;
        const f64 shift = (scale.centre - midrange) * scale.unit - mean;
        const f64 rounding = 0x1p-40 + 4.0 * count / (steps * scale.square_scale);
        square_bound = (f64)node.total.square / scale.square_scale / steps - mean * mean + shift * shift + rounding;
        sum_bound = sqrt(square_bound);
    }
    scale.sum_scale = scale_for(weight * sum_bound, SUM_BITS);
    scale.square_scale = scale_for(weight * square_bound, SUM_BITS);
}

// A thread for each node. Sets its scale from what the pass BOUNDS or ROUGH_TOTALS found, and clears its totals for the
// next pass.
KERNEL settle_scales(PartitionRows partition, NodeBatch batch, i32 pass) {
    if (grid_thread() >= batch.n_nodes || !batch.nodes[grid_thread()].needs_scale) return;
    PartitionNode& node = batch.nodes[grid_thread()];
    if (pass == BOUNDS) open_scale(node, partition.weights, partition.l2);
    else refine_scale(node, partition.weights);
    node.total = {};
}
