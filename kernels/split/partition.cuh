// Moving a node's items, in order, to their side. CPU twin: cpu/split/partition.py.
//
// Grid: tiles, and a warp for each strip of a tile. One kernel notes each item's side and counts
// those that go left; the caller sums the counts; another then knows where each strip's items belong.
#pragma once
#include "split/frontier.cuh"

constexpr i32 STRIP = TILE / N_WARPS, STRIP_WORDS = STRIP / 32;

DEVICE i64 strip_number() { return (i64)blockIdx.x * N_WARPS + warp(); }

// This warp's items. Past the node's end, the size is not positive.
struct Strip {
    u32 start;
    i32 size;
};

DEVICE Strip strip_of(const Node& node) {
    const i32 offset = (blockIdx.x - node.first_tile) * TILE + warp() * STRIP;
    return {(u32)node.start + offset, lesser(STRIP, node.stop - node.start - offset)};
}

// Writes sides[strip][STRIP_WORDS], a bit for each place that `goes_left`, and returns their count.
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
