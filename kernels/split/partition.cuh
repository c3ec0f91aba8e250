// Stable partitioning: moving a node's items to their side of its split, in order. CPU twin: cpu/split/partition.py.
//
// The grid has a block for each tile, and each warp takes one *strip* of its tile. A first kernel notes each item's
// side and counts those that go left. The caller takes running sums of the counts. A second kernel then knows where
// each item belongs. With strips of four items, and 5 that go left in all:
//
//     item             a  b  c  d | e  f  g  h
//     goes left        1  0  1  1 | 0  1  0  1      The strips count 3 and 2.
//     lefts before     0  1  1  2 | 3  3  4  4
//     new index        0  5  1  2 | 6  3  7  4      Left: lefts before. Right: 5 + old index - lefts before.
//     result           a  c  d  f   h  b  e  g
#pragma once
#include "split/frontier.cuh"

constexpr i32 STRIP = TILE / N_WARPS, STRIP_WORDS = STRIP / 32;

// Return the number of this warp's strip within the grid.
DEVICE i64 strip_number() { return (i64)blockIdx.x * N_WARPS + warp(); }

// The items that one warp partitions. For a strip past the node's end, the size is zero or negative.
struct Strip {
    u32 start;
    i32 size;
};

// Return this warp's strip of the node that owns this block's tile.
DEVICE Strip strip_of(const Node& node) {
    const i32 offset = (blockIdx.x - node.first_tile) * TILE + warp() * STRIP;
    return {(u32)node.start + offset, lesser(STRIP, node.stop - node.start - offset)};
}

// Write a bit for each item of the strip to sides[strip][STRIP_WORDS], set if `goes_left(index)` is true, and return
// how many are set. Whole warp.
template <class Test> DEVICE i32 route_strip(const Strip& strip, u32* sides, Test goes_left) {
    i32 count = 0;
    u32 own_word = 0;
#pragma unroll 2
    for (i32 word = 0; 32 * word < strip.size; word++) {
        const bool is_left = goes_left(strip.start + lesser(32 * word + lane(), strip.size - 1));
        const u32 ballot = __ballot_sync(ALL_LANES, is_left && 32 * word + lane() < strip.size);
        if (word == lane()) own_word = ballot;
        count += __popc(ballot);
    }
    if (lane() < STRIP_WORDS) sides[strip_number() * STRIP_WORDS + lane()] = own_word;
    return count;
}

// Copy this warp's strip of a node's `items` to their indices in `moved` after the partition. `sides` are the bits that
// `route_strip` wrote, and `left_sums` the running sums of its counts. `n_left` is the size of the left child, or 0 if
// the node is not split, in which case nothing moves.
template <class T>
DEVICE void move_strip(const Node& node, u32 n_left, const u32* sides, const i32* left_sums, const T* items, T* moved) {
    const Strip strip = strip_of(node);
    if (n_left == 0 || strip.size <= 0) return;
    const auto left_before = [=](i64 number) { return number ? left_sums[number - 1] : 0; };
    u32 before = left_before(strip_number()) - left_before((i64)node.first_tile * N_WARPS);
    const u32* ballots = sides + strip_number() * STRIP_WORDS;
    const u32 first = node.start, own_bit = 1u << lane();
#pragma unroll
    for (i32 word = 0; word < STRIP_WORDS; word++) {
        if (32 * word + lane() >= strip.size) return;
        const u32 i = strip.start + 32 * word + lane(), ballot = ballots[word];
        const u32 rank = before + __popc(ballot & (own_bit - 1));  // Among the node's left items.
        moved[ballot & own_bit ? first + rank : i - rank + n_left] = items[i];
        before += __popc(ballot);
    }
}
