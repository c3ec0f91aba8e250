// Histograms of the largest nodes, which many blocks share. Other nodes build theirs in splitters/histogram/large.cu.
//
// Grid:  slabs * groups of drawn features; threads stride over the slab.
// Adds:  each node's slot, zeroed by the caller.
#include "splitters/histogram/histogram.cuh"

KERNEL add_chunks(Sample sample, Rules rules, Level level, u64* slots) {
    __shared__ Histogram hist[GROUP];
    const i32 chunk = blockIdx.x / count_groups(rules);
    const Node& node = level.nodes[level.chunk_nodes[chunk]];
    if (node.low == node.high) return;
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    add_chunk(hist, sample, rules, node, chunk - node.first_chunk, group, slots);
}
