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
    build(hist, sample, rules, node, span_of(node, slab - node.first_slab, SLAB), group);
    for (i32 k = 0; k < group.n; k++) {
        const Stat stat = hist[k].at(thread(), true);
        if (stat.count) Histogram::add_to_slot(slots + slot_index(rules, node, group.first + k, thread()), stat);
    }
}
