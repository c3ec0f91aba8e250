// A tile of a node's rows, in the order of one feature's four-byte bins.
#pragma once
#include "split/best_split.cuh"
#include "finder/partition_rows.cuh"

// This block's tile of the node at `index`.
struct SortedTile {
    const SortedBatch& sorted;
    PartitionSample sample;
    const PartitionNode& node;
    i32 index, n_rows;  // The node's index in the batch, and its number of rows.
    Span span;          // The tile's rows, counted from the node's first.

    DEVICE SortedTile(const SortedBatch& sorted, i32 index)
        : sorted(sorted), sample(sample_of(sorted.partition_rows)), node(sorted.batch.nodes[index]), index(index),
          n_rows(node.stop - node.start) {
        const Span own = tile_of(node);
        span = {own.start - node.start, own.stop - node.start};
    }

    // Returns the bin of the node's i-th row in sorted order, or MISSING_WIDE_BIN past its last row.
    DEVICE u32 bin(i64 i) const {
        return i < n_rows ? (u32)sorted.keys[sorted.order[node.first_key + i]] : MISSING_WIDE_BIN;
    }

    // Returns the node's i-th row in sorted order.
    DEVICE Entry entry(i64 i) const {
        return sample.entries[node.start + (sorted.order[node.first_key + i] - node.first_key)];
    }
};

// Returns line `number` of the running sums of the node at `index`. A node has a line of zeros, and then a line for
// each tile, each of `line_words` words.
DEVICE i64* line_of(const SortedBatch& sorted, i32 index, i64 number) {
    return sorted.sums + (sorted.batch.nodes[index].first_tile + index + number) * sorted.line_words;
}

DEVICE i32 count_tiles(const PartitionNode& node) { return (node.stop - node.start - 1) / TILE + 1; }

// The statistics left of the threshold after some row, `without` and `with` the missing values; and the node's total.
struct SortedSides {
    Stat without, with, total;
};
