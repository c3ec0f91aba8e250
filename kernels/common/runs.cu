// Finding the runs of equal keys in a sorted array. Each kernel has a thread for each of the n items.
//
//     keys         4  4  7  9  9  9
//     is_first     1  0  1  1  0  0      from mark_runs
//     sums         1  1  2  3  3  3      the caller's running sum
//     starts       0  2  3  6            from list_runs
#include "common/common.cuh"

// Set is_first[i] to whether key i starts a run of equal keys.
KERNEL mark_runs(const u64* keys, i64 n, u8* is_first) {
    const i64 i = grid_thread();
    if (i < n) is_first[i] = i == 0 || keys[i] != keys[i - 1];
}

// Write the index at which each run starts to `starts`, followed by n. `sums` are the running sums of the flags that
// `mark_runs` wrote.
KERNEL list_runs(const i32* sums, i64 n, i32* starts) {
    const i64 i = grid_thread();
    if (i >= n) return;
    if (i == 0 || sums[i] != sums[i - 1]) starts[sums[i] - 1] = i;
    if (i == n - 1) starts[sums[i]] = n;
}

// Set out[i] = items[places[i]] for each i below n. An item is `width` four-byte words.
KERNEL gather(const void* items, i32 width, const i32* indices, i64 n, void* out) {
    const i64 i = grid_thread();
    for (i32 k = 0; i < n && k < width; k++) {
        ((u32*)out)[i * width + k] = ((const u32*)items)[(i64)indices[i] * width + k];
    }
}
