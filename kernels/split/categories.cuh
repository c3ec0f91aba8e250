// Putting a feature's categories in order, so that the ordinary scan finds its best categorical split. CPU twin:
// cpu/split/categories.py, which gives the reason and an example.
//
// One warp orders one histogram, of any layout. The histogram stays as it is, and is then read by rank:
//
//     order_categories(order, [&](u32 bin) { return CategorySums{...}; }, smoothing, min_rows);
//     const auto sorted = sorted_histogram(order, [&](u32 bin) { return hist.at(bin); });
//     ... scan sorted.at(0) to sorted.at(MISSING_BIN) as if the ranks were bins ...
//     write_category_mask(order, last_left, missing_left, mask);
#pragma once
#include "common/collective.cuh"

#ifndef HAS_CATEGORICAL
#define HAS_CATEGORICAL 0
#endif

constexpr i32 MASK_WORDS = N_BINS / 32;  // The 32-bit words of a category mask. A lane has one bin in each.

// What the order needs to know of a bin.
struct CategorySums {
    i64 n_rows, sum, weight;
};

// The categories of one feature in one node, in order. It lies in shared memory.
struct CategoryOrder {
    u8 ranks[N_BINS];  // By bin: its rank, or MISSING_BIN if it has too few rows or is the missing bin.
    u8 bins[N_BINS];   // By rank, for the first n.
    i32 n;             // How many categories have a rank.
};

// Return the integer by which a category is sorted: its smoothed mean, with the bin in place of the last eight bits, so
// that no two categories tie. A category with no weight goes to the end that the sign of its sum points to.
DEVICE i64 category_key(u32 bin, i64 sum, i64 weight, f64 smoothing) {
    const f64 divisor = (f64)weight + smoothing;
    return (ordered(divisor > 0.0 ? (f64)sum / divisor : (f64)sum * 0x1p64) & -(i64)N_BINS) | bin;
}

// The same order in a warp's registers, for kernels that have no shared memory to spare.
struct LaneRanks {
    u64 bytes;
    u32 n;  // How many categories have a rank.

    // Return the rank of bin 32 * j + lane(), or MISSING_BIN if it has none.
    DEVICE u32 of(i32 j) const { return (u8)(bytes >> 8 * j); }
};

// Return the ranks of the bins of a histogram, of which `read(bin)` returns the CategorySums. `smoothing` is added to
// each category's weight, in the fixed-point units of that weight. A category of under `min_rows` rows gets no rank.
// Both are zero for an exact search. Whole warp.
template <class Read> DEVICE LaneRanks rank_categories(Read read, f64 smoothing, i64 min_rows) {
    i64 keys[MASK_WORDS];
    bool has_high_bins = false;
#pragma unroll
    for (i32 j = 0; j < MASK_WORDS; j++) {
        const u32 bin = 32 * j + lane();
        const CategorySums own = read(bin);
        keys[j] = MAX_KEY;
        if (own.n_rows >= greater<i64>(min_rows, 1) && bin != MISSING_BIN) {
            keys[j] = category_key(bin, own.sum, own.weight, smoothing), has_high_bins |= j > 0;
        }
    }
    has_high_bins = __any_sync(ALL_LANES, has_high_bins);  // Most features have so few categories that none is.

    u32 ranks[MASK_WORDS] = {}, n = 0;
#pragma unroll
    for (i32 j = 0; j < MASK_WORDS; j++) {
#pragma unroll 1
        for (u32 lanes = __ballot_sync(ALL_LANES, keys[j] != MAX_KEY); lanes; lanes &= lanes - 1, n++) {
            const i64 other = from_lane(keys[j], __ffs(lanes) - 1);
            ranks[0] += other < keys[0];
            if (!has_high_bins) continue;
#pragma unroll
            for (i32 i = 1; i < MASK_WORDS; i++) ranks[i] += other < keys[i];
        }
    }
    u64 bytes = 0;
#pragma unroll
    for (i32 j = 0; j < MASK_WORDS; j++) bytes |= (u64)(keys[j] == MAX_KEY ? MISSING_BIN : ranks[j]) << 8 * j;
    return {bytes, n};
}

