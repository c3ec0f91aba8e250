// Finding the best split of each large node of a level by histograms, and making the node's children. CPU twin:
// cpu/splitters/histogram/large.py.
//
// Constraints need more registers than three blocks would leave, on Blackwell or together with categories.
#define MIN_BLOCKS (KIND == PACKED && !(IS_MONOTONIC && (HAS_CATEGORICAL || __CUDA_ARCH__ >= 1000)) ? 3 : 2)
#include "common/bin_sums.cuh"
#include "split/best_split.cuh"
#include "split/categories.cuh"
#include "splitters/histogram/feature_group.cuh"
// A header is inlined where it first appears, so those that both searches use come before the #if.
#if KIND == CLASSES
#include "splitters/histogram/classes.cuh"
#else
#include "splitters/histogram/scan.cuh"
#endif

// Copy a category mask. Whole warp.
DEVICE void copy_mask(u32* to, const u32* mask) {
    if (lane() < MASK_WORDS) to[lane()] = mask[lane()];
}

// Return the category mask of this block's node and its first group, among masks[node][group][MASK_WORDS].
DEVICE u32* first_mask(const Rules& rules, u32* masks) {
    return masks + (i64)blockIdx.x * count_groups(rules) * MASK_WORDS;
}

// Find the best split in each group of each node's drawn features. A node whose targets are all equal gets none.
//
// Grid:   nodes * groups of drawn features.
// Writes: choices[node][group], and in a fit with categorical features, masks[node][group][MASK_WORDS].
KERNEL search_groups(Sample sample, Rules rules, const Node* nodes, const u64* slots, Choice* choices, u32* masks) {
    __shared__ Scratch scratch;
    const Node& node = nodes[blockIdx.x / count_groups(rules)];
    if (node.low == node.high) {
        if (thread() == 0) choices[blockIdx.x] = no_choice();
        return;
    }
    const Group group = group_of(sample, rules, node, blockIdx.x % count_groups(rules));
    search_group(scratch, sample, rules, node, group, node.slot < 0 ? nullptr : slots, true, nullptr);
    if (warp()) return;
    const Choice& best = best_of(scratch.found, group.n);
    if (lane() == 0) choices[blockIdx.x] = best;
#if HAS_CATEGORICAL
    copy_mask(masks + (i64)blockIdx.x * MASK_WORDS, scratch.masks[&best - scratch.found]);
#endif
}

// Pick each node's best split among the choices of its groups. If none has a split, the features that were not drawn
// are searched one at a time, until one can split.
//
// Grid:   nodes.
// Writes: chosen[node], and in a fit with categorical features, its mask over that of the node's first group.
KERNEL choose_splits(Sample sample, Rules rules, const Node* nodes, const Choice* choices, Choice* chosen, u32* masks) {
    __shared__ Scratch scratch;
    const Node& node = nodes[blockIdx.x];
    if (warp() == 0) {
        const Choice& best = best_of(choices + (i64)blockIdx.x * count_groups(rules), count_groups(rules));
        if (lane() == 0) chosen[blockIdx.x] = best;
        if (HAS_CATEGORICAL && is_split(best.split)) {
            copy_mask(first_mask(rules, masks), masks + (&best - choices) * MASK_WORDS);
        }
    }
    const i32 n_features = sample.table.matrix.n_features;
    if (node.low == node.high) return;
    for (i32 position = rules.max_features; position < n_features; position++) {
        __syncthreads();
        if (is_split(chosen[blockIdx.x].split)) return;
        const Group group = {draw_of(rules, node.key, n_features), position, 1};
        search_group(scratch, sample, rules, node, group, nullptr, true, nullptr);
        if (thread() == 0) chosen[blockIdx.x] = scratch.found[0];
#if HAS_CATEGORICAL
        if (warp() == 0) copy_mask(first_mask(rules, masks), scratch.masks[0]);
#endif
    }
}

// Turn each node into a leaf if `chosen` has no split for it, and otherwise into an internal node with two children in
// the queue. The threshold lies between the values on either side, which are the min and max of the table's bins or, if
// the node made its own bins, come from a pass over its rows. A categorical split takes its mask from `masks` instead.
//
// Grid: nodes.
KERNEL split_nodes(
    Sample sample, Rules rules, const Node* nodes, const Choice* chosen, u32* masks, Queue queue, Marks marks
) {
    const Node& node = nodes[blockIdx.x];
    if (warp() && chosen[blockIdx.x].shift < 0) return;
    const ScoredSplit split = chosen[blockIdx.x].split;
    if (!is_split(split)) {
        if (thread() == 0) mark_leaf(marks, node.start, node.depth % 2);
        return;
    }
    const i32 feature = draw_of(rules, node.key, sample.table.matrix.n_features).features(rules)[split.position];
    const OwnBins own = {chosen[blockIdx.x].least, chosen[blockIdx.x].shift};
    i64 left_max = MIN_KEY, right_min = MISSING_KEY;
    if (own.shift >= 0) {
        for (i64 i = (i64)node.start + thread(); i < node.stop; i += BLOCK) {
            const i64 key = key_at(sample.table.matrix, sample.entries[i].row, feature);
            if (own.bin(key) <= split.bin) left_max = greater(left_max, key);
            else right_min = lesser(right_min, key);
        }
        left_max = block_reduce(left_max, Most());
        right_min = block_reduce(right_min, Least());
    } else if (!is_categorical(rules, feature)) {
        const i64 bins = (i64)feature * N_BINS;
        left_max = ordered(sample.table.high[bins + split.bin]);
        if (split.next_bin != MISSING_WIDE_BIN) right_min = ordered(sample.table.low[bins + split.next_bin]);
    }
    if (thread() == 0) bound_children(rules, node, split, feature, chosen[blockIdx.x].middle);
    split_node(queue, marks, rules, node, split, feature, [=] { return threshold_between(left_max, right_min); });
    if (thread() == 0 && is_categorical(rules, feature)) {
        u32* mask = make_categorical(rules, marks.internal_nodes[node.start + split.count]);
        for (i32 j = 0; j < MASK_WORDS; j++) mask[j] = first_mask(rules, masks)[j];
    }
}
