// Histograms of the largest nodes, which many blocks share. Other nodes build theirs in split.cu.
//
// Grid:  slabs * groups of drawn features; threads stride over the slab.
// Adds:  each node's slot, zeroed by the caller.
#include "histogram.cuh"

KERNEL add_slabs(Sample sample, Rules rules, Level level, u64* slots) {
    __shared__ Histogram hist[GROUP];
    const i32 slab = blockIdx.x / count_groups(rules);
    const Node& node = level.nodes[level.slab_nodes[slab]];
    if (node.low == node.high) return;
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    add_slab(hist, sample, rules, node, slab - node.first_slab, group, slots);
}
