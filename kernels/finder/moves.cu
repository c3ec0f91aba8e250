// Applying the split finder's splits: moving rows, weighing each side's classes, and writing a node's value to its
// rows. CPU twin: cpu/finder/moves.py. Every kernel but the last two has a block for each tile.
#include "finder/partition_rows.cuh"
#include "split/partition.cuh"

// The first half of a move. Writes a bit for each row's side to `sides`, and each strip's count of left rows to
// `n_left`. It also copies the rows to `staged`, from where move_partition puts them back.
KERNEL route_partition(PartitionRows partition, NodeBatch batch, u32* staged, u32* sides, i32* n_left) {
    const PartitionNode& node = batch.nodes[tile_owner(batch)];
    const Strip strip = strip_of(node_of(node));
    for (i32 i = lane(); i < strip.size; i += 32) staged[strip.start + i] = partition.rows[strip.start + i];
    const Route route(partition, node);
    const i32 count = route_strip(strip, sides, [&](u32 offset) { return route.goes_left(partition.rows[offset]); });
    if (lane() == 0) n_left[strip_number()] = count;
}

// The second half of a move. Writes each node's staged rows to `rows`, the left ones first, in a stable order.
// `left_sums` is the cumulative sum of route_partition's n_left.
KERNEL move_partition(NodeBatch batch, const u32* staged, const u32* sides, const i32* left_sums, u32* rows) {
    const PartitionNode& node = batch.nodes[tile_owner(batch)];
    move_strip(node_of(node), (u32)node.split.count, sides, left_sums, staged, rows);
}

// Adds each row's fixed-point weight to weights[node][0][class], and if it is left of its node's split, also to
// weights[node][1][class].
KERNEL weigh_classes(PartitionRows partition, NodeBatch batch, i64 n_classes, i64* weights) {
    const i64 index = tile_owner(batch);
    const PartitionNode& node = batch.nodes[index];
    const PartitionSample sample = sample_of(partition);
    const Span span = tile_of(node);
    const Route route(partition, node);
    for (i64 i = (i64)span.start + thread(); i - lane() < span.stop; i += BLOCK) {
        const Entry entry = sample.entries[lesser<i64>(i, span.stop - 1)];
        const i32 label = (i32)entry.y;
        const i64 steps = i < span.stop ? integer_weight_of(weight_of(sample.weights, entry, 0), node.scale) : 0;
        const bool is_left = route.goes_left(entry.row);
        // Rows are sorted by class, so a warp mostly has one.
        const bool is_shared = !__any_sync(ALL_LANES, label != from_lane(label, 0));
        for (i32 side = 0; side < 2; side++) {
            i64 own = side && !is_left ? 0 : steps;
            if (is_shared) own = warp_reduce(own, Sum()) * (lane() == 0);
            if (own) atomicAdd((u64*)weights + (2 * index + side) * n_classes + label, (u64)own);
        }
    }
}

// Copies values[node] to out[row] for every row of the batch. Each item is `width` words.
KERNEL spread_words(PartitionRows partition, NodeBatch batch, const i64* values, i64 width, i64* out) {
    const i64 index = tile_owner(batch);
    const Span span = tile_of(batch.nodes[index]);
    for (u32 i = span.start + thread(); i < (u32)span.stop; i += BLOCK) {
        volatile i64* own = out + partition.rows[i] * width;  // A row may be listed twice.
        for (i64 k = 0; k < width; k++) own[k] = values[index * width + k];
    }
}

// A thread for each row of any matrix. Writes 1 to `marks` if the row goes left of the threshold, and else 0.
KERNEL mark_left(Matrix matrix, i64 feature, f64 threshold, i32 missing_left, u8* marks) {
    if (grid_thread() >= matrix.n_rows) return;
    const f64 value = value_at(matrix, grid_thread(), feature);
    marks[grid_thread()] = value != value ? missing_left : value <= threshold;
}

// A thread for each row of any matrix. Writes 1 to `marks` if the row goes left of a categorical split, and else 0. The
// n ascending `categories` go the other way than missing values, and all other values go with those.
KERNEL mark_categories(Matrix matrix, i64 feature, const f64* categories, i64 n, i32 missing_left, u8* marks) {
    if (grid_thread() >= matrix.n_rows) return;
    const f64 value = value_at(matrix, grid_thread(), feature);
    i64 low = 0, high = n;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (categories[middle] < value) low = middle + 1; else high = middle;
    }
    marks[grid_thread()] = (low < n && categories[low] == value) != (missing_left != 0);
}
