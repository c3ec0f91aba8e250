// Best-first growth that expands several nodes in a step.
//
// A node's best split does not depend on the order of growth. So a step may *speculate*: it also expands nodes that the
// tree may never reach. One thread follows behind, and takes splits in the true order, as far as their children have
// been searched. Splits that it never takes are no part of the tree. With three splits to take, and these gains:
//
//             9             Step 1 searches the root, and step 2 its children. The root is taken, and 5 is next.
//          5     4          Step 3 expands 5, and also 4, which could be the third.
//         7 .   1 2         Then 5 and 7 are taken, and the tree is complete. Expanding 4 was in vain.
#pragma once
#include "boost/tree.cuh"

// Return whether leaf a is split before leaf b: it has the higher gain, or the same and lies further left.
DEVICE bool precedes(const QueuedLeaf& a, const QueuedLeaf& b) {
    return a.gain > b.gain || (a.gain == b.gain && a.start < b.start);
}

// The leaves of the tree that have a split, as a binary heap. It belongs to one thread.
struct LeafQueue {
    Part<QueuedLeaf> items;
    i32& n;

    DEVICE void push(const QueuedLeaf& leaf) {
        i32 i = n++;
        for (; i && precedes(leaf, items[(i - 1) / 2]); i = (i - 1) / 2) items[i] = items[(i - 1) / 2];
        items[i] = leaf;
    }

    DEVICE void pop() {
        const QueuedLeaf last = items[--n];
        i32 i = 0;
        for (i32 child = 1; child < n; i = child, child = 2 * i + 1) {
            child += child + 1 < n && precedes(items[child + 1], items[child]);
            if (!precedes(items[child], last)) break;
            items[i] = items[child];
        }
        items[i] = last;
    }
};

// Take splits in best-first order until one's children are still to be searched, and return that node. Return -1 if the
// tree is complete. One thread.
DEVICE i32 take_best_splits(const Tree& tree, Progress& progress) {
    const Part<GrowingNode> nodes = tree.nodes();
    LeafQueue queue = {tree.queue(), progress.n_queued};
    const auto offer = [&](i32 i) {
        if (nodes[i].left) queue.push({nodes[i].gain, nodes[i].start, i});
    };
    if (progress.n_steps == 1) offer(0);
    while (queue.n) {
        const i32 best = queue.items[0].node, left = nodes[best].left;
        const bool is_last = progress.n_splits + 1 == tree.job.rules.max_splits;
        if (nodes[best].is_waiting && !is_last) return best;
        tree.routes()[best].left = left, progress.n_splits++;
        if (is_last) break;
        queue.pop();
        offer(left), offer(left + 1);
    }
    return -1;
}

constexpr i32 PRIORITY_SHIFT = 44, PRIORITY_BITS = 63 - PRIORITY_SHIFT;

// Return how soon a node's split could be taken, or 0 if it has none or that is taken. It is the least gain among the
// node and those above it that are not taken yet, as the leading bits of a float. The last bit is whether it waits.
DEVICE u32 priority_of(const Tree& tree, i32 index) {
    const Part<GrowingNode> nodes = tree.nodes();
    if (!nodes[index].left || tree.routes()[index].left) return 0;
    f64 least = nodes[index].gain;
    for (i32 i = nodes[index].parent; i >= 0 && !tree.routes()[i].left; i = nodes[i].parent) {
        least = lesser(least, nodes[i].gain);
    }
    return 2 * greater<u32>(__double_as_longlong(least) >> PRIORITY_SHIFT, 1) + nodes[index].is_waiting;
}

// Write the priorities of a tree's nodes, and return the least that is worth an expansion: the highest that `n_splits`
// nodes reach, or `n_expansions` waiting ones. A thread keeps to the nodes t, t + BLOCK and so on. Whole block.
DEVICE u32 least_priority(const Tree& tree, i32 n_nodes, i32 n_splits, i32 n_expansions) {
    const Part<u32> priorities = tree.priorities();
    for (i32 i = thread(); i < n_nodes; i += BLOCK) priorities[i] = priority_of(tree, i);
    u32 least = 0;
#pragma unroll 1
    for (u32 bit = 1 << PRIORITY_BITS; bit > 1; bit /= 2) {
        i64 counts = 0;  // Of all nodes in the low half, and of the waiting ones in the high half.
        for (i32 i = thread(); i < n_nodes; i += BLOCK) {
            if (priorities[i] >= least + bit) counts += (i64)(priorities[i] % 2) << 32 | 1;
        }
        counts = block_reduce(counts, Sum());
        if ((i32)counts >= n_splits || counts >> 32 >= n_expansions) least += bit;
    }
    return least;
}
