// The split finder's search of a feature with too many bins for a histogram. Rows are sorted by node and bin, and the
// end of each run of one bin is a candidate threshold. CPU twin: cpu/finder/sorted_search.py.
//
// Each tile is summed, the sums are scanned, and then each tile is searched on its own. A *line* holds one set of sums.
// For a node of three tiles whose own sums are a, b and c:
//
//     line               0   1   2       3
//     after sum_tiles    0   a   b       c
//     after scan_tiles   0   a   a + b   a + b + c
//
// So tile t starts from line t, and the last line is the node's total.
#define IS_MONOTONIC (KIND != CLASSES)  // Beside the sort, a test for constraints costs too little for a variant.
#include "finder/sorted.cuh"
#if KIND == CLASSES
#include "finder/sorted_classes.cuh"
#else
#include "finder/sorted_sums.cuh"
#endif

// Grid: tiles. Writes the sort key, node * 2^32 + bin, of each row of the batch.
KERNEL key_rows(PartitionRows partition, NodeBatch batch, i64 feature, u64* keys) {
    const i32 index = tile_owner(batch);
    const PartitionNode& node = batch.nodes[index];
    const Span span = tile_of(node);
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        const u32 bin = bin_at(partition, sample_of(partition).entries.row(i), feature);
        keys[node.first_key + (i - node.start)] = (u64)index << 32 | bin;
    }
}

// Grid: tiles. Writes each tile's own sums to its line, zeroed by the caller.
KERNEL sum_tiles(SortedBatch sorted) {
    const SortedTile tile(sorted, tile_owner(sorted.batch));
    sum_tile(tile, line_of(sorted, tile.index, blockIdx.x - tile.node.first_tile + 1));
}

// A warp for each node and word of a line. Turns the node's lines into cumulative sums.
KERNEL scan_tiles(SortedBatch sorted) {
    const i64 index = grid_thread() / 32 / sorted.line_words, word = grid_thread() / 32 % sorted.line_words;
    if (index >= sorted.batch.n_nodes) return;
    const i32 last = count_tiles(sorted.batch.nodes[index]);
    i64 before = 0;
    for (i32 line = 1 + lane(); line - lane() <= last; line += 32) {
        const i64 sum = before + warp_scan(line <= last ? line_of(sorted, index, line)[word] : 0, Sum());
        before = from_lane(sum, 31);
        if (line <= last) line_of(sorted, index, line)[word] = sum;
    }
}

// Scores the candidates in each tile, for the feature at `position`.
// Grid:     tiles.
// Improves: choices[tile], which `is_first` overwrites. Every candidate also goes to all[bin][side], if that is given.
KERNEL search_sorted(SortedBatch sorted, Rules rules, i32 position, i32 is_first, ScoredSplit* all, Choice* choices) {
    const SortedTile tile(sorted, tile_owner(sorted.batch));
    i64* first = line_of(sorted, tile.index, blockIdx.x - tile.node.first_tile);
    Sweep sweep(tile, first, line_of(sorted, tile.index, count_tiles(tile.node)));
    const i32 stop = is_allowed(sorted.batch, rules, tile.index, position) ? tile.span.stop : 0;
    const Limits limits({tile.node.lower, tile.node.upper}, tile.node.scale, rules.l2);
    const i32 sign = sign_of(rules, rules.orders[position]);
    ScoredSplit best = no_split();
    for (i64 i = (i64)tile.span.start + thread(); i - thread() < stop; i += BLOCK) {
        const SortedSides sides = sweep.through(tile, i);
        const bool has_missing = sides.with.count > sides.without.count;
        const u32 bin = tile.bin(i), next_bin = tile.bin(i + 1);
        for (i32 side = 0; bin != next_bin && side <= (i32)has_missing; side++) {
            const Stat left = side ? sides.with : sides.without;
            if (left.count == sides.total.count) continue;
            if (!limits.allow(sign_of_split(sign, next_bin == MISSING_WIDE_BIN), left.sums, sides.total.sums)) continue;
            const f64 here = gain(rules, tile.node.scale, left, sides.total);
            const ScoredSplit split = new_split(here, left, position, bin, next_bin, has_missing ? side : -1);
            if (all) all[2 * (i64)bin + side] = split;
            if (split.gain > best.gain) best = split;
        }
    }
    ScoredSplit& so_far = choices[blockIdx.x].split;
    if (is_best(best) && (is_first || best.gain > so_far.gain)) so_far = best;
}
