// One block grows a whole small subtree, with no histogram and no return to the host.
//
// All nodes of one depth are searched at once, with a thread for each row. Rows that have reached a leaf drop out and
// the others close up, so that the last levels keep few warps busy. The search itself is the caller's: see
// grow/small.cu and splitters/generic/small.cu.
//
//     thread       0  1  2  3  4  5  6
//     depth 0     [a  b  c  d  e  f  g]      The root sends c left, where it is a leaf.
//     depth 1     [a  b  d  e  f  g]         This node sends a and e left.
//     depth 2     [a  e][b  d  f  g]         Both nodes are searched together.
#pragma once
#include "split/bounds.cuh"
#include "split/categories.cuh"
#include "split/frontier.cuh"
#include "common/keys.cuh"
#include "split/random_split.cuh"
#include "split/tag.cuh"

// What the block knows of one node of the subtree's current level.
struct SubtreeNode {
    u64 key;           // The random key, from which its draw of features follows.
    f64 centre, unit;  // These are its parent's scale until the node is searched, and then its own.
    i32 first;         // The index of its first entry in global memory.
    i32 left_turns;    // The number of left edges on its path from the tree's root.
#if IS_MONOTONIC
    Bounds bounds;
#endif
};

// The rows and nodes of a subtree's current level. They lie in shared memory, to leave the registers to the search.
struct Subtree {
    Entry entries[BLOCK];            // By thread.
    u8 starts[BLOCK], stops[BLOCK];  // By thread: the range of threads that its node has.
    // A node's index is half the number of its first thread. That is unique, since every node has two rows or more.
    SubtreeNode states[BLOCK / 2];

    DEVICE SubtreeNode& state_of(Span node) { return states[(u32)node.start / 2]; }
};

// Where a row goes: its side of the split (0 is left, 1 right), and its index among the node's rows on that side.
struct Destination {
    i32 side, rank;
};

// Record each node's split as an internal node, and return where this thread's `row` goes. `threads` are those of the
// row's node. In a node with no split, the rows keep their order, all on side 0. Whole block.
template <class Scratch> DEVICE Destination apply_splits(
    Scratch& scratch, const Table& table, const Rules& rules, const Marks& marks, const Tag& split,
    u32 row, const SubtreeNode& state, Span threads
) {
    const Matrix& matrix = table.matrix;
    Key* keys = (Key*)scratch.keys;
    const Span node = split.n_left ? threads : alone();
    i32 feature = 0;
    if (split.n_left) {
        feature = draw_of(rules, state.key, matrix.n_features).features(rules)[split.position];
        keys[thread()] = key_of(*raw_value_at(matrix, row, feature));
    }
#if HAS_CATEGORICAL
    const bool has_mask = split.n_left && is_categorical(rules, feature);
    if (__syncthreads_or(has_mask)) {
        const u32 bin = has_mask ? bins_of(table, row)[feature] : MISSING_BIN;
        const Key key = scratch.key_of_category(bin, has_mask ? node : alone(), random_bits(state.key, feature));
        if (has_mask) keys[thread()] = key;
    }
#endif
    __syncthreads();
    constexpr i32 ONE_LEFT = 1, ONE_MISSING = 1 << 8;
    i32 own = 0;
    if (split.n_left) {
        const Key key = keys[thread()];
        own = key == LAST_KEY ? ONE_MISSING + split.missing_left : key <= scratch.last_left(split, node);
    }
    const i32 counts = segment_scan(own, Sum(), node), lefts = counts % ONE_MISSING;
    if (split.n_left == 0) return {0, thread() - threads.start};
    if (thread() + 1 == node.stop) {
        const i32 missing_left = counts >= ONE_MISSING ? (i32)split.missing_left : -1;
        InternalNode internal_node =
            new_internal_node(feature, scratch.threshold(split, node), missing_left, split.n_left, node.size());
#if HAS_CATEGORICAL
        if (has_mask) {
            const u64 bits = random_bits(state.key, feature);
            u32* mask = make_categorical(rules, internal_node);
            scratch.write_mask(mask, split, internal_node.test % 2, node, bits, scratch.threshold(split, node));
        }
#endif
        mark_internal_node(marks, internal_node, state.first, state.first + split.n_left, state.left_turns);
    }
    return own & ONE_LEFT ? Destination{0, lefts - 1} : Destination{1, thread() - node.start - lefts};
}

// Grow the subtree of `root`, and reorder its entries in place, in buffer depth % 2. Whole block.
//
// `search_nodes(node)` returns the Tag of the best split of this thread's node, with an n_left of 0 if it has none.
// `bounds_after(split, state, node, side)` returns the bounds of this row's child, and is called only if IS_MONOTONIC.
// `scratch` must have what `apply_splits` uses: an array `keys`, and the methods `last_left` and `threshold`, which
// return the greatest Key that a split sends left and its threshold as an ordered key. If HAS_CATEGORICAL, it also
// needs `key_of_category`, which gives a row the Key that it had in the search, and `write_mask`.
template <class Scratch, class Search, class Bound> DEVICE void grow_subtree(
    Subtree& subtree, Scratch& scratch, const Table& table, const Rules& rules, const Node& root, Entry* even,
    Entry* odd, const Marks& marks, Search search_nodes, Bound bounds_after
) {
    const i32 t = thread();
    const auto entries = [&] { return root.depth % 2 ? odd : even; };
    i32 n_rows = root.stop - root.start;
    if (t < n_rows) subtree.entries[t] = entries()[root.start + t];
    subtree.starts[t] = 0, subtree.stops[t] = n_rows;
    if (t == 0) subtree.states[0] = {root.key, root.scale.centre, root.scale.unit, root.start, root.left_turns};
#if IS_MONOTONIC
    if (t == 0) subtree.states[0].bounds = bounds_of(rules, root);
#endif
    __syncthreads();
    for (i32 depth = root.depth + 1; n_rows; depth++) {
        const auto own_node = [&] { return t < n_rows ? Span{subtree.starts[t], subtree.stops[t]} : alone(); };
        const Tag split = search_nodes(own_node());
        const Span node = own_node();
        const Entry entry = subtree.entries[t];
        SubtreeNode state = subtree.state_of(node);
        const Destination destination = apply_splits(scratch, table, rules, marks, split, entry.row, state, node);
#if IS_MONOTONIC
        state.bounds = bounds_after(split, state, node, destination.side);
#endif

        // If the row's child may split, the row stays for the next level. Otherwise it is in a leaf, and is written
        // back to global memory.
        const i32 n_left = split.n_left, n = destination.side ? node.size() - n_left : n_left;
        const bool goes_on = n_left && may_split(rules, n, depth);
        const u32* going_on = block_ballot(goes_on);
        state.first += destination.side * n_left;
        if (goes_on) {
            const bool follows_sibling = destination.side && may_split(rules, n_left, depth);
            const i32 start = count_bits(going_on, {0, node.start}) + (follows_sibling ? n_left : 0);
            const i32 to = start + destination.rank;
            subtree.entries[to] = entry, subtree.starts[to] = start, subtree.stops[to] = start + n;
            state.key = hashed(state.key, destination.side), state.left_turns += 1 - destination.side;
            if (destination.rank == 0) subtree.state_of({start, start + n}) = state;
        } else if (t < n_rows) {
            entries()[state.first + destination.rank] = entry;
            if (destination.rank == 0) mark_leaf(marks, state.first, root.depth % 2);
        }
        n_rows = __syncthreads_count(goes_on);
    }
}
