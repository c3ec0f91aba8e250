// The split finder's largest nodes under a class criterion, which many blocks share. splitters/histogram/class_chunks.cuh
// has the method. The kernels run in this order, and add to sums and slots that the caller has zeroed.
#include "finder/partition_rows.cuh"
#include "splitters/histogram/class_chunks.cuh"
#include "finder/histogram_cache.cuh"

// What a block knows of the node that has its slab.
struct ChunkOwner {
    const PartitionNode& held;
    Node node;
    PartitionSample sample;
    i32 chunk;

    DEVICE ChunkOwner(const PartitionRows& rows, const NodeBatch& batch, i32 chunk)
        : held(batch.nodes[chunk_owner(batch, chunk)]), node(node_of(held)), sample(sample_of(rows)), chunk(chunk) {}

    DEVICE ClassChunk<PartitionSample> own_chunk(const Rules& rules, const ClassSums& sums) const {
        return {sample, rules, node, chunk - node.first_chunk, sums};
    }

    DEVICE Group group(const Rules& rules) const { return group_of(sample, rules, node, blockIdx.x % count_groups(rules)); }
};

// Grid: slabs. It is needed only if rules.rescale is set.
KERNEL weigh_partition_class_chunks(PartitionRows held, Rules rules, NodeBatch batch, ClassSums sums) {
    ChunkOwner(held, batch, blockIdx.x).own_chunk(rules, sums).weigh();
}

// Grid: slabs * features.
KERNEL add_partition_class_chunks(PartitionRows held, Rules rules, NodeBatch batch, ClassSums sums, Slots slots) {
    __shared__ Scratch scratch;
    const ChunkOwner owner(held, batch, blockIdx.x / count_groups(rules));
    owner.own_chunk(rules, sums).add(scratch, owner.group(rules), slot_of(slots, rules, owner.held.slot), true);
}

// Grid: slabs * features.
KERNEL close_partition_class_chunks(PartitionRows held, Rules rules, NodeBatch batch, ClassSums sums, Slots slots) {
    const ChunkOwner owner(held, batch, blockIdx.x / count_groups(rules));
    owner.own_chunk(rules, sums).close(owner.group(rules), slot_of(slots, rules, owner.held.slot), true);
}
