// Moving the entries of a step's expansions to their children, in one pass.
//
// The sizes of the children are known from the histograms. So a block only has to reserve room on each side for the
// entries of its tile. Blocks do so in any order, which no integer sum depends on.
#define MIN_BLOCKS 3
#include "boost/tree.cuh"

// Copy each expanded node's entries to the other buffer, those of its left child first.
//
// Grid: at least the step's tiles of PASS_ROWS entries, of which each warp takes a consecutive share.
KERNEL move_seen_rows(Boosting job) {
    const Tree tree = {job};
    const Progress& progress = tree.state().progress;
    const i32 tile = blockIdx.x;
    if (tile >= progress.n_tiles) return;
    const bool is_begun = thread() < progress.n_searches / 2 && tree.expansions()[thread()].first_tile <= tile;
    Expansion& expansion = tree.expansions()[__syncthreads_count(is_begun) - 1];
    const i32 index = expansion.node;
    const GrowingNode& node = tree.nodes()[index];
    const Route route = tree.routes()[index];

    const u32 offset = (tile - expansion.first_tile) * PASS_ROWS + warp() * PASS_ITEMS * 32;
    const i32 n = greater(0, lesser<i32>(node.total.count - offset, PASS_ITEMS * 32));  // Of this warp.
    const Part<SeenRow> entries = tree.entries(node.depth);
    const u32 first = node.start + offset + lane(), last = node.start + node.total.count - 1;
    const u8* column = job.rows.bins + route.feature;
    SeenRow own[PASS_ITEMS];
    u32 bins[PASS_ITEMS], ballots[PASS_ITEMS], n_left = 0;
#pragma unroll
    for (i32 j = 0; j < PASS_ITEMS; j++) own[j] = entries[lesser(first + 32 * j, last)];
#pragma unroll
    for (i32 j = 0; j < PASS_ITEMS; j++) bins[j] = column[(u64)own[j].row * (u32)job.rows.bin_stride];
    const auto vote = [&](auto goes_left) {
#pragma unroll
        for (i32 j = 0; j < PASS_ITEMS; j++) {
            ballots[j] = __ballot_sync(ALL_LANES, goes_left(bins[j]) & (first + 32 * j <= last));
            n_left += __popc(ballots[j]);
        }
    };
    if (route.last_bin < 0) {
        vote([&](u32 bin) { return mask_sends_left(tree.mask(index), route.missing_left, bin); });
    } else {
        vote([&](u32 bin) { return is_left(route, bin); });
    }

    const u64 before = reserve(&expansion.cursors, (u64)(n - n_left) << 32 | n_left);
    const Part<SeenRow> moved = tree.entries(node.depth + 1);
    u32 left = node.start + (u32)before, right = tree.nodes()[node.left + 1].start + (u32)(before >> 32) + lane();
#pragma unroll
    for (i32 j = 0; j < PASS_ITEMS; j++) {
        const u32 rank = lanes_before(ballots[j]), count = __popc(ballots[j]);
        const u32 target = ballots[j] & 1u << lane() ? left + rank : right - rank;
        if (first + 32 * j <= last) moved[target] = own[j];
        left += count, right += 32 - count;
    }
}
