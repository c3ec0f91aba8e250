// The split finder's rows and nodes, in the forms that a tree's stages read. CPU twin: cpu/finder/view.py.
#pragma once
#include "split/frontier.cuh"

// Entries that are made as they are read. Null `rows` is every row in order.
struct PartitionEntries {
    const u32* rows;
    const f64* y;

    DEVICE u32 row(u32 place) const { return rows ? rows[place] : place; }

    DEVICE Entry operator[](u32 place) const {
        const u32 own = row(place);
        return {own, 1, y[own]};
    }
};

// Stands for a Sample.
struct PartitionSample {
    Table table;
    Weights weights;
    PartitionEntries entries;
};

DEVICE PartitionSample sample_of(const PartitionRows& held) {
    const Matrix shape = {nullptr, 0, 0, 0, held.n_rows, held.n_features, 0};
    const Table table = {shape, (const u8*)held.bins, held.bin_stride, nullptr, nullptr};
    return {table, {held.weights, nullptr, 0}, {held.rows, held.y}};
}

// Its histograms, if it has any, are slot 0.
DEVICE Node node_of(const PartitionNode& held) {
    Node node = {held.scale};
    node.start = held.start, node.stop = held.stop, node.first_tile = held.first_tile;
    node.first_chunk = held.first_chunk;
    return node;
}

// The place of the last node whose `first` is at most `item`: the one that has that tile or slab.
template <class First> DEVICE i32 owner_of(const NodeBatch& batch, i32 item, First first) {
    i32 low = 0, high = batch.n_nodes - 1;
    while (low < high) {
        const i32 middle = (low + high + 1) / 2;
        if (first(batch.nodes[middle]) <= item) low = middle; else high = middle - 1;
    }
    return low;
}

// That of this block's tile.
DEVICE i32 tile_owner(const NodeBatch& batch) {
    return owner_of(batch, blockIdx.x, [](const PartitionNode& node) { return node.first_tile; });
}

DEVICE i32 chunk_owner(const NodeBatch& batch, i32 chunk) {
    return owner_of(batch, chunk, [](const PartitionNode& node) { return node.first_chunk; });
}

DEVICE Span tile_of(const PartitionNode& node) { return span_of(node_of(node), blockIdx.x - node.first_tile, TILE); }

DEVICE bool is_allowed(const NodeBatch& batch, const Rules& rules, i64 node, i32 position) {
    return !batch.allowed || batch.allowed[node * rules.max_features + position];
}

// The row's bin, with MISSING_WIDE_BIN for a missing value at either width.
DEVICE u32 bin_at(const PartitionRows& held, u32 row, i64 feature) {
    if (!held.bin_stride) return ((const u32*)held.bins)[feature * held.n_rows + row];
    const u32 bin = ((const u8*)held.bins)[row * held.bin_stride + feature];
    return bin == MISSING_BIN ? MISSING_WIDE_BIN : bin;
}

DEVICE bool goes_left(const PartitionRows& held, const PartitionNode& node, u32 row) {
    const u32 bin = bin_at(held, row, node.feature);
    return bin == MISSING_WIDE_BIN ? node.split.missing_left == 1 : bin <= node.split.bin;
}