// Fill in `order`, which no lane may still be reading, with what `rank_categories` finds for the same arguments.
// Whole warp.
template <class Read> DEVICE void order_categories(CategoryOrder& order, Read read, f64 smoothing, i64 min_rows) {
    const LaneRanks ranks = rank_categories(read, smoothing, min_rows);
#pragma unroll
    for (i32 j = 0; j < MASK_WORDS; j++) {
        order.ranks[32 * j + lane()] = ranks.of(j);
        if (ranks.of(j) != MISSING_BIN) order.bins[ranks.of(j)] = 32 * j + lane();
    }
    if (lane() == 0) order.n = ranks.n;
    __syncwarp();
}

// A histogram that is read by rank. `At` is a function that returns the statistic T of a bin.
template <class T, class At> struct SortedHistogram {
    const CategoryOrder& order;
    At at_bin;
    T missing;  // Of the missing values, and of the categories that are too rare for a rank.

    // Return the statistic of the category of this rank, or `missing` for MISSING_BIN, or else zero.
    DEVICE T at(u32 rank) const {
        return rank < (u32)order.n ? at_bin(order.bins[rank]) : rank == MISSING_BIN ? missing : T{};
    }
};

// Return the histogram by rank, given `at_bin(bin)`, which returns a bin's statistic. That must be a number, or have +
// and `each`. Whole warp.
template <class At> DEVICE auto sorted_histogram(const CategoryOrder& order, At at_bin) {
    auto missing = decltype(at_bin(0u)){};
#pragma unroll 1
    for (u32 bin = lane(); bin < N_BINS; bin += 32) {
        if (order.ranks[bin] == MISSING_BIN) missing = missing + at_bin(bin);
    }
    return SortedHistogram<decltype(missing), At>{order, at_bin, warp_reduce(missing, Sum())};
}

// Return whether a chosen split sends missing values left. `missing_left` is the candidate's own side for them, 1 or 0,
// or -1 if the node has no missing values and no rare categories. They then go to the child with more rows, or right on
// a tie.
DEVICE bool side_of_missing(i32 missing_left, i64 n_left, i64 n_rows) {
    return missing_left < 0 ? 2 * n_left > n_rows : missing_left;
}

// Return, in lane j, word j of a split's mask: a bit for each bin that goes the other way than missing values do.
// `rank_of(j)` returns the rank of bin 32 * j + lane(). The ranks up to `last_left` go left, and `missing_left` is what
// `side_of_missing` returns. Whole warp.
template <class Rank> DEVICE u32 category_mask_word(Rank rank_of, u32 last_left, bool missing_left) {
    u32 own = 0;
#pragma unroll 1
    for (i32 j = 0; j < MASK_WORDS; j++) {
        const u32 rank = rank_of(j);
        const u32 word = __ballot_sync(ALL_LANES, rank != MISSING_BIN && (rank <= last_left) != missing_left);
        if (lane() == j) own = word;
    }
    return own;
}

// Write the MASK_WORDS words of a split's `mask`, as `category_mask_word` finds them. Whole warp.
DEVICE void write_category_mask(const CategoryOrder& order, u32 last_left, bool missing_left, u32* mask) {
    const u32 word = category_mask_word([&](i32 j) { return order.ranks[32 * j + lane()]; }, last_left, missing_left);
    if (lane() < MASK_WORDS) mask[lane()] = word;
}

// Return whether a categorical split sends a bin, which may be the missing one, to the left.
DEVICE bool mask_sends_left(const u32* mask, bool missing_left, u32 bin) {
    return (mask[bin / 32] >> bin % 32 & 1) != missing_left;
}

// Return whether a feature gets categorical splits. Unless a source is compiled with HAS_CATEGORICAL, none does, and
// the compiler drops all that depends on it.
DEVICE bool is_categorical(const Rules& rules, i32 feature) { return HAS_CATEGORICAL && rules.is_categorical[feature]; }

// Return the mask of a categorical split of a growing tree. Its threshold holds the mask's index in the batch's list.
DEVICE u32* mask_of(const Rules& rules, const InternalNode& internal_node) {
    return rules.category_masks + (i64)internal_node.threshold * MASK_WORDS;
}

// Make an internal node's split a categorical one, and return its mask, which the caller must fill in. One thread.
DEVICE u32* make_categorical(const Rules& rules, InternalNode& internal_node) {
    internal_node.threshold = atomicAdd(rules.n_category_masks, 1);
    internal_node.test |= IS_CATEGORICAL;
    return mask_of(rules, internal_node);
}
