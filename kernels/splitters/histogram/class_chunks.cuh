// Many blocks sum one feature of a node under a class criterion, a slab of its entries each.
//
// What a threshold needs is a sum of terms over the classes, and entries are sorted by class. So a
// block adds to the node's slot the terms of each class that lies wholly in its slab. Only a class
// that opens a slab may reach into others. Its histogram is added up in global memory, at the first
// slab that it opens, and a later launch adds its terms. Memory thus does not grow with the classes.
//
//     entries      0 0 0 1 2 2 | 2 2 2 2 2 2 | 2 2 3 4 4 4 | 5 5 6
//     histogram    of class 0    of class 2    unused        of class 5
//     at once      1                           3 and 4       6
#pragma once
#include "splitters/histogram/classes.cuh"

// The running sums of one class, in global memory.
struct ChunkHistogram {
    u64 count[N_BINS], weight[N_BINS];

    DEVICE Counted<i64> at(u32 bin) const { return {(i32)count[bin], (i64)weight[bin]}; }

    // Whole block.
    DEVICE void add(const ClassHistogram& hist) {
        const Counted<i64> own = hist.at(thread());
        atomicAdd(count + thread(), (u64)own.count);
        atomicAdd(weight + thread(), (u64)own.sums);
    }
};

static_assert(sizeof(ChunkHistogram) == CLASS_CHUNK_WORDS * N_BINS * sizeof(u64), "the host gives it other room");

// A slab of a node's entries. `Rows` is a Sample, or the split finder's PartitionSample.
template <class Rows> struct ClassChunk {
    const Rows& sample;
    const Rules& rules;
    const Node& node;
    i32 index;             // Among the node's slabs.
    const ClassSums& sums;

    // Add the slab's weight to the node's. Whole block.
    DEVICE void weigh() const {
        const i64 weight = weigh_span(sample, node, span_of(node, index, CHUNK));
        if (thread() == 0) atomicAdd(sums.weights + node.first_chunk, (u64)weight);
    }

    // Sum a feature of the slab: into the node's slot, or into its slabs' histograms. Whole block.
    DEVICE void add(Scratch& scratch, const Group& group, u64* slots, bool may_miss) const {
        const Span span = span_of(node, index, CHUNK);
        const i32 first_class = opening_class(index), next_class = span.stop < node.stop ? opening_class(index + 1) : -1;
        const i32 first_opened = first_opened_by(first_class), shift = shift_of_node();
        const ClassRows<Rows> rows = {sample, rules, node, group.feature(rules, 0), table_bins()};
        Sides sides = {};
        rows.for_each_class(scratch, span, [&](i32 label, const ClassHistogram& hist) {
            if (label != first_class && label != next_class) sides.add(hist, shift, may_miss);
            else histogram(label == first_class ? first_opened : index + 1, group).add(hist);
        });
        ((SlotSides*)slots)[sides_index(rules, node, group)].add(sides, may_miss);
    }

    // Add the terms of the slab's histogram, now that it is whole, to the node's slot. Whole block.
    DEVICE void close(const Group& group, u64* slots, bool may_miss) const {
        Sides sides = {};
        sides.add(histogram(index, group), shift_of_node(), may_miss);
        ((SlotSides*)slots)[sides_index(rules, node, group)].add(sides, may_miss);
    }

    DEVICE i32 shift_of_node() const { return rules.rescale ? class_shift(sums.weights[node.first_chunk]) : 0; }
    DEVICE i32 opening_class(i32 chunk) const { return (i32)sample.entries[node.start + chunk * CHUNK].y; }

    // Return the first of the node's slabs that this slab's first class opens.
    DEVICE i32 first_opened_by(i32 label) const {
        i32 low = 0, high = index;
        while (low < high) {
            const i32 middle = (low + high) / 2;
            if (opening_class(middle) < label) low = middle + 1; else high = middle;
        }
        return low;
    }

    DEVICE ChunkHistogram& histogram(i32 chunk, const Group& group) const {
        return ((ChunkHistogram*)sums.histograms)[(i64)(node.first_chunk + chunk) * rules.max_features + group.first];
    }
};
