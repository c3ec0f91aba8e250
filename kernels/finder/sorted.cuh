// A tile of a node's rows, in the order of one feature's four-byte bins.
#pragma once
#include "split/best_split.cuh"
#include "finder/partition_rows.cuh"

struct SortedTile {
    const SortedBatch& sorted;
    PartitionSample sample;
    const PartitionNode& node;
    i32 index, n_rows;  // Of the node.
    Span span;          // Of its rows, counted from its first.

    DEVICE SortedTile(const SortedBatch& sorted, i32 index)
        : sorted(sorted), sample(sample_of(sorted.held)), node(sorted.batch.nodes[index]), index(index),
          n_rows(node.stop - node.start) {
        const Span own = tile_of(node);
        span = {own.start - node.start, own.stop - node.start};
    }

    DEVICE u32 bin(i64 i) const {
        return i < n_rows ? (u32)sorted.keys[sorted.order[node.first_key + i]] : MISSING_WIDE_BIN;
    }

    DEVICE Entry entry(i64 i) const {
        return sample.entries[node.start + (sorted.order[node.first_key + i] - node.first_key)];
    }
};

// A node's running sums have a line for each tile, of `line_words` words, after a line of zeros.
DEVICE i64* line_of(const SortedBatch& sorted, i32 index, i64 number) {
    return sorted.sums + (sorted.batch.nodes[index].first_tile + index + number) * sorted.line_words;
}

DEVICE i32 count_tiles(const PartitionNode& node) { return (node.stop - node.start - 1) / TILE + 1; }

// The left of the cut after a row with missing values sent right and sent left, and the node.
struct SortedSides {
    Stat without, with, total;
};
