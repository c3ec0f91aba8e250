// The fixed-point totals of each node of the split finder that needs a scale. CPU twin: cpu/finder/scales.py.
#include "finder/partition_rows.cuh"
#include "split/scoring.cuh"

// Grid: tiles. Adds a tile's rows, at their node's current scale, to the node's total.
KERNEL total_tiles(PartitionRows partition, NodeBatch batch) {
    PartitionNode& node = batch.nodes[tile_owner(batch)];
    if (!node.needs_scale) return;
    const PartitionSample sample = sample_of(partition);
    const Span span = tile_of(node);
    const Scale scale = node.scale;
    Moments total = {};
    for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
        const Entry entry = sample.entries[i];
        total = total + row_moments(entry, weight_of(sample.weights, entry, 0), scale);
    }
    total = block_reduce(total, Sum());
    if (thread()) return;
    const i64 words[] = {span.size(), total.sum, total.weight, total.square};
#pragma unroll
    for (i32 i = 0; i < 4; i++) atomicAdd((u64*)&node.total + i, (u64)words[i]);
}
