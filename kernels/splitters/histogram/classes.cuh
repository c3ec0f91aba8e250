// One block searches one feature of a large node under a class criterion. CPU twins: cpu/split/class_histograms.py and
// cpu/split/classes.py.
//
// Entries are sorted by class, so they are read once, a *window* of WINDOW classes at a time. One warp takes the
// running sums of each class's histogram. Then thread b adds each class's terms to the split after bin b. Under Gini, a
// term is a squared weight:
//
//     bin                0   1   2
//     class 0, running   2   3   3
//     class 1, running   0   1   4
//     left purity        4  10  25      2^2 + 0^2,  3^2 + 1^2,  ...
//     right purity      17   9   0      1^2 + 4^2,  0^2 + 3^2,  ...
//
// A node of more than CHUNK rows is summed by many blocks: see splitters/histogram/class_chunks.cuh.
#pragma once
#include "common/bin_sums.cuh"
#include "split/best_split.cuh"
#include "splitters/histogram/feature_group.cuh"

constexpr i32 WINDOW = N_WARPS;

// The number of rows and the fixed-point weight in each bin, for one class and one feature.
struct ClassHistogram {
    BinWords count;
    WideBinWords weight;

    DEVICE Counted<i64> at(u32 bin) const { return {(i32)count.of[bin], weight.at(bin)}; }

    // Replace each bin's count and weight by the running sums up to and including that bin. Whole warp.
    DEVICE void accumulate() {
        Counted<i64> through[RUN], total;
#pragma unroll
        for (i32 j = 0; j < RUN; j++) through[j] = j ? through[j - 1] + at(lane() * RUN + j) : at(lane() * RUN);
        const Counted<i64> before = sum_before(through[RUN - 1], total);
#pragma unroll
        for (i32 j = 0; j < RUN; j++) {
            count.of[lane() * RUN + j] = before.count + through[j].count;
            weight.set(lane() * RUN + j, before.sums + through[j].sums);
        }
    }
};

// The shared memory of a block's search.
struct Scratch {
    ClassHistogram hist[WINDOW];  // One for each class of the current window.
    Choice found[GROUP];          // The result: the feature's best split.
    i32 window_stop;              // The index of the first entry past the current window's classes.
};

// The statistics of the split after this thread's bin, added up class by class.
struct ClassSplitSums {
    Stat without, with;             // The left side if missing values go right, and if they go left.
    i64 weight;                     // The weight of all rows that were added.
    bool is_occupied, has_missing;  // Whether this bin has rows, and whether the missing bin has.

    // Add one class, whose running sums `hist.at(bin)` returns. `shift` is the node's `class_shift`, and `may_miss` is
    // false if the feature is known to have no missing values.
    template <class Histogram> DEVICE void add(const Histogram& hist, i32 shift, bool may_miss) {
        const i32 bin = thread();
        const Counted<i64> whole = hist.at(MISSING_BIN), left = hist.at(bin);
        if (whole.count == 0) return;
        const auto stat_of = [&](i32 count, i64 on_left) {
            const i64 right_term = class_term(whole.sums - on_left, shift);
            return Stat{count, {class_term(on_left, shift), on_left, right_term}};
        };
        without = without + stat_of(left.count, left.sums);
        weight += whole.sums;
        if (bin == MISSING_BIN) return;
        is_occupied |= left.count != (bin ? hist.at(bin - 1).count : 0);
        if (!may_miss) return;
        const Counted<i64> present = hist.at(MISSING_BIN - 1);
        const Counted<i64> missing = {whole.count - present.count, whole.sums - present.sums};
        with = with + stat_of(left.count + missing.count, left.sums + missing.sums);
        has_missing |= missing.count != 0;
    }
};

// The `ClassSplitSums` of all bins of one feature, in the global slot to which the blocks of a node's chunks add: see
// splitters/histogram/class_chunks.cuh. The fields that are not stored follow from the counts and weights of other
// bins.
struct SlotSplitSums {
    u64 count[N_BINS], weight[N_BINS], left[N_BINS], right[N_BINS], left_with[N_BINS], right_with[N_BINS];

