// Many blocks sum one feature of a node under a class criterion, each for one chunk of its entries.
//
// A split's gain needs a sum of terms over the classes, and a class's term needs that class's complete histogram.
// Entries are sorted by class, so a block can add the terms of each class that lies wholly in its chunk straight to the
// node's slot. Only a class that *opens* a chunk, by holding its first entry, may reach into other chunks. Its
// histogram is added up in global memory, at the first chunk that it opens, and a later launch adds its terms. Memory
// thus does not grow with the number of classes.
//
//     classes by chunk    0 0 0 1 2 2 | 2 2 2 2 2 2 | 2 2 3 4 4 4 | 5 5 6
//     its histogram       of class 0    of class 2    unused        of class 5
//     added at once       1                           3 and 4       6
#pragma once
#include "splitters/histogram/classes.cuh"

// The running sums over the bins of one class's rows and weights, in global memory.
struct ChunkHistogram {
    u64 count[N_BINS], weight[N_BINS];

    DEVICE Counted<i64> at(u32 bin) const { return {(i32)count[bin], (i64)weight[bin]}; }

    // Add the running sums that one block has for this class. Whole block.
    DEVICE void add(const ClassHistogram& hist) {
        const Counted<i64> own = hist.at(thread());
        atomicAdd(count + thread(), (u64)own.count);
        atomicAdd(weight + thread(), (u64)own.sums);
    }
};

static_assert(sizeof(ChunkHistogram) == CLASS_CHUNK_WORDS * N_BINS * sizeof(u64), "the host allocates another size");

// One chunk of a node's entries. `Rows` is a Sample, or the split finder's PartitionSample.
template <class Rows> struct ClassChunk {
    const Rows& sample;
    const Rules& rules;
    const Node& node;
    i32 index;  // The chunk's number within its node.
    const ClassSums& sums;

    // Add the chunk's fixed-point weight to its node's, in sums.weights. Whole block.
    DEVICE void weigh() const {
        const i64 weight = weigh_span(sample, node, span_of(node, index, CHUNK));
        if (thread() == 0) atomicAdd(sums.weights + node.first_chunk, (u64)weight);
    }

    // Sum the group's one feature over the chunk. A class that opens this chunk or the next is added to its histogram
    // in global memory, and any other to the node's slot. `may_miss` is false if the feature is known to have no
    // missing values. Whole block.
    DEVICE void add(Scratch& scratch, const Group& group, u64* slots, bool may_miss) const {
        const Span span = span_of(node, index, CHUNK);
        const i32 first_class = opening_class(index);
        const i32 next_class = span.stop < node.stop ? opening_class(index + 1) : -1;
        const i32 first_opened = first_opened_by(first_class), shift = shift_of_node();
        const ClassRows<Rows> rows = {sample, rules, node, group.feature(rules, 0), table_bins()};
        ClassSplitSums sides = {};
        rows.for_each_class(scratch, span, [&](i32 label, const ClassHistogram& hist) {
            if (label != first_class && label != next_class) sides.add(hist, shift, may_miss);
            else histogram(label == first_class ? first_opened : index + 1, group).add(hist);
        });
        ((SlotSplitSums*)slots)[sides_index(rules, node, group)].add(sides, may_miss);
    }

    // Add the terms of the chunk's histogram, which all blocks have now finished, to the node's slot. Whole block.
    DEVICE void close(const Group& group, u64* slots, bool may_miss) const {
        ClassSplitSums sides = {};
        sides.add(histogram(index, group), shift_of_node(), may_miss);
        ((SlotSplitSums*)slots)[sides_index(rules, node, group)].add(sides, may_miss);
    }

    // Return the bits by which the node's class weights are shifted right: see `class_shift`.
    DEVICE i32 shift_of_node() const { return rules.rescale ? class_shift(sums.weights[node.first_chunk]) : 0; }
    // Return the class of the first entry of the node's chunk that has this number.
    DEVICE i32 opening_class(i32 chunk) const { return (i32)sample.entries[node.start + chunk * CHUNK].y; }

    // Return the number of the first of the node's chunks that opens with the class `label`, which opens this one.
    DEVICE i32 first_opened_by(i32 label) const {
        i32 low = 0, high = index;
        while (low < high) {
            const i32 middle = (low + high) / 2;
            if (opening_class(middle) < label) low = middle + 1; else high = middle;
        }
        return low;
    }

    // Return the global histogram of one of the node's chunks, for the group's feature.
    DEVICE ChunkHistogram& histogram(i32 chunk, const Group& group) const {
        return ((ChunkHistogram*)sums.histograms)[(i64)(node.first_chunk + chunk) * rules.max_features + group.first];
    }
};
