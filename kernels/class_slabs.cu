// The largest nodes of a level under a class criterion, which many blocks share. class_slabs.cuh has
// the method. The kernels run in this order, and add to sums and slots that the caller has zeroed.
#include "class_slabs.cuh"

DEVICE ClassSlab<Sample> slab_at(
    const Sample& sample, const Rules& rules, const Level& level, const ClassSums& sums, i32 slab
) {
    const Node& node = level.nodes[level.slab_nodes[slab]];
    return {sample, rules, node, slab - node.first_slab, sums};
}

// Grid: slabs. It is needed only if rules.rescale is set.
KERNEL weigh_class_slabs(Sample sample, Rules rules, Level level, ClassSums sums) {
    slab_at(sample, rules, level, sums, blockIdx.x).weigh();
}

// Grid: slabs * drawn features.
KERNEL add_class_slabs(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    __shared__ Scratch scratch;
    const ClassSlab<Sample> slab = slab_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    if (slab.node.low == slab.node.high) return;
    const Group group = group_of(sample, rules, slab.node, blockIdx.x % count_groups(rules));
    slab.add(scratch, group, slots, has_missing(sample.table, group.feature(rules, 0)));
}

// Grid: slabs * drawn features.
KERNEL close_class_slabs(Sample sample, Rules rules, Level level, ClassSums sums, u64* slots) {
    const ClassSlab<Sample> slab = slab_at(sample, rules, level, sums, blockIdx.x / count_groups(rules));
    const Group group = group_of(sample, rules, slab.node, blockIdx.x % count_groups(rules));
    slab.close(group, slots, has_missing(sample.table, group.feature(rules, 0)));
}
