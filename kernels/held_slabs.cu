// The histograms of the split finder's large nodes, which blocks share. CPU twin: held_search.py.
#define MIN_BLOCKS (KIND == PACKED ? 3 : 2)
#include "held.cuh"
#include "histogram.cuh"
#include "slots.cuh"

// Grid: nodes * features. Zeroes the slots that rows are to be added to.
KERNEL clear_slots(Batch batch, Rules rules, Slots slots) {
    const Held& node = batch.nodes[blockIdx.x / rules.max_features];
    if (node.slot == NO_SLOT || node.source != FROM_ROWS) return;
    u64* words = slot_of(slots, rules, node.slot) + (i64)(blockIdx.x % rules.max_features) * SLOT_WORDS;
    for (i32 i = thread(); i < SLOT_WORDS; i += BLOCK) words[i] = 0;
}

// Grid: slabs * groups of features. Only the nodes of those slots have slabs.
KERNEL add_held_slabs(HeldRows held, Batch batch, Rules rules, Slots slots) {
    __shared__ Histogram hist[GROUP];
    const i32 slab = blockIdx.x / count_groups(rules);
    const Held& own = batch.nodes[slab_owner(batch, slab)];
    const Node node = node_of(own);
    const HeldSample sample = sample_of(held);
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    add_slab(hist, sample, rules, node, slab - own.first_slab, group, slot_of(slots, rules, own.slot));
}
