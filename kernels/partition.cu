// Moving each split node's entries, in order, to the other buffer. CPU twin: partition.py.
//
// Grid: tiles. `route_tiles` notes each entry's side and counts those that go left; the caller
// sums the counts; `move_tiles` then knows where each tile's entries belong.
#include "frontier.cuh"

constexpr i32 TILE_WORDS = TILE / 32;

// Writes sides[tile][TILE_WORDS], a bit for each entry that goes left, and n_left[tile].
KERNEL route_tiles(
    Columns columns, const Entry* entries, Level level, const Choice* chosen, Marks marks,
    u32* sides, i32* n_left
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Node& node = level.nodes[index];
    const Choice& choice = chosen[index];
    i64 count = 0;
    if (choice.cut.count) {
        const Branch branch = marks.branches[node.start + choice.cut.count];
        const Span span = span_of(node, blockIdx.x - node.first_tile, TILE);
        for (i32 offset = thread(); offset - thread() < span.stop - span.start; offset += BLOCK) {
            bool goes_left = false;
            if (offset < span.stop - span.start) {
                const u32 row = entries[span.start + offset].row, feature = branch.test / 2;
                const u32 bin = bin_at(columns, row, feature);
                if (bin == MISSING_BIN) goes_left = branch.test % 2;
                else if (choice.shift < 0) goes_left = bin <= choice.cut.bin;
                else goes_left = value_at(columns.values, row, feature) <= branch.threshold;
            }
            const u32 ballot = __ballot_sync(ALL_LANES, goes_left);
            if (lane() == 0) sides[(i64)blockIdx.x * TILE_WORDS + offset / 32] = ballot;
            count += goes_left;
        }
    }
    count = block_reduce(count, Sum());
    if (thread() == 0) n_left[blockIdx.x] = (i32)count;
}

KERNEL move_tiles(
    const Entry* entries, Level level, const Choice* chosen, const u32* sides, const i32* left_sums,
    Entry* moved
) {
    const i32 index = level.tile_nodes[blockIdx.x], tile = blockIdx.x;
    const Node& node = level.nodes[index];
    const i32 n_left = (i32)chosen[index].cut.count;
    if (n_left == 0) return;
    const Span span = span_of(node, tile - node.first_tile, TILE);
    i32 before = (tile ? left_sums[tile - 1] : 0) - (node.first_tile ? left_sums[node.first_tile - 1] : 0);
    const u32* ballots = sides + (i64)tile * TILE_WORDS;
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK, ballots += N_WARPS) {
        const i32 rank = before + count_bits(ballots, thread());  // Among the node's left entries.
        const bool goes_left = ballots[warp()] >> lane() & 1;
        moved[goes_left ? node.start + rank : i - rank + n_left] = entries[i];
        before += count_bits(ballots, BLOCK);
    }
}
