// The split finder's largest nodes under a class criterion, which many blocks share. class_slabs.cuh
// has the method. The kernels run in this order, and add to sums and slots that the caller has zeroed.
#include "held.cuh"
#include "class_slabs.cuh"
#include "slots.cuh"

// What a block knows of the node that has its slab.
struct SlabOwner {
    const Held& held;
    Node node;
    HeldSample sample;
    i32 slab;

    DEVICE SlabOwner(const HeldRows& rows, const Batch& batch, i32 slab)
        : held(batch.nodes[slab_owner(batch, slab)]), node(node_of(held)), sample(sample_of(rows)), slab(slab) {}

    DEVICE ClassSlab<HeldSample> own_slab(const Rules& rules, const ClassSums& sums) const {
        return {sample, rules, node, slab - node.first_slab, sums};
    }

    DEVICE Group group(const Rules& rules) const { return group_of(sample, rules, node, blockIdx.x % count_groups(rules)); }
};

// Grid: slabs. It is needed only if rules.rescale is set.
KERNEL weigh_held_class_slabs(HeldRows held, Rules rules, Batch batch, ClassSums sums) {
    SlabOwner(held, batch, blockIdx.x).own_slab(rules, sums).weigh();
}

// Grid: slabs * features.
KERNEL add_held_class_slabs(HeldRows held, Rules rules, Batch batch, ClassSums sums, Slots slots) {
    __shared__ Scratch scratch;
    const SlabOwner owner(held, batch, blockIdx.x / count_groups(rules));
    owner.own_slab(rules, sums).add(scratch, owner.group(rules), slot_of(slots, rules, owner.held.slot), true);
}

// Grid: slabs * features.
KERNEL close_held_class_slabs(HeldRows held, Rules rules, Batch batch, ClassSums sums, Slots slots) {
    const SlabOwner owner(held, batch, blockIdx.x / count_groups(rules));
    owner.own_slab(rules, sums).close(owner.group(rules), slot_of(slots, rules, owner.held.slot), true);
}
