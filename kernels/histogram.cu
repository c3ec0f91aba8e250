// Histograms of the largest nodes, which many blocks share. Other nodes build theirs in split.cu.
//
// Grid:  slabs * groups of drawn features; threads stride over the slab.
// Adds:  slots[slot][position][word][bin], zeroed by the caller.
#include "histogram.cuh"

KERNEL add_slabs(Source source, Rules rules, Level level, i64* slots) {
    __shared__ Histogram hist[GROUP];
    const i32 slab = blockIdx.x / count_groups(rules), first = blockIdx.x % count_groups(rules) * GROUP;
    const Node& node = level.nodes[level.slab_nodes[slab]];
    if (node.low == node.high) return;
    const i32 n = lesser(GROUP, rules.max_features - first);
    const Span span = span_of(node, slab - node.first_slab, SLAB);
    build(hist, source, node, span, rules.orders + node.order + first, n, {0, -1});
    for (i32 k = 0; k < n; k++) {
        const RowStat stat = hist[k].get(thread());
        if (stat.word[0] == 0) continue;
        u64* words = (u64*)slots + slot_index(rules, node, first + k);
#pragma unroll
        for (i32 i = 0; i < ROW_WORDS; i++) atomicAdd(words + i * N_BINS, (u64)stat.word[i]);
    }
}
