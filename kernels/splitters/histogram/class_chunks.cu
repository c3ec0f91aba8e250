// Summing the largest nodes of a level under a class criterion, with a block for each chunk of a node.
// splitters/histogram/class_chunks.cuh explains the method. The kernels run in the order in which they are written, and
// add to sums and slots that the caller has zeroed.
#include "splitters/histogram/class_chunks.cuh"

// Return the level's chunk that has this number, together with its node.
DEVICE ClassChunk<Sample> chunk_at(
    const Sample& sample, const Rules& rules, const Level& level, const ClassSums& sums, i32 chunk
) {
    const Node& node = level.nodes[level.chunk_nodes[chunk]];
    return {sample, rules, node, chunk - node.first_chunk, sums};
}

// Add up each node's fixed-point weight. This is needed only if rules.rescale is set. Grid: chunks.
KERNEL weigh_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums) {
    chunk_at(sample, rules, level, sums, blockIdx.x).weigh();
}

// Sum one feature of each chunk by class and bin. Classes that lie within the chunk go straight to the node's slot, and
// those that may span chunks go to sums.histograms. Grid: chunks * drawn features.
KERNEL add_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    __shared__ Scratch scratch;
    const ClassChunk<Sample> chunk = chunk_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    if (chunk.node.low == chunk.node.high) return;
    const Group group = group_of(sample, rules, chunk.node, blockIdx.x % count_groups(rules));
    chunk.add(scratch, group, slots, has_missing(sample.table, group.feature(rules, 0)));
}

// Add the classes that `add_class_chunks` collected in sums.histograms to their nodes' slots. Grid: chunks * drawn
// features.
KERNEL close_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    const ClassChunk<Sample> chunk = chunk_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    const Group group = group_of(sample, rules, chunk.node, blockIdx.x % count_groups(rules));
    chunk.close(group, slots, has_missing(sample.table, group.feature(rules, 0)));
}
