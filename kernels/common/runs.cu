// Finding the runs of equal keys in a sorted array. A thread for each key or index.
#include "common/common.cuh"

KERNEL mark_runs(const u64* keys, i64 n, u8* is_first) {
    const i64 i = grid_thread();
    if (i < n) is_first[i] = i == 0 || keys[i] != keys[i - 1];
}

// From the running sum of those marks, write where each run starts, and n after the last.
KERNEL list_runs(const i32* sums, i64 n, i32* starts) {
    const i64 i = grid_thread();
    if (i >= n) return;
    if (i == 0 || sums[i] != sums[i - 1]) starts[sums[i] - 1] = i;
    if (i == n - 1) starts[sums[i]] = n;
}

// out[i] = items[places[i]], in items of `width` four-byte words.
KERNEL gather(const void* items, i32 width, const i32* places, i64 n, void* out) {
    const i64 i = grid_thread();
    for (i32 k = 0; i < n && k < width; k++) {
        ((u32*)out)[i * width + k] = ((const u32*)items)[(i64)places[i] * width + k];
    }
}
