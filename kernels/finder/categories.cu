// The split finder's categorical splits. CPU twin: cpu/finder/category_search.py, which gives the method.
//
// These kernels run after the search for thresholds, which leaves the categorical features out. They serve one-byte and
// four-byte bins alike, since such a feature has at most 255 bins in any table. `listed` has the positions of the n
// categorical features among those of the search.
#include "finder/partition_rows.cuh"
#include "splitters/histogram/scan.cuh"
#include "finder/histogram_cache.cuh"

// Sets `hist` to the histogram of one feature over a range of a node's rows. Whole block.
DEVICE void build_categories(
    Histogram& hist, const PartitionRows& partition, const Node& node, Span rows, i32 feature
) {
    if (warp() == 0) clear(hist);
    __syncthreads();
    add_rows<BLOCK>(&hist, 1, sample_of(partition), node, rows, [&](u32 row, u32* bin) {
        *bin = (u8)bin_at(partition, row, feature);
    });
    __syncthreads();
}

// Returns this thread's bin of the histogram at `position` in a node's slot.
DEVICE u64* slot_words(const Slots& slots, const Rules& rules, const PartitionNode& node, i32 position) {
    return slot_of(slots, rules, node.slot) + (i64)position * SLOT_WORDS + thread();
}

// Adds a chunk's rows to the histogram in its node's slot, which the caller has zeroed. Only four-byte bins need this,
// since add_partition_chunks sums every feature of one-byte bins.
// Grid: chunks * n.
KERNEL add_category_chunks(PartitionRows partition, NodeBatch batch, Rules rules, Slots slots, const i32* listed,
                           i32 n) {
    __shared__ Histogram hist;
    const i32 chunk = blockIdx.x / n, position = listed[blockIdx.x % n];
    const PartitionNode& own = batch.nodes[chunk_owner(batch, chunk)];
    const Node node = node_of(own);
    build_categories(hist, partition, node, span_of(node, chunk - own.first_chunk, CHUNK), rules.orders[position]);
    const Stat stat = hist.at(thread(), true);
    if (stat.count) Histogram::add_to_slot(slot_words(slots, rules, own, position), stat);
}

// Returns, in every lane, the best split that has on its left the categories whose targets are all zero, and one other.
// Its `bin` is the rank of that other, and `n_zeros` is set to the number of ranks before the first with a target.
// `hist` is by rank. Missing values count as a category. Whole warp.
DEVICE ScoredSplit best_with_zeros(
    const Rules& rules, const Scale& scale, const Histogram& hist, const Stat& total, i32 position, u32& n_zeros
) {
    Stat zeros = {};
    u32 n = 0;
    for (u32 rank = lane(); rank < N_BINS; rank += 32) {
        const Stat own = hist.at(rank, false);
        if (own.sums.sum == 0) zeros = zeros + own, n += own.count && rank != MISSING_BIN;
    }
    zeros = warp_reduce(zeros, Sum()), n_zeros = warp_reduce(n, Sum());
    const Stat missing = hist.at(MISSING_BIN, false);
    const auto split_at = [&](u32 rank) {
        const Stat left = zeros + hist.at(rank, false);
        const bool is_candidate = zeros.count && left.count > zeros.count && left.count < total.count;
        const f64 here = is_candidate ? gain(rules, scale, left, total) : no_gain();
        return new_split(here, left, position, rank, 0, missing.count ? missing.sums.sum == 0 : -1);
    };
    Standing top = {ordered(no_gain()), 0};
    for (u32 rank = n_zeros + lane(); rank < MISSING_BIN; rank += 32) {
        top = greater(top, Standing{ordered(split_at(rank).gain), rank});
    }
    top = warp_reduce(top, Most());
    return top.gain == ordered(no_gain()) ? no_split() : split_at(top.tag);
}

// Finds the best split of one categorical feature in one node. Its histogram is in the node's slot, if that has one.
// Grid:   nodes * n.
// Writes: choices[node][feature], and masks[node][feature][MASK_WORDS].
KERNEL search_categories(PartitionRows partition, NodeBatch batch, Rules rules, Slots slots, const i32* listed, i32 n,
                         Choice* choices, u32* masks) {
    __shared__ Histogram hist;
    const i32 index = blockIdx.x / n, position = listed[blockIdx.x % n];
    const PartitionNode& own = batch.nodes[index];
    const Node node = node_of(own);
    if (!is_allowed(batch, rules, index, position)) {
        if (thread() == 0) choices[blockIdx.x] = no_choice();
        return;
    }
    if (own.slot == NO_SLOT) build_categories(hist, partition, node, {node.start, node.stop}, rules.orders[position]);
    else hist.read_slot(thread(), slot_words(slots, rules, own, position));
    __syncthreads();
    if (warp()) return;

    const LaneRanks ranks = sort_histogram(hist, false);
    const Prefix prefix(hist, false);
    Choice best = search_bins(rules, node.scale, hist, false, prefix, position, nullptr, Limits({}, node.scale), 0);
    const i32 owner = greater(0, __ffs(__ballot_sync(ALL_LANES, is_split(best.split))) - 1);
    u32 word = mask_word_of(ranks, best.split, owner, node);
    if (STATISTIC == OF_DEVIANCE) {
        u32 n_zeros;
        const ScoredSplit other = best_with_zeros(rules, node.scale, hist, prefix.total, position, n_zeros);
        if (other.gain > from_lane(best.split.gain, owner)) {
            const auto side_of = [&](i32 j) {
                return ranks.of(j) == MISSING_BIN ? MISSING_BIN : ranks.of(j) >= n_zeros && ranks.of(j) != other.bin;
            };
            word = category_mask_word(side_of, 0, side_of_missing(other.missing_left, other.count, prefix.total.count));
            best.split = other;
        }
    }
    best.split.missing_left = side_of_missing(best.split.missing_left, best.split.count, prefix.total.count);
    if (lane() == owner) choices[blockIdx.x] = best;
    if (lane() < MASK_WORDS) masks[(i64)blockIdx.x * MASK_WORDS + lane()] = word;
}

// A warp for each node. Replaces its split by the best of its n categorical ones if that is better, and writes its
// category mask, which is zero otherwise.
KERNEL choose_categories(NodeBatch batch, Rules rules, const Choice* choices, const u32* masks, i32 n) {
    const i64 index = grid_thread() / 32;
    if (index >= batch.n_nodes) return;
    PartitionNode& node = batch.nodes[index];
    const Choice& best = best_of(choices + index * n, n);
    if (lane()) return;
    const bool is_better = is_split(best.split) && standing_of(node.split) < standing_of(best.split);
    if (is_better) node.split = best.split, node.feature = rules.orders[best.split.position];
    const u32* mask = masks + (&best - choices) * MASK_WORDS;
    for (i32 j = 0; j < MASK_WORDS; j++) ((u32*)node.categories)[j] = is_better ? mask[j] : 0;
}
