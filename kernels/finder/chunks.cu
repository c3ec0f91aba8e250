// The histograms of the split finder's nodes that have a slot. Each block adds one chunk of a node's rows to the slot.
// CPU twin: cpu/finder/histogram_search.py.
#define MIN_BLOCKS (KIND == PACKED ? 3 : 2)
#include "finder/partition_rows.cuh"
#include "splitters/histogram/histogram.cuh"
#include "finder/histogram_cache.cuh"

// Grid: nodes * features. Zeroes the slots that rows are to be added to.
KERNEL clear_slots(NodeBatch batch, Rules rules, Slots slots) {
    const PartitionNode& node = batch.nodes[blockIdx.x / rules.max_features];
    if (node.slot == NO_SLOT || node.source != FROM_ROWS) return;
    u64* words = slot_of(slots, rules, node.slot) + (i64)(blockIdx.x % rules.max_features) * SLOT_WORDS;
    for (i32 i = thread(); i < SLOT_WORDS; i += BLOCK) words[i] = 0;
}

// Grid: chunks * groups of features. Adds a chunk's rows to the histograms in its node's slot. Only the nodes whose
// slots clear_slots has zeroed have chunks.
KERNEL add_partition_chunks(PartitionRows partition, NodeBatch batch, Rules rules, Slots slots) {
    __shared__ Histogram hist[GROUP];
    const i32 chunk = blockIdx.x / count_groups(rules);
    const PartitionNode& own = batch.nodes[chunk_owner(batch, chunk)];
    const Node node = node_of(own);
    const PartitionSample sample = sample_of(partition);
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    add_chunk(hist, sample, rules, node, chunk - own.first_chunk, group, slot_of(slots, rules, own.slot));
}
