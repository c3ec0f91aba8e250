// Finding each large node's min and max, and its fixed-point scale. CPU twin: cpu/split/statistics.py.
#include "split/frontier.cuh"

// Find each node's lowest and highest target and highest weight, in its fields `low`, `high` and `heaviest`. Grid:
// tiles.
//
// A node that may keep its parent's scale, with this `sum_scale`, only needs to know that the scale is fine enough for
// its targets. Its first and last entries nearly always show that, and then stand for all of them.
KERNEL measure_nodes(const Entry* entries, Weights weights, Level level, f64 sum_scale) {
    Node& node = level.nodes[level.tile_nodes[blockIdx.x]];
    Extremes extremes = extremes_of(entries[node.start].y, 0.0) + extremes_of(entries[node.stop - 1].y, 0.0);
    if (!resolves(node.scale, sum_scale, extremes)) {
        const Span span = span_of(node, blockIdx.x - node.first_tile, TILE);
        for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
            const Entry entry = entries[i];
            extremes = extremes + extremes_of(entry.y, weight_of(weights, entry, node.tree));
        }
        extremes = block_reduce(extremes, Sum());
    }
    if (thread() == 0) {
        atomicMin(&node.low, extremes.low);
        atomicMax(&node.high, extremes.high);
        atomicMax(&node.heaviest, extremes.heaviest);
    }
}

// Replace each measured node's scale, which is still its parent's, by its own. A thread for each node.
KERNEL scale_nodes(Node* nodes, i64 n_nodes, Rules rules) {
    if (grid_thread() >= n_nodes) return;
    Node& node = nodes[grid_thread()];
    const Extremes extremes = {node.low, node.high, node.heaviest};
    node.scale = settle_scale(rules, node.scale, extremes, node.stop - node.start);
}
