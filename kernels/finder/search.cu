// The best split of each of the split finder's nodes, through histograms. CPU twin: cpu/finder/histogram_search.py.
#define MIN_BLOCKS (KIND == PACKED ? 3 : 2)
#include "common/bin_sums.cuh"
#include "split/best_split.cuh"
#include "finder/partition_rows.cuh"
#include "splitters/histogram/feature_group.cuh"
#include "finder/histogram_cache.cuh"
#if KIND == CLASSES
#include "splitters/histogram/classes.cuh"
#else
#include "splitters/histogram/scan.cuh"
#endif

// Finds a node's best split among a group of features. A node that is FROM_PARENT first subtracts its sibling's
// histograms from its parent's, which are in its slot.
// Grid:   nodes * groups of features.
// Writes: choices[node][group]. Every candidate also goes to all[position][bin][side], if that is given.
KERNEL search_partition(PartitionRows partition, NodeBatch batch, Rules rules, Slots slots, ScoredSplit* all,
                        Choice* choices) {
    __shared__ Scratch scratch;
    const i32 index = blockIdx.x / count_groups(rules);
    const PartitionNode& own = batch.nodes[index];
    const Node node = node_of(own);
    PartitionSample sample = sample_of(partition);
    if (IS_MONOTONIC) sample.bounds = {own.lower, own.upper};
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    u64* slot = own.slot == NO_SLOT ? nullptr : slot_of(slots, rules, own.slot);
    if (own.source == FROM_PARENT) {  // A thread changes the bins that it goes on to read.
        const u64* less = slot_of(slots, rules, batch.nodes[own.sibling].slot);
        const i64 first = (i64)group.first * SLOT_WORDS;
        for (i32 i = thread(); i < group.n * SLOT_WORDS; i += BLOCK) slot[first + i] -= less[first + i];
    }
    u32 allowed = 0;
    for (i32 k = 0; k < group.n; k++) allowed |= (u32)is_allowed(batch, rules, index, group.first + k) << k;
    if (!allowed) {
        if (thread() == 0) choices[blockIdx.x] = {no_split(), 0, -1};
        return;
    }
    search_group(scratch, sample, rules, node, group, slot, false, all);
    if (warp()) return;
    if (lane() < group.n && !(allowed >> lane() & 1)) scratch.found[lane()].split = no_split();
    __syncwarp();
    const Choice& best = best_of(scratch.found, group.n);
    if (lane() == 0) choices[blockIdx.x] = best;
}

// A warp for each node. Writes the best of the node's choices to its record. A node has `n_each` choices, or if that is
// 0, one for each of its tiles.
KERNEL choose_partition(NodeBatch batch, Rules rules, const Choice* choices, i32 n_each) {
    const i64 index = grid_thread() / 32;
    if (index >= batch.n_nodes) return;
    PartitionNode& node = batch.nodes[index];
    const i32 n = n_each ? n_each : (node.stop - node.start - 1) / TILE + 1;
    const ScoredSplit& split = best_of(choices + (n_each ? index * n_each : node.first_tile), n).split;
    if (lane() == 0) node.split = split, node.feature = rules.orders[split.position];
}
