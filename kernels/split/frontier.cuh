// The nodes of one level of many trees, and where finished nodes are written.
//
// A node is a range of a batch's entries, in buffer depth % 2. Nothing needs a node number: a
// leaf is marked at its first entry, and a branch at the first entry of its right child.
#pragma once
#include "split/thresholds.cuh"
#include "split/statistics.cuh"

DEVICE void mark_leaf(const Marks& marks, i32 start, i32 buffer) {
    marks.is_leaf[start] = 1;
    marks.buffer[start] = buffer;
}

DEVICE void mark_internal_node(const Marks& marks, InternalNode internal_node, i32 start, i32 middle, i32 left_turns) {
    internal_node.left_leaves = start;
    marks.internal_nodes[middle] = internal_node;
    marks.left_turns[middle] = left_turns;
}

DEVICE bool may_split(const Rules& rules, i32 n, i32 depth) {
    return n >= rules.min_samples_split && depth < rules.max_depth;
}

// A node's draw of features: one of the shuffles, from some place in it on and around.
struct Draw {
    u32 shuffle, first, n_features;

    DEVICE const i32* features(const Rules& rules) const {
        return rules.orders + 2 * n_features * shuffle + first;
    }

    DEVICE i32 position_of(const Rules& rules, i32 feature) const {
        const i32 position = rules.places[n_features * shuffle + feature] - first;
        return position < 0 ? position + n_features : position;
    }
};

DEVICE Draw draw_of(const Rules& rules, u64 key, u32 n_features) {
    return {(u32)(key >> 32) & (rules.n_orders - 1), (u32)((u64)(u32)key * n_features >> 32), n_features};
}

DEVICE i32 claim(i32* count, i32* owners, i32 n_rows, i32 size, i32 owner) {
    const i32 n = (n_rows - 1) / size + 1, first = atomicAdd(count, n);
    for (i32 i = 0; i < n; i++) owners[first + i] = owner;
    return first;
}

// Hand a new node on: as a leaf, to the small-subtree kernel, or to the next level. One thread.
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

// Turn a large node into a branch and two new nodes. `threshold()` gives its key. Threads 0 and 1.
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

// The choice that tells grow/partition.cu to compare values with the branch's threshold, and ignore bins.
DEVICE Choice choice_by_values(const ScoredSplit& split) { return {split, 0.0, 0, 0}; }

// The entries of a node's tile or slab number `index`.
DEVICE Span span_of(const Node& node, i32 index, i32 size) {
    const i32 start = node.start + index * size;
    return {start, start + lesser(size, node.stop - start)};
}

// Where the run of entries with the class of entries[start] stops. Entries are sorted by class.
DEVICE i32 class_stop(const Entry* entries, i32 start, i32 stop) {
    const f64 label = entries[start++].y;
    while (start < stop) {
        const i32 middle = start + (stop - start) / 2;
        if (entries[middle].y == label) start = middle + 1; else stop = middle;
    }
    return start;
}

DEVICE const Entry* entries_of(const LeafRows& leaves, i64 leaf) {
    return leaves.buffer[leaves.starts[leaf]] ? leaves.odd : leaves.even;
}
