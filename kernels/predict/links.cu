// From a booster's raw scores to its predictions. CPU twin: cpu/predict/links.py. Each kernel has a thread for each row.
#include "common/exponential.cuh"

// Write exp(score) to out[row], for rows of one score.
KERNEL link_log(const f64* scores, i64 n_rows, i64 n_scores, f64* out) {
    const i64 row = grid_thread();
    if (row < n_rows) out[row] = exponential(scores[row]);
}

// Write the probabilities of two classes to out[row][class], given the log-odds of the second.
KERNEL link_logit(const f64* scores, i64 n_rows, i64 n_scores, f64* out) {
    const i64 row = grid_thread();
    if (row >= n_rows) return;
    const f64 score = scores[row], odds = exponential(score > 0 ? -score : score);
    const f64 larger = 1.0 / (1.0 + odds), smaller = odds / (1.0 + odds);
    out[2 * row] = score > 0 ? smaller : larger;
    out[2 * row + 1] = score > 0 ? larger : smaller;
}

// Write to out[row][class] probabilities that are in proportion to exp(scores[row][class]).
KERNEL link_softmax(const f64* scores, i64 n_rows, i64 n_scores, f64* out) {
    const i64 row = grid_thread();
    if (row >= n_rows) return;
    scores += row * n_scores, out += row * n_scores;
    f64 highest = scores[0], total = 0.0;
    for (i64 k = 1; k < n_scores; k++) highest = greater(highest, scores[k]);
    for (i64 k = 0; k < n_scores; k++) total += out[k] = exponential(scores[k] - highest);
    for (i64 k = 0; k < n_scores; k++) out[k] /= total;
}
