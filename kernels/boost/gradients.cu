// The passes over all training rows that begin a tree: its gradients, and then their integer form. CPU twin:
// cpu/boost/rounding.py.
#include "boost/losses.cuh"
#include "boost/rounding.cuh"

// Give every row the same scores: scores[score][row] = initial[score]. A thread for each of the n items.
KERNEL fill_scores(const f64* initial, i64 n_rows, i64 n, f64* scores) {
    if (grid_thread() < n) scores[grid_thread()] = initial[grid_thread() / n_rows];
}

// Begin the trees of a round for the scores from `first_score` on. This kernel has all the arguments that change from
// round to round, so that the host packs those of the others only once.
//
// Grid: one block, of which one thread works.
KERNEL begin_trees(TreeState* states, i32* n_complete, u64 round, i32 first_score) {
    if (thread()) return;
    TreeState state = {};
    state.round = round, state.score = first_score + blockIdx.y;
    states[blockIdx.y] = state;
    if (blockIdx.y == 0) *n_complete = 0;
}

// Write what turns the scores of each row's classes into probabilities: the highest score to normalizers[0][row], and
// the inverse of the softmax's total to normalizers[1][row]. A thread for each row.
KERNEL normalize_scores(Loss loss, ScoredRows rows, f64* normalizers) {
    const i64 row = grid_thread();
    if (row >= rows.n_rows) return;
    const Softmax softmax(loss, rows, row);
    normalizers[row] = softmax.highest, normalizers[rows.n_rows + row] = 1.0 / softmax.total;
}

// The Magnitudes of one block's rows, which need fewer bits.
struct BlockMagnitudes {
    u64 top;
    u32 log_sum, n_nonzero;

    DEVICE BlockMagnitudes operator+(const BlockMagnitudes& b) const {
        return {greater(top, b.top), log_sum + b.log_sum, n_nonzero + b.n_nonzero};
    }
};

static_assert(PASS_ROWS <= 1LL << (LOG_SHIFT - 31), "a block's sum of logarithms fits 32 bits");

template <class Move> DEVICE BlockMagnitudes each(const BlockMagnitudes& a, Move move) {
    return {move(a.top), move(a.log_sum), move(a.n_nonzero)};
}

// Return the magnitudes of one value, which counts as at least `least` in all but the top.
DEVICE BlockMagnitudes magnitudes_of(f64 value, f64 least) {
    const u64 bits = magnitude_bits(value), size = greater(bits, (u64)__double_as_longlong(least));
    return {bits, (u32)(size >> LOG_SHIFT), size != 0};
}

// Add the magnitudes of all threads to `total`. Whole block.
DEVICE void add_magnitudes(Magnitudes& total, const BlockMagnitudes& own) {
    const BlockMagnitudes all = block_reduce(own, Sum());
    if (thread()) return;
    atomicMax(&total.top, all.top);
    atomicAdd(&total.log_sum, (u64)all.log_sum), atomicAdd(&total.n_nonzero, (u64)all.n_nonzero);
}

// Write each row's weighted negative gradient and hessian, and measure them. `normalizers` are given if there is a
// score for each class.
//
// Grid: ranges of PASS_ROWS rows.
KERNEL measure_gradients(Boosting job, const f64* normalizers) {
    const Tree tree = {job};
    const ScoredRows& rows = job.rows;
    const u32 score = tree.state().score, stop = lesser(blockIdx.x * PASS_ROWS + PASS_ROWS, tree.n_rows());
    const f64* scores = rows.scores + (u64)score * tree.n_rows();
    BlockMagnitudes gradients = {}, hessians = {};
#pragma unroll 2
    for (u32 row = blockIdx.x * PASS_ROWS + thread(); row < stop; row += BLOCK) {
        const f64 y = rows.y[row], weight = weight_of(rows, row), least = weight * job.loss.least_size;
        Derivatives own;
        if (normalizers) {
            const f64 probability = exponential(scores[row] - normalizers[row]) * normalizers[tree.n_rows() + row];
            own = class_derivatives(y == score, probability);
        } else {
            own = derivatives_of(job.loss, y, scores[row]);
        }
        const f64 gradient = weight * own.gradient, hessian = weight * own.hessian;
        tree.gradients()[row] = gradient, tree.hessians()[row] = hessian;
        gradients = gradients + magnitudes_of(gradient, least), hessians = hessians + magnitudes_of(hessian, least);
    }
    add_magnitudes(tree.state().gradients, gradients);
    add_magnitudes(tree.state().hessians, hessians);
}

// Return a value rounded down or up at random, by 16 bits of `noise`, so that it is right on average.
DEVICE i32 randomly_rounded(f64 value, u32 noise) { return __double2int_rd(value + ((f64)noise + 0.5) * 0x1p-16); }

// List the rows that the tree sees as the root's entries, in any order, with their narrow integers if the tree uses
// those. Also sum the root's search integers.
//
// Grid: ranges of PASS_ROWS rows, of which each warp takes a consecutive share.
KERNEL list_seen_rows(Boosting job) {
    const Tree tree = {job};
    TreeState& state = tree.state();
    const TreeScales scales = scales_of(job.rules, state.gradients, state.hessians);
    if (scales.has_diverged) return;
    const Keys keys(tree);
    const u32 first = blockIdx.x * PASS_ROWS + warp() * PASS_ITEMS * 32 + lane();
    u32 ballots[PASS_ITEMS], n_seen = 0;
#pragma unroll
    for (i32 j = 0; j < PASS_ITEMS; j++) {
        const u32 row = first + 32 * j;
        ballots[j] = __ballot_sync(ALL_LANES, row < tree.n_rows() && keys.sees(job.rules, row));
        n_seen += __popc(ballots[j]);
    }

    Part<SeenRow> entries = tree.entries(0) + reserve(&state.root.count, n_seen);
    Moments sums = {};  // Of gradients, of hessians as weights, and of squared gradients.
#pragma unroll
    for (i32 j = 0; j < PASS_ITEMS; j++) {
        if (ballots[j] >> lane() & 1) {
            const u32 row = first + 32 * j;
            const f64 gradient = tree.gradients()[row] * scales.gradient;
            const f64 hessian = tree.hessians()[row] * scales.hessian;
            u32 pair = 0;
            if (scales.is_narrow) {
                const u32 noise = hashed(keys.noise, row);
                const i32 g = randomly_rounded(gradient, noise & 0xFFFF), h = randomly_rounded(hessian, noise >> 16);
                pair = (u32)g << 16 | h, sums = sums + Moments{g, h, g * g};
            } else {
                const i64 g = __double2ll_rn(gradient), shortened = g >> square_shift(job.rules, scales);
                sums = sums + Moments{g, __double2ll_rn(hessian), shortened * shortened};
            }
            entries[lanes_before(ballots[j])] = {row, pair};
        }
        entries.first += __popc(ballots[j]);
    }
    sums = block_reduce(sums, Sum());
    if (thread()) return;
    atomicAdd(&state.root.gradient, (u64)sums.sum), atomicAdd(&state.root.hessian, (u64)sums.weight);
    atomicAdd(&state.root.square, (u64)sums.square);
}
