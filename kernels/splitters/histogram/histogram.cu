// The histograms of nodes of more than CHUNK rows, which many blocks sum together. Smaller nodes build theirs in
// splitters/histogram/large.cu.
#include "splitters/histogram/histogram.cuh"

// Add each chunk's histograms to its node's slot, which the caller has zeroed. A node whose targets are all equal is
// skipped. Grid: chunks * groups of drawn features.
KERNEL add_chunks(Sample sample, Rules rules, Level level, u64* slots) {
    __shared__ Histogram hist[GROUP];
    const i32 chunk = blockIdx.x / count_groups(rules);
    const Node& node = level.nodes[level.chunk_nodes[chunk]];
    if (node.low == node.high) return;
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    add_chunk(hist, sample, rules, node, chunk - node.first_chunk, group, slots);
}
