// From the sums of the trees' leaves to predictions. CPU twin: cpu/predict/leaf_sums.py.
#include "common/common.cuh"

// Turn sums[row][output] into means: divide each by counts[row], or by `n_trees` if `counts` is null. A count of zero
// gives NaN. A thread for each sum.
KERNEL divide_sums(f64* sums, i64 n_sums, i64 n_outputs, const i32* counts, i32 n_trees) {
    const i64 i = grid_thread();
    if (i >= n_sums) return;
    const i32 count = counts ? counts[i / n_outputs] : n_trees;
    sums[i] = count ? sums[i] / count : __longlong_as_double(0x7FF8000000000000LL);
}

// Write the label of each row's most probable class to `labels`; of equal ones, the first wins. outputs[row] has a
// probability or a raw score for each class, or if there are fewer outputs than classes, the log-odds of the second.
// `classes` holds each class's label, of `width` bytes. A thread for each row.
KERNEL pick_labels(const f64* outputs, i64 n_rows, i64 n_outputs, const void* classes, i64 n_classes, i64 width,
                   void* labels) {
    const i64 row = grid_thread();
    if (row >= n_rows) return;
    const f64* own = outputs + row * n_outputs;
    i64 best = n_outputs < n_classes && own[0] > 0;
    for (i64 i = 1; i < n_outputs; i++) if (own[i] > own[best]) best = i;
    for (i64 i = 0; i < width; i++) ((u8*)labels)[row * width + i] = ((const u8*)classes)[best * width + i];
}
