// The split finder's rows and nodes, in the forms that a tree's stages read. CPU twin: cpu/finder/view.py.
#pragma once
#include "split/categories.cuh"
#include "split/frontier.cuh"

// Stands for an array of Entry, each made as it is read and drawn once. Null `rows` means every row in order.
struct PartitionEntries {
    const u32* rows;
    const f64* y;

    DEVICE u32 row(u32 offset) const { return rows ? rows[offset] : offset; }

    DEVICE Entry operator[](u32 offset) const {
        const u32 own = row(offset);
        return {own, 1, y[own]};
    }
};

// Has the members of a Sample that the forests' stages read, so that they can run on the finder's rows.
struct PartitionSample {
    Table table;
    Weights weights;
    PartitionEntries entries;
    Bounds bounds;  // Of the node that is searched. Only a search under monotonic constraints sets them.
};

DEVICE Bounds bounds_of(const PartitionSample& sample, const Rules&, const Node&) { return sample.bounds; }

DEVICE PartitionSample sample_of(const PartitionRows& partition) {
    const Matrix shape = {nullptr, 0, 0, 0, partition.n_rows, partition.n_features, 0};
    const Table table = {shape, (const u8*)partition.bins, partition.bin_stride, nullptr, nullptr};
    return {table, {partition.weights, nullptr, 0}, {partition.rows, partition.y}};
}

// Returns a finder's node as the Node that the forests' stages take. Its histograms, if it has any, count as slot 0.
DEVICE Node node_of(const PartitionNode& record) {
    Node node = {record.scale};
    node.start = record.start, node.stop = record.stop, node.first_tile = record.first_tile;
    node.first_chunk = record.first_chunk;
    return node;
}

// Returns the index in the batch of the node that has the tile or chunk `item`: the last whose `first` is at most that.
template <class First> DEVICE i32 owner_of(const NodeBatch& batch, i32 item, First first) {
    i32 low = 0, high = batch.n_nodes - 1;
    while (low < high) {
        const i32 middle = (low + high + 1) / 2;
        if (first(batch.nodes[middle]) <= item) low = middle; else high = middle - 1;
    }
    return low;
}

// Returns the index in the batch of the node that has this block's tile.
DEVICE i32 tile_owner(const NodeBatch& batch) {
    return owner_of(batch, blockIdx.x, [](const PartitionNode& node) { return node.first_tile; });
}

// Returns the index in the batch of the node that has this chunk.
DEVICE i32 chunk_owner(const NodeBatch& batch, i32 chunk) {
    return owner_of(batch, chunk, [](const PartitionNode& node) { return node.first_chunk; });
}

// Returns the range of offsets that this block's tile of the node covers.
DEVICE Span tile_of(const PartitionNode& node) { return span_of(node_of(node), blockIdx.x - node.first_tile, TILE); }

// Returns whether the node at this index of the batch may use the feature at this position of the search.
DEVICE bool is_allowed(const NodeBatch& batch, const Rules& rules, i64 node, i32 position) {
    return !batch.allowed || batch.allowed[node * rules.max_features + position];
}

// Returns the row's bin of a feature. A missing value gives MISSING_WIDE_BIN, for one-byte bins too.
DEVICE u32 bin_at(const PartitionRows& partition, u32 row, i64 feature) {
    if (!partition.bin_stride) return ((const u32*)partition.bins)[feature * partition.n_rows + row];
    const u32 bin = ((const u8*)partition.bins)[row * partition.bin_stride + feature];
    return bin == MISSING_BIN ? MISSING_WIDE_BIN : bin;
}

// A node's split, in the form that sends rows to their sides.
struct Route {
    const PartitionRows& partition;
    const PartitionNode& node;
    bool is_categorical = false;

    DEVICE Route(const PartitionRows& partition, const PartitionNode& node) : partition(partition), node(node) {
#pragma unroll
        for (i32 word = 0; word < CATEGORY_WORDS; word++) is_categorical |= node.categories[word] != 0;
    }

    // Returns whether the row goes left. The low byte of a bin is enough to name a category. If no bin is left of a
    // threshold, its `bin` is MISSING_WIDE_BIN, which adding one wraps round to zero.
    DEVICE bool goes_left(u32 row) const {
        const u32 bin = bin_at(partition, row, node.feature);
        const bool missing_left = node.split.missing_left == 1;
        if (is_categorical) return mask_sends_left((const u32*)node.categories, missing_left, (u8)bin);
        return bin == MISSING_WIDE_BIN ? missing_left : bin < node.split.bin + 1;
    }
};
