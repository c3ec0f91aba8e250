// Moving each split node's entries to its children, in the other buffer: see split/partition.cuh. CPU twin:
// cpu/split/partition.py.
#include "split/categories.cuh"
#include "split/partition.cuh"

// Find the side of each entry of each node that has a split in `chosen`. Write a bit for each entry to `sides`, and the
// number that go left in each strip to `n_left`. Grid: tiles.
KERNEL route_tiles(
    Table table, Rules rules, const Entry* entries, Level level, const Choice* chosen, Marks marks, u32* sides,
    i32* n_left
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Node& node = level.nodes[index];
    const Choice& choice = chosen[index];
    const Strip strip = strip_of(node);
    i32 count = 0;
    if (choice.split.count && strip.size > 0) {
        const InternalNode internal_node = marks.internal_nodes[node.start + choice.split.count];
        const bool has_mask = HAS_CATEGORICAL && internal_node.test & IS_CATEGORICAL;
        const u32 feature = (internal_node.test - has_mask * IS_CATEGORICAL) / 2, last_left = choice.split.bin;
        const bool is_rebinned = choice.shift >= 0;
        const u32* mask = has_mask ? mask_of(rules, internal_node) : nullptr;
        count = route_strip(strip, sides, [&](u32 i) {
            const u32 row = entries[i].row, bin = bins_of(table, row)[feature];
            if (has_mask) return mask_sends_left(mask, internal_node.test % 2, bin);
            bool goes_left = bin <= last_left;
            if (is_rebinned) goes_left = value_at(table.matrix, row, feature) <= internal_node.threshold;
            if (bin == MISSING_BIN) goes_left = internal_node.test % 2;
            return goes_left;
        });
    }
    if (lane() == 0) n_left[strip_number()] = count;
}

// Copy each split node's entries to their sides in `moved`. `sides` comes from `route_tiles`, and `left_sums` are the
// running sums of its counts. Grid: tiles.
KERNEL move_tiles(
    const Entry* entries, Level level, const Choice* chosen, const u32* sides, const i32* left_sums,
    Entry* moved
) {
    const i32 index = level.tile_nodes[blockIdx.x];
    move_strip(level.nodes[index], (u32)chosen[index].split.count, sides, left_sums, entries, moved);
}
