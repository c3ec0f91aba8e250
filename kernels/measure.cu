// Each node's extremes, frame and total statistic. CPU twin: statistics.py.
#include "frontier.cuh"

// Grid: tiles. Widens each node's low, high and heaviest.
KERNEL measure_nodes(const Entry* entries, Weights weights, Level level) {
    Node& node = level.nodes[level.tile_nodes[blockIdx.x]];
    const Span span = span_of(node, blockIdx.x - node.first_tile, TILE);
    Extremes ends;
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        const Entry entry = entries[i];
        ends.add(entry.y, weight_of(weights, entry, node.tree));
    }
    const i64 low = block_reduce(ends.low, Least()), high = block_reduce(ends.high, Most());
    const i64 heaviest = block_reduce(ends.heaviest, Most());
    if (thread() == 0) {
        atomicMin(&node.low, low);
        atomicMax(&node.high, high);
        atomicMax(&node.heaviest, heaviest);
    }
}

// A thread for each node, which comes with its parent's frame.
KERNEL frame_nodes(Node* nodes, i64 n_nodes, Rules rules) {
    if (grid_thread() >= n_nodes) return;
    Node& node = nodes[grid_thread()];
    const Extremes ends = {node.low, node.high, node.heaviest};
    node.frame = settle_frame(rules, node.frame, ends, node.stop - node.start);
}

// Grid: tiles. Adds to totals[node][word], zeroed by the caller.
KERNEL total_nodes(const Entry* entries, Weights weights, Level level, i64* totals) {
    const i64 index = level.tile_nodes[blockIdx.x];
    const Node& node = level.nodes[index];
    const Span span = span_of(node, blockIdx.x - node.first_tile, TILE);
    Words<4> total = {};
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        const Entry entry = entries[i];
        total += wide_stat(entry, weight_of(weights, entry, node.tree), node.frame);
    }
#pragma unroll
    for (i32 i = 0; i < 4; i++) {
        const i64 sum = block_reduce(total.word[i], Sum());
        if (thread() == 0) atomicAdd((u64*)totals + 4 * index + i, (u64)sum);
    }
}
