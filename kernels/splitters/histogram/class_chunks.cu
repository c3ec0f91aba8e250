// The largest nodes of a level under a class criterion, which many blocks share. splitters/histogram/class_chunks.cuh has
// the method. The kernels run in this order, and add to sums and slots that the caller has zeroed.
#include "splitters/histogram/class_chunks.cuh"

DEVICE ClassChunk<Sample> chunk_at(
    const Sample& sample, const Rules& rules, const Level& level, const ClassSums& sums, i32 chunk
) {
    const Node& node = level.nodes[level.chunk_nodes[chunk]];
    return {sample, rules, node, chunk - node.first_chunk, sums};
}

// Grid: slabs. It is needed only if rules.rescale is set.
KERNEL weigh_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums) {
    chunk_at(sample, rules, level, sums, blockIdx.x).weigh();
}

// Grid: slabs * drawn features.
KERNEL add_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    __shared__ Scratch scratch;
    const ClassChunk<Sample> chunk = chunk_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    if (chunk.node.low == chunk.node.high) return;
    const Group group = group_of(sample, rules, chunk.node, blockIdx.x % count_groups(rules));
    chunk.add(scratch, group, slots, has_missing(sample.table, group.feature(rules, 0)));
}

// Grid: slabs * drawn features.
KERNEL close_class_chunks(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    const ClassChunk<Sample> chunk = chunk_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    const Group group = group_of(sample, rules, chunk.node, blockIdx.x % count_groups(rules));
    chunk.close(group, slots, has_missing(sample.table, group.feature(rules, 0)));
}
