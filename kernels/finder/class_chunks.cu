// The split finder's largest nodes under a class criterion, which many blocks share, a chunk of rows each. The method
// is in splitters/histogram/class_chunks.cuh. The kernels run in the order below, and add to sums and slots that the
// caller has zeroed.
#include "finder/partition_rows.cuh"
#include "splitters/histogram/class_chunks.cuh"
#include "finder/histogram_cache.cuh"

// The node that a chunk belongs to, in the forms that ClassChunk reads. `chunk` is numbered through the whole batch.
struct ChunkOwner {
    const PartitionNode& record;
    Node node;
    PartitionSample sample;
    i32 chunk;

    DEVICE ChunkOwner(const PartitionRows& rows, const NodeBatch& batch, i32 chunk)
        : record(batch.nodes[chunk_owner(batch, chunk)]), node(node_of(record)), sample(sample_of(rows)),
          chunk(chunk) {}

    DEVICE ClassChunk<PartitionSample> own_chunk(const Rules& rules, const ClassSums& sums) const {
        return {sample, rules, node, chunk - node.first_chunk, sums};
    }

    DEVICE Group group(const Rules& rules) const {
        return group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    }
};

// Grid: chunks. Adds up the weights of each node's rows. It is needed only if rules.rescale is set.
KERNEL weigh_partition_class_chunks(PartitionRows partition, Rules rules, NodeBatch batch, ClassSums sums) {
    ChunkOwner(partition, batch, blockIdx.x).own_chunk(rules, sums).weigh();
}

// Grid: chunks * features. Adds the terms of a chunk's classes to its node's slot. The chunk's first class may reach
// into other chunks, so its histogram is added up in `sums` instead.
KERNEL add_partition_class_chunks(PartitionRows partition, Rules rules, NodeBatch batch, ClassSums sums, Slots slots) {
    __shared__ Scratch scratch;
    const ChunkOwner owner(partition, batch, blockIdx.x / count_groups(rules));
    owner.own_chunk(rules, sums).add(scratch, owner.group(rules), slot_of(slots, rules, owner.record.slot), true);
}

// Grid: chunks * features. Adds the terms of the histograms in `sums`, now complete, to their node's slot.
KERNEL close_partition_class_chunks(PartitionRows partition, Rules rules, NodeBatch batch, ClassSums sums,
                                    Slots slots) {
    const ChunkOwner owner(partition, batch, blockIdx.x / count_groups(rules));
    owner.own_chunk(rules, sums).close(owner.group(rules), slot_of(slots, rules, owner.record.slot), true);
}
