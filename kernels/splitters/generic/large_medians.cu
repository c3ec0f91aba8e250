// The medians of the splits of nodes that have chunks. These kernels make the two walks of
// splitters/generic/median_walk.cuh, with a block for each chunk. CPU twin: cpu/splitters/generic/medians.py.
#define STATISTIC OF_MEDIANS
#include "splitters/generic/large.cuh"

// Find the median of each side of each split, and write it to round.lower_halves. Only the chunk in which a side
// reaches half of its weight looks for that side's median. Grid: chunks * features of the round.
KERNEL find_chunk_medians(GenericLevel level, Round round) {
    const ChunkSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const NodeRows rows = search.chunk_rows();
    const Scorer scorer = scorer_of(level, search.index);
    const Encoder encoder = search.encoder();
    const auto weights_of_first = [&](i32 n_chunks) {
        i64 own = 0, missing = 0;
        for (i32 number = n_chunks; number; number &= number - 1) {
            own += search.chunk_weights(number)[thread()], missing += search.chunk_weights(number)[MISSING_BIN];
        }
        return scan_local_bins(own, missing);
    };
    const BinSums all = SlotSource(search).sums(WEIGHT_TERM);
    const BinSums before = weights_of_first(search.chunk), through = weights_of_first(search.chunk + 1);
    const bool has_split = all.own && thread() != MISSING_BIN;
#pragma unroll 1
    for (i32 side = 0; side <= (all.missing != 0); side++) {
        const auto start = [&](i64 weight, i64 weight_before, i64 weight_through) {
            const MedianSearch own = median_search(weight, weight_before, rows.start);
            return has_split && own.ends_within(weight_through - weight_before) ? own : MedianSearch{};
        };
        Both<MedianSearch> searches = {
            start(all.left(side), before.left(side), through.left(side)),
            start(all.total - all.left(side), before.total - before.left(side), through.total - through.left(side)),
        };
        const Both<bool> is_here = {!searches.left.is_done(), !searches.right.is_done()};
        RowSource(rows, level.generic, scorer, encoder).seek_medians(side, searches);
        Both<LowerHalf>& halves = search.lower_halves(side);
        if (is_here.left) halves.left = lower_half_at(level.sample.entries, searches.left.index, rows.node.stop);
        if (is_here.right) halves.right = lower_half_at(level.sample.entries, searches.right.index, rows.node.stop);
    }
}

// Add each chunk's part of the weight and the sum of every lower half to round.lower_halves. Grid: chunks * features of
// the round.
KERNEL add_lower_halves(GenericLevel level, Round round) {
    const ChunkSearch search(level, round);
    if (!is_searched(level, round, search.index)) return;
    const NodeRows rows = search.chunk_rows();
    const Scorer scorer = scorer_of(level, search.index);
    const Encoder encoder = search.encoder();
    const auto add = [](i64& total, i64 part) {
        if (part) atomicAdd((u64*)&total, (u64)part);
    };
#pragma unroll 1
    for (i32 side = 0; side <= (search.histogram(WEIGHT_TERM)[MISSING_BIN] != 0); side++) {
        Both<LowerHalf>& halves = search.lower_halves(side);
        Both<LowerHalf> own = {{0.0, halves.left.stop, 0, 0}, {0.0, halves.right.stop, 0, 0}};
        RowSource(rows, level.generic, scorer, encoder).add_lower_halves(side, own);
        add(halves.left.weight, own.left.weight), add(halves.left.sum, own.left.sum);
        add(halves.right.weight, own.right.weight), add(halves.right.sum, own.right.sum);
    }
}
