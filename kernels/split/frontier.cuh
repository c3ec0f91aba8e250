// The frontier of growth: the nodes of one level of many trees, and where finished nodes are written.
//
// A node is a range of the entries of a batch of trees. Entries alternate between two buffers, and a node's are in
// buffer depth % 2. Nodes need no numbers while trees grow: a leaf is recorded at its first entry, and an internal node
// at the first entry of its right child. grow/numbering.cu turns those records, the Marks, into trees.
//
//     entry             0  1  2  3  4  5  6        The root A splits entries 0-6 into 0-4 and 5-6,
//     is_leaf           1  .  .  1  .  1  .        and B splits 0-4 into 0-2 and 3-4.
//     internal_nodes    .  .  .  B  .  A  .
//
// A node of at most SMALL_NODE entries is *small*, and one block grows its whole subtree. A larger one is divided into
// *tiles* of TILE entries, which a block measures or partitions. One of more than CHUNK entries is also divided into
// *chunks*, which a block sums into histograms; those sums meet in the node's *slot* in global memory.
#pragma once
#include "split/thresholds.cuh"
#include "split/statistics.cuh"

// Record a leaf whose entries begin at index `start` of buffer 0 or 1.
DEVICE void mark_leaf(const Marks& marks, i32 start, i32 buffer) {
    marks.is_leaf[start] = 1;
    marks.buffer[start] = buffer;
}

// Record an internal node whose entries begin at `start`, and whose right child's begin at `middle`. `left_turns`
// counts the left edges on its path from the root. Until leaves are numbered, `left_leaves` holds `start`.
DEVICE void mark_internal_node(const Marks& marks, InternalNode internal_node, i32 start, i32 middle, i32 left_turns) {
    internal_node.left_leaves = start;
    marks.internal_nodes[middle] = internal_node;
    marks.left_turns[middle] = left_turns;
}

// Return whether the limits on size and depth allow a node of n entries to be split.
DEVICE bool may_split(const Rules& rules, i32 n, i32 depth) {
    return n >= rules.min_samples_split && depth < rules.max_depth;
}

// The order in which a node tries the features: one of the shuffles in rules.orders, read from index `first` and
// wrapping around. A feature's *position* is its index in this order. The first max_features are the drawn ones.
struct Draw {
    u32 shuffle, first, n_features;

    // Return the node's features by position. Each shuffle is stored twice in a row, so no index has to wrap.
    DEVICE const i32* features(const Rules& rules) const {
        return rules.orders + 2 * n_features * shuffle + first;
    }

    // Return the position of a feature. It needs rules.places, which is given only if all features are drawn.
    DEVICE i32 position_of(const Rules& rules, i32 feature) const {
        const i32 position = rules.positions[n_features * shuffle + feature] - first;
        return position < 0 ? position + n_features : position;
    }
};

// Return the order of features for the node that has this random key. The key's high half picks the shuffle, and its
// low half the starting index.
DEVICE Draw draw_of(const Rules& rules, u64 key, u32 n_features) {
    return {(u32)(key >> 32) & (rules.n_orders - 1), (u32)((u64)(u32)key * n_features >> 32), n_features};
}

// Reserve enough tiles or chunks of `size` entries to cover `n_rows`, by advancing the counter `count`. Record the node
// `owner` for each in `owners`, and return the number of the first.
DEVICE i32 claim(i32* count, i32* owners, i32 n_rows, i32 size, i32 owner) {
    const i32 n = (n_rows - 1) / size + 1, first = atomicAdd(count, n);
    for (i32 i = 0; i < n; i++) owners[first + i] = owner;
    return first;
}

// Pass a new node on. If it may not split it becomes a leaf, and if it is small it joins the list of small subtrees.
// Otherwise it joins the next level, and gets its tiles, chunks and slot. One thread.
DEVICE void enqueue(const Queue& queue, const Marks& marks, const Rules& rules, Node node) {
    const i32 n = node.stop - node.start;
    if (!may_split(rules, n, node.depth)) return mark_leaf(marks, node.start, node.depth % 2);
    if (n <= SMALL_NODE) {
        queue.small[atomicAdd(queue.counts + N_SMALL, 1)] = node;
        return;
    }
    const i32 index = atomicAdd(queue.counts + N_NODES, 1);
    const Extremes none = no_extremes();
    node.low = none.low, node.high = none.high, node.heaviest = none.heaviest;
    node.first_tile = claim(queue.counts + N_TILES, queue.level.tile_nodes, n, TILE, index);
    node.slot = -1;
    if (n > CHUNK && rules.has_chunks) {
        node.first_chunk = claim(queue.counts + N_CHUNKS, queue.level.chunk_nodes, n, CHUNK, index);
        node.slot = atomicAdd(queue.counts + N_SLOTS, 1);
    }
    queue.level.nodes[index] = node;
}

// Record a large node as an internal node, and enqueue its two children. The function `threshold` returns the split's
// threshold as an ordered key. Threads 0 and 1 must call this, and each makes one child.
template <class Threshold> DEVICE void split_node(
    const Queue& queue, const Marks& marks, const Rules& rules, const Node& node, const ScoredSplit& split, i32 feature,
    Threshold threshold
) {
    const i32 side = thread(), middle = node.start + (i32)split.count;
    if (side > 1) return;
    if (side == 0) {
        const i32 n = node.stop - node.start;
        const InternalNode internal_node = new_internal_node(feature, threshold(), split.missing_left, split.count, n);
        mark_internal_node(marks, internal_node, node.start, middle, node.left_turns);
    }
    Node child = node;
    if (side) child.start = middle; else child.stop = middle;
    child.depth++;
    child.left_turns += 1 - side;
    child.key = hashed(node.key, side);
    enqueue(queue, marks, rules, child);
}

// Return a Choice that tells grow/partition.cu to compare values with the internal node's threshold, and ignore bins.
DEVICE Choice choice_by_values(const ScoredSplit& split) { return {split, 0.0, 0, 0}; }

// Return the range of entries in a node's tile or chunk number `index`. `size` is TILE or CHUNK.
DEVICE Span span_of(const Node& node, i32 index, i32 size) {
    const i32 start = node.start + index * size;
    return {start, start + lesser(size, node.stop - start)};
}

// Return the first index after `start` whose entry has another `y` than entries[start], or `stop` if none has. The
// entries must be sorted by `y`, which is their class or target.
DEVICE i32 class_stop(const Entry* entries, i32 start, i32 stop) {
    const f64 label = entries[start++].y;
    while (start < stop) {
        const i32 middle = start + (stop - start) / 2;
        if (entries[middle].y == label) start = middle + 1; else stop = middle;
    }
    return start;
}

// Return the buffer, even or odd, that holds a leaf's entries.
DEVICE const Entry* entries_of(const LeafRows& leaves, i64 leaf) {
    return leaves.buffer[leaves.starts[leaf]] ? leaves.odd : leaves.even;
}
