// The running sums of sorted rows under a regression criterion. A line is two Stats: of all rows,
// and of the missing.
#pragma once
#include "finder/sorted.cuh"

// Returns the statistic of the node's i-th sorted row, or zeros past the end of the tile.
DEVICE Stat stat_at(const SortedTile& tile, i64 i) {
    if (i >= tile.span.stop) return {};
    return {1, sums_of(tile.entry(i), tile.sample.weights, 0, tile.node.scale)};
}

// Writes the sums of the tile's rows, and of its missing rows, to its line. The whole block must call it.
DEVICE void sum_tile(const SortedTile& tile, i64* line) {
    Stat own = {}, own_missing = {};
    for (i64 i = (i64)tile.span.start + thread(); i < tile.span.stop; i += BLOCK) {
        const Stat stat = stat_at(tile, i);
        own = own + stat;
        if (tile.bin(i) == MISSING_WIDE_BIN) own_missing = own_missing + stat;
    }
    const Stat total = block_reduce(own, Sum()), missing = block_reduce(own_missing, Sum());
    if (thread() >= 2) return;
    const Stat stat = thread() ? missing : total;
    i64* words = line + 4 * thread();
    words[0] = stat.count, words[1] = stat.sums.sum, words[2] = stat.sums.weight, words[3] = stat.sums.square;
}

// Returns the Stat that is stored in four words of a line.
DEVICE Stat stat_in(const i64* words) { return {(i32)words[0], {words[1], words[2], words[3]}}; }

// Goes through a tile in rounds of one row for each thread, starting from the line `first`. `last` is the node's total.
struct Sweep {
    Stat before, total, missing;

    DEVICE Sweep(const SortedTile&, i64* first, const i64* last)
        : before(stat_in(first)), total(stat_in(last)), missing(stat_in(last + 4)) {}

    // Returns the statistics left of the threshold after row i. The whole block must call it, with consecutive rows.
    DEVICE SortedSides through(const SortedTile& tile, i64 i) {
        Stat chunk;
        const Stat left = before + block_scan(stat_at(tile, i), chunk);
        before = before + chunk;
        return {left, left + missing, total};
    }
};
