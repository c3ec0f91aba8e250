// Moving each split node's entries to the other buffer: see partition.cuh.
#include "partition.cuh"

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
        count = route_strip(strip, sides, [&](u32 place) {
            const u32 row = entries[place].row, bin = bins_of(table, row)[feature];
            bool goes_left = bin <= last_left;
            if (is_rebinned) goes_left = value_at(table.matrix, row, feature) <= branch.threshold;
            if (bin == MISSING_BIN) goes_left = branch.test % 2;
            return goes_left;
        });
    }
    if (lane() == 0) n_left[strip_number()] = count;
}

KERNEL move_tiles(
    const Entry* entries, Level level, const Choice* chosen, const u32* sides, const i32* left_sums,
    Entry* moved
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    move_strip(level.nodes[index], (u32)chosen[index].cut.count, sides, left_sums, entries, moved);
}