    // Add this thread's statistics to those of its bin.
    DEVICE void add(const ClassSplitSums& sides, bool may_miss) {
        if (!sides.weight && !sides.without.count && !sides.with.count) return;
        const auto add_to = [](u64* words, i64 value) { atomicAdd(words + thread(), (u64)value); };
        const Purity &without = sides.without.sums, &with = sides.with.sums;
        add_to(count, sides.without.count), add_to(weight, without.weight);
        add_to(left, without.left), add_to(right, without.right);
        if (may_miss) add_to(left_with, with.left), add_to(right_with, with.right);
    }

    // Return the statistics of this thread's bin.
    DEVICE ClassSplitSums read() const {
        const i32 bin = thread(), n_missing = count[MISSING_BIN] - count[MISSING_BIN - 1];
        const i64 own_weight = weight[bin], missing_weight = weight[MISSING_BIN] - weight[MISSING_BIN - 1];
        const Stat without = {(i32)count[bin], {(i64)left[bin], own_weight, (i64)right[bin]}};
        const Purity with = {(i64)left_with[bin], own_weight + missing_weight, (i64)right_with[bin]};
        const bool is_occupied = bin != MISSING_BIN && count[bin] != (bin ? count[bin - 1] : 0);
        return {without, {without.count + n_missing, with}, (i64)weight[MISSING_BIN], is_occupied, n_missing != 0};
    }
};

static_assert(sizeof(SlotSplitSums) == CLASS_SLOT_WORDS * N_BINS * sizeof(u64), "the host allocates another size");

// Return the index of the `SlotSplitSums` of a node and its group's feature, within the array of slots.
DEVICE i64 sides_index(const Rules& rules, const Node& node, const Group& group) {
    return (i64)node.slot * rules.max_features + group.first;
}

// Reads one feature of a node's entries into a histogram for each class.
template <class Rows> struct ClassRows {
    const Rows& sample;
    const Rules& rules;
    const Node& node;
    i32 feature;
    OwnBins own;  // The node's own bins, or else table_bins().

    // Return the class of the entry at this index.
    DEVICE i32 class_at(i32 index) const { return (i32)sample.entries[index].y; }

    // Add one entry to the count and the weight of its bin.
    DEVICE void add(ClassHistogram& hist, const Entry& entry) const {
        const u32 bin = own.shift < 0
            ? bins_of(sample.table, entry.row)[feature]
            : own.bin(key_at(sample.table.matrix, entry.row, feature));
        hist.count.add(bin, 1);
        if (rules.rescale) {
            hist.weight.add(bin, integer_weight_of(weight_of(sample.weights, entry, node.tree), node.scale));
        }
        else hist.weight.low.add(bin, entry.count);  // The draws of a whole tree fit in 32 bits.
    }

    // Fill scratch.hist with the first WINDOW classes of a range of entries, and return the index of the first entry
    // past those classes. Whole block.
    DEVICE i32 sum_window(Scratch& scratch, Span span) const {
        clear(scratch.hist[warp()]);
        if (thread() == 0) scratch.window_stop = span.stop;
        __syncthreads();
        const i32 first_class = class_at(span.start);
        if (first_class == class_at(span.stop - 1)) {  // Most chunks hold one class, and then no label need be read.
            for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) add(scratch.hist[0], sample.entries[i]);
        } else {
            add_until_window_ends(scratch, span, first_class);
        }
        __syncthreads();
        return scratch.window_stop;
    }

    // Add this thread's entries to the histograms of their classes, until one lies past the window that starts at
    // `first_class`. Then lower scratch.window_stop to that entry's index.
    DEVICE void add_until_window_ends(Scratch& scratch, Span span, i32 first_class) const {
        for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
            const Entry entry = sample.entries[i];
            const i32 k = (i32)entry.y - first_class;
            if (k >= WINDOW) {
                atomicMin(&scratch.window_stop, (i32)i);
                break;
            }
            add(scratch.hist[k], entry);
        }
    }

    // Call `use(label, hist)` for each class from the first to the last in a range of entries, where `hist` holds the
    // class's running sums over the bins. Whole block.
    template <class Use> DEVICE void for_each_class(Scratch& scratch, Span span, Use use) const {
        for (i32 start = span.start, stop; start < span.stop; start = stop) {
            stop = sum_window(scratch, {start, span.stop});
            const i32 first_class = class_at(start), n_classes = class_at(stop - 1) - first_class + 1;
            if (warp() < n_classes) scratch.hist[warp()].accumulate();
            __syncthreads();
#pragma unroll 1
            for (i32 k = 0; k < n_classes; k++) use(first_class + k, scratch.hist[k]);
            __syncthreads();
        }
    }
};

