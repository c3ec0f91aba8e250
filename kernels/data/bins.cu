// Turning values into one-byte bins. CPU twin: cpu/data/quantize.py.
#include "common/keys.cuh"

// The number of features that one block bins. Their edges, minima and maxima take 24 KiB of shared memory.
constexpr i32 BIN_GROUP = BIN_GROUP_BYTES / sizeof(Key);

// Return the index of edge number `edge` in a binary search tree that is stored level by level, with its root at 1. In
// that layout the lanes of a warp have few bank conflicts. The last edge is padding, and gets the unused index 0.
DEVICE i32 heap_index(i32 edge) { return edge == N_BINS - 1 ? 0 : (N_BINS + edge + 1) >> __ffs(edge + 1); }

// Write bins[row][feature] for each of the `n_listed` features, and find the min and max of the values in each bin. The
// values of a watched feature that equal none of its edges are reported in `strays`.
//
// Grid:    ranges of BIN_ROWS rows * groups of listed features. A thread keeps to one feature.
// Reads:   edges[listed feature][bin], of the table's own type. If `sources` is given, a row is binned by the values
//          of row sources[row].
// Updates: low[listed feature][bin] and high[listed feature][bin], ordered keys that start as those of inf and -inf.
KERNEL fill_bins(
    Matrix matrix, const u32* sources, const i32* features, i32 n_listed, const void* edges, Strays strays,
    u8* bins, i64 bin_stride, i64* low, i64* high
) {
    __shared__ Key heap[N_BINS][BIN_GROUP], least[N_BINS][BIN_GROUP], most[N_BINS][BIN_GROUP];
    const i32 n_groups = (n_listed + BIN_GROUP - 1) / BIN_GROUP;
    const i32 first = blockIdx.x % n_groups * BIN_GROUP, n = lesser(BIN_GROUP, n_listed - first);
    const i32 k = thread() % n, step = BLOCK / n, first_row = thread() / n;
    const bool is_active = first_row < step;
    const i64 own_bins = (i64)(first + k) * N_BINS;
    for (i32 bin = first_row; is_active && bin < N_BINS; bin += step) {
        heap[heap_index(bin)][k] = key_of(((const RawValue*)edges)[own_bins + bin]);
        least[bin][k] = LAST_KEY, most[bin][k] = FIRST_KEY;
    }
    __syncthreads();

    const i32 feature = features[first + k];
    const bool is_watched = strays.watch[first + k];
    const u32 start = blockIdx.x / n_groups * BIN_ROWS, stop = lesser<i64>((i64)start + BIN_ROWS, matrix.n_rows);
    const RawValue* raw = raw_value_at(matrix, start + first_row, feature);
    u8* out = bins + (start + first_row) * bin_stride + feature;
    for (u32 row = start + first_row; is_active && row < stop; row += step) {
        Key key = key_of(sources ? *raw_value_at(matrix, sources[row], feature) : *raw), edge_above = LAST_KEY;
        u32 index = BIN_GROUP + k;  // The flat index of heap[node][k], starting at the root, node 1.
#pragma unroll
        for (i32 size = 1; size < N_BINS; size *= 2) {
            const Key edge = ((const Key*)heap)[index];
            index = 2 * index + (edge < key ? BIN_GROUP - k : -k);
            if (edge >= key) edge_above = edge;
        }
        u32 bin = index / BIN_GROUP - N_BINS;
        if (key == LAST_KEY) {
            key = ZERO_KEY, bin = MISSING_BIN;
        } else if (is_watched && edge_above != key) {
            const i64 stray = atomicAdd(strays.n_found, 1ULL);
            if (stray < strays.capacity) {
                strays.positions[stray] = first + k, strays.values[stray] = unordered(wide_key(key));
            }
        }
        *out = bin;
        // In shared memory a 64-bit atomic is a loop, so compare first: a bin's min and max soon stop changing.
        if (!IS_DOUBLE || key < *(volatile Key*)&least[bin][k]) atomicMin(&least[bin][k], key);
        if (!IS_DOUBLE || key > *(volatile Key*)&most[bin][k]) atomicMax(&most[bin][k], key);
        raw += step * matrix.row_stride, out += step * bin_stride;
    }
    __syncthreads();

    for (i32 bin = first_row; is_active && bin < N_BINS; bin += step) {
        if (least[bin][k] == LAST_KEY) continue;
        atomicMin(low + own_bins + bin, wide_key(least[bin][k]));
        atomicMax(high + own_bins + bin, wide_key(most[bin][k]));
    }
}
