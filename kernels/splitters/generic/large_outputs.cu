// Measuring the targets of each large node when there are several outputs. Their fixed-point scale follows from the
// result. CPU twin: cpu/splitters/generic/output_terms.py.
#define STATISTIC OF_SUM  // The range is the same under every criterion.
#include "splitters/generic/row_source.cuh"

// Find each node's TargetRange, and write it to the node's state, which starts as zeros. Grid: tiles.
KERNEL measure_outputs(GenericLevel level) {
    const i32 index = level.large.tile_nodes[blockIdx.x];
    const Node& node = level.large.nodes[index];
    const NodeRows rows(level, node, span_of(node, blockIdx.x - node.first_tile, TILE));
    const TargetRange range = target_range(rows, level.generic);
    if (thread() != 0) return;
    atomicMax(&level.states[index].farthest, range.farthest);
    atomicMax(&level.states[index].highest, range.highest);
    atomicAdd(&level.states[index].n_draws, (u64)range.n_draws);
}
