// The split finder's search of a feature with too many bins for a histogram: entries are sorted
// by node and bin, and the end of each run of one bin is a threshold. CPU twin: cuts.py.
//
// Each tile is summed, the sums are scanned, and then each tile is searched on its own.
#include "cut.cuh"
#include "frontier.cuh"

DEVICE u32 bin_of(const Sorted& sorted, const Node& node, i64 i) {
    return i < node.stop ? (u32)sorted.keys[sorted.order[i]] : MISSING_WIDE_BIN;
}

DEVICE Stat stat_of(const Sorted& sorted, const Node& node, i64 i) {
    const Entry entry = sorted.entries[sorted.order[i]];
    return {1, sums_of(entry, sorted.weights, 0, node.scale)};
}

DEVICE Stat* tile_sums(const Sorted& sorted, i64 tile) { return (Stat*)sorted.sums + 2 * tile; }
DEVICE i32 last_tile(const Node& node) { return node.first_tile + (node.stop - node.start - 1) / TILE; }

// Grid: tiles. Writes node * 2^32 + bin for each entry.
KERNEL key_entries(const Entry* entries, Level level, const u32* bins, u64* keys) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Span span = span_of(level.nodes[index], blockIdx.x - level.nodes[index].first_tile, TILE);
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        keys[i] = (u64)index << 32 | bins[entries[i].row];
    }
}

// Grid: tiles. Writes each tile's own sums.
KERNEL sum_tiles(Sorted sorted) {
    const Node& node = sorted.level.nodes[sorted.level.tile_nodes[blockIdx.x]];
    const Span span = span_of(node, blockIdx.x - node.first_tile, TILE);
    Stat own = {}, own_missing = {};
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        const Stat stat = stat_of(sorted, node, i);
        own = own + stat;
        if (bin_of(sorted, node, i) == MISSING_WIDE_BIN) own_missing = own_missing + stat;
    }
    const Stat total = block_reduce(own, Sum()), missing = block_reduce(own_missing, Sum());
    if (thread() < 2) tile_sums(sorted, blockIdx.x)[thread()] = thread() ? missing : total;
}

// Grid: x = node, y = which of a tile's two sums. Adds those of the node's earlier tiles to it.
KERNEL scan_tiles(Sorted sorted) {
    const Node& node = sorted.level.nodes[blockIdx.x];
    const i32 last = last_tile(node);
    Stat before = {}, chunk;
    for (i32 tile = node.first_tile + thread(); tile - thread() <= last; tile += BLOCK) {
        const Stat sum = before + block_scan(tile <= last ? tile_sums(sorted, tile)[blockIdx.y] : Stat{}, chunk);
        before = before + chunk;
        if (tile <= last) tile_sums(sorted, tile)[blockIdx.y] = sum;
    }
}

// Grid:     tiles.
// Improves: cuts[tile]. Every cut also goes to all[bin][side], if given.
KERNEL search_sorted(Sorted sorted, Rules rules, i32 position, Cut* all, Cut* cuts) {
    const i32 tile = blockIdx.x;
    const Node& node = sorted.level.nodes[sorted.level.tile_nodes[tile]];
    const Span span = span_of(node, tile - node.first_tile, TILE);
    const Stat total = tile_sums(sorted, last_tile(node))[0], missing = tile_sums(sorted, last_tile(node))[1];
    const bool has_missing = missing.count > 0;
    Stat before = tile > node.first_tile ? tile_sums(sorted, tile - 1)[0] : Stat{}, chunk;
    Cut best = no_cut();
    for (i64 i = (i64)span.start + thread(); i - thread() < span.stop; i += BLOCK) {
        Stat left = before + block_scan(i < node.stop ? stat_of(sorted, node, i) : Stat{}, chunk);
        before = before + chunk;
        const u32 bin = bin_of(sorted, node, i), next_bin = bin_of(sorted, node, i + 1);
        for (i32 side = 0; bin != next_bin && side <= (i32)has_missing; side++) {
            if (side) left = left + missing;
            if (left.count == total.count) continue;
            const f64 here = gain(rules, node.scale, left, total);
            const Cut cut = new_cut(here, left, position, bin, next_bin, has_missing ? side : -1);
            if (all) all[2 * (i64)bin + side] = cut;
            if (cut.gain > best.gain) best = cut;
        }
    }
    if (is_best(best) && (position == 0 || best.gain > cuts[tile].gain)) cuts[tile] = best;
}
