// The split finder's search of a feature with too many bins for a histogram: entries are sorted
// by node and bin, and the end of each run of one bin is a threshold. CPU twin: nodes.py.
#include "cut.cuh"
#include "frontier.cuh"

// Grid: tiles. Writes node * 2^32 + bin for each entry.
KERNEL key_entries(const Entry* entries, Level level, const u32* bins, u64* keys) {
    const i32 index = level.tile_nodes[blockIdx.x];
    const Span span = span_of(level.nodes[index], blockIdx.x - level.nodes[index].first_tile, TILE);
    for (i64 i = (i64)span.start + thread(); i < span.stop; i += BLOCK) {
        keys[i] = (u64)index << 32 | bins[entries[i].row];
    }
}

// Grid:     nodes; `order` sorts the keys.
// Improves: cuts[node]. Every cut also goes to all[bin][side], if given.
KERNEL search_sorted(
    const Entry* entries, Weights weights, Rules rules, const Node* nodes, const u64* keys,
    const i64* order, i32 position, Cut* all, Cut* cuts
) {
    const Node& node = nodes[blockIdx.x];
    const auto bin_of = [&](i64 i) { return i < node.stop ? (u32)keys[order[i]] : MISSING_WIDE_BIN; };
    const auto stat_of = [&](i64 i) {
        const Entry entry = entries[order[i]];
        return row_stat(entry, weight_of(weights, entry, 0), node.frame);
    };
    Stat own = {}, own_missing = {}, total, missing, before = {}, chunk;
    for (i64 i = (i64)node.start + thread(); i < node.stop; i += BLOCK) {
        const Stat stat = stat_of(i);
        own += stat;
        if (bin_of(i) == MISSING_WIDE_BIN) own_missing += stat;
    }
    block_scan(own, total);
    block_scan(own_missing, missing);
    const bool has_missing = stat_count(missing) > 0;

    Cut best = no_cut();
    for (i64 i = (i64)node.start + thread(); i - thread() < node.stop; i += BLOCK) {
        Stat left = block_scan(i < node.stop ? stat_of(i) : Stat{}, chunk);
        left += before;
        before += chunk;
        const u32 bin = bin_of(i), next_bin = bin_of(i + 1);
        for (i32 side = 0; bin != next_bin && side <= (i32)has_missing; side++) {
            if (side) left += missing;
            const i64 here = gain(rules, node.frame, left, total);
            const Cut cut = new_cut(here, left, position, bin, next_bin, has_missing ? side : -1);
            if (all) all[2 * (i64)bin + side] = cut;
            if (cut.gain > best.gain) best = cut;
        }
    }
    if (is_best(best) && (position == 0 || best.gain > cuts[blockIdx.x].gain)) cuts[blockIdx.x] = best;
}
