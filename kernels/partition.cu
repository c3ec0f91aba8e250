// Moving each split node's entries, in order, to the other buffer. CPU twin: partition.py.
//
// Grid: tiles, and a warp for each strip of a tile. `route_tiles` notes each entry's side and
// counts those that go left; the caller sums the counts; `move_tiles` then knows where each strip's
// entries belong.
#include "frontier.cuh"

constexpr i32 STRIP = TILE / N_WARPS, STRIP_WORDS = STRIP / 32;

DEVICE i64 strip_number() { return (i64)blockIdx.x * N_WARPS + warp(); }

// This warp's entries. Past the node's end, the size is not positive.
struct Strip {
    u32 start;
    i32 size;
};

DEVICE Strip strip_of(const Node& node) {
    const i32 offset = (blockIdx.x - node.first_tile) * TILE + warp() * STRIP;
    return {(u32)node.start + offset, lesser(STRIP, node.stop - node.start - offset)};
}

// Writes sides[strip][STRIP_WORDS], a bit for each entry that goes left, and n_left[strip].
KERNEL route_tiles(
    Table table, const Entry* entries, Level level, const Choice* chosen, Marks marks,
    u32* sides, i32* n_left
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Node& node = level.nodes[index];
    const Choice& choice = chosen[index];
    const Strip strip = strip_of(node);
    i32 count = 0;
    if (choice.cut.count && strip.size > 0) {
        const Branch branch = marks.branches[node.start + choice.cut.count];
        const u32 feature = branch.test / 2, last_left = choice.cut.bin;
        const bool is_rebinned = choice.shift >= 0;
        u32 own_word = 0;
#pragma unroll 2
        for (i32 word = 0; 32 * word < strip.size; word++) {
            const u32 row = entries[strip.start + lesser(32 * word + lane(), strip.size - 1)].row;
            const u32 bin = bins_of(table, row)[feature];
            bool goes_left = bin <= last_left;
            if (is_rebinned) goes_left = value_at(table.matrix, row, feature) <= branch.threshold;
            if (bin == MISSING_BIN) goes_left = branch.test % 2;
            const u32 ballot = __ballot_sync(ALL_LANES, goes_left && 32 * word + lane() < strip.size);
            if (word == lane()) own_word = ballot;
            count += __popc(ballot);
        }
        if (lane() < STRIP_WORDS) sides[strip_number() * STRIP_WORDS + lane()] = own_word;
    }
    if (lane() == 0) n_left[strip_number()] = count;
}

KERNEL move_tiles(
    const Entry* entries, Level level, const Choice* chosen, const u32* sides, const i32* left_sums,
    Entry* moved
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Node& node = level.nodes[index];
    const Strip strip = strip_of(node);
    const u32 n_left = (u32)chosen[index].cut.count;
    if (n_left == 0 || strip.size <= 0) return;
    const auto left_before = [=](i64 number) { return number ? left_sums[number - 1] : 0; };
    u32 before = left_before(strip_number()) - left_before((i64)node.first_tile * N_WARPS);
    const u32* ballots = sides + strip_number() * STRIP_WORDS;
    const u32 first = node.start, own_bit = 1u << lane();
#pragma unroll
    for (i32 word = 0; word < STRIP_WORDS; word++) {
        if (32 * word + lane() >= strip.size) return;
        const u32 i = strip.start + 32 * word + lane(), ballot = ballots[word];
        const u32 rank = before + __popc(ballot & (own_bit - 1));  // Among the node's left entries.
        moved[ballot & own_bit ? first + rank : i - rank + n_left] = entries[i];
        before += __popc(ballot);
    }
}
