// The loss of some rows, summed in integers so that the order of the threads does not matter. The host adds up the
// blocks' sums: see `mean_loss` in backends/boosting/plan.py.
#include "boost/losses.cuh"
#include "boost/rounding.cuh"

// Write the weighted loss of each LOSS_ROWS consecutive rows to sums[block]. It is infinite if a row's is not finite.
KERNEL sum_losses(Loss loss, ScoredRows rows, f64* sums) {
    __shared__ f64 terms[LOSS_ROWS];  // Each thread reads only those that it wrote.
    u64 top = 0;
#pragma unroll 1
    for (u32 i = thread(); i < LOSS_ROWS; i += BLOCK) {
        const u32 row = blockIdx.x * LOSS_ROWS + i;
        terms[i] = row < (u32)rows.n_rows ? weight_of(rows, row) * greater(loss_of(loss, rows, row), 0.0) : 0.0;
        top = greater(top, magnitude_bits(terms[i]));
    }
    top = block_reduce(top, Most());
    const f64 scale = scale_for(__longlong_as_double(top), LOSS_BITS);
    i64 total = 0;
    for (u32 i = thread(); i < LOSS_ROWS && is_finite(top); i += BLOCK) total += __double2ll_rn(terms[i] * scale);
    total = block_reduce(total, Sum());
    if (thread() == 0) sums[blockIdx.x] = is_finite(top) ? (f64)total / scale : unordered(INFINITY_KEY);
}