// Return the total fixed-point weight of a range of a node's entries. Whole block.
template <class Rows> DEVICE i64 weigh_span(const Rows& sample, const Node& node, Span span) {
    i64 total = 0;
    for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
        total += integer_weight_of(weight_of(sample.weights, sample.entries[i], node.tree), node.scale);
    }
    return block_reduce(total, Sum());
}

// Return the statistics of the split after this thread's bin, from a pass over all of a node's rows. Whole block.
template <class Rows> DEVICE ClassSplitSums sum_sides(Scratch& scratch, const ClassRows<Rows>& rows, bool may_miss) {
    const Span span = {rows.node.start, rows.node.stop};
    const i32 shift = rows.rules.rescale ? class_shift(weigh_span(rows.sample, rows.node, span)) : 0;
    ClassSplitSums sides = {};
    rows.for_each_class(scratch, span, [&](i32, const ClassHistogram& hist) { sides.add(hist, shift, may_miss); });
    return sides;
}

// Find the best split of the group's one feature, and leave it in scratch.found[0]. If `slots` is given, the node's
// rows have already been summed there. If `may_rebin`, a node whose values all lie in one inexact bin makes finer bins
// of its own. If `all` is given, every split also goes to all[position][bin][missing side]. Whole block.
template <class Rows> DEVICE void search_group(
    Scratch& scratch, const Rows& sample, const Rules& rules, const Node& node, const Group& group,
    const u64* slots, bool may_rebin, ScoredSplit* all
) {
    const i32 feature = group.feature(rules, 0), position = group.position(rules, 0);
    OwnBins own = table_bins();
    ClassSplitSums sides;
    while (true) {
        const bool may_miss = !may_rebin || has_missing(sample.table, feature);
        if (slots && own.shift < 0) sides = ((const SlotSplitSums*)slots)[sides_index(rules, node, group)].read();
        else sides = sum_sides(scratch, ClassRows<Rows>{sample, rules, node, feature, own}, may_miss);
        if (!may_rebin || own.shift >= 0 || __syncthreads_count(sides.is_occupied) != 1) break;
        if (!__syncthreads_or(sides.is_occupied && is_inexact(sample.table, feature, thread()))) break;
        own = own_bins(sample, node, feature);
    }
    const i32 next = next_bit(block_ballot(sides.is_occupied), thread() + 1);
    const Stat total = {node.stop - node.start, {0, sides.weight, 0}};
    ScoredSplit best = no_split();
#pragma unroll 1
    for (i32 side = 0; sides.is_occupied && side <= (i32)sides.has_missing; side++) {
        const Stat left = side ? sides.with : sides.without;
        const f64 here = left.count < total.count ? gain(rules, node.scale, left, total) : no_gain();
        const u32 next_bin = next == BLOCK ? MISSING_WIDE_BIN : next;
        const i32 missing_left = sides.has_missing ? side : -1;
        const ScoredSplit split = new_split(here, left, position, thread(), next_bin, missing_left);
        if (all) all[((i64)position * N_BINS + thread()) * 2 + side] = split;
        if (here > best.gain) best = split;
    }
    if (is_best(best)) scratch.found[0] = {best, 0.0, own.least, own.shift};
    __syncthreads();
}
