// Each loss of one row, and its derivatives. CPU twin: cpu/boost/losses.py, operation for operation.
#pragma once
#include "common/exponential.cuh"
#include "common/logarithm.cuh"

// The negative gradient and the hessian of a row's loss.
struct Derivatives {
    f64 gradient, hessian;
};

// A row's highest score, and the sum over the classes of exp(score - highest).
struct Softmax {
    f64 highest, total;

    DEVICE Softmax(const Loss& loss, const ScoredRows& rows, u32 row) : highest(rows.scores[row]), total(0.0) {
        const auto score = [&](u64 k) { return rows.scores[k * rows.n_rows + row]; };
        for (i32 k = 1; k < loss.n_scores; k++) highest = greater(highest, score(k));
        for (i32 k = 0; k < loss.n_scores; k++) total += exponential(score(k) - highest);
    }
};

// The two terms of Tweedie's loss that depend on the score, and the exponents `u` and `v` in them.
struct Tweedie {
    f64 u, v, falling, rising;

    DEVICE Tweedie(const Loss& loss, f64 y, f64 score)
        : u(loss.power - 1.0), v(2.0 - loss.power), falling(y * exponential(-u * score)),
          rising(exponential(v * score)) {}
};

DEVICE f64 safe_log(f64 value) { return natural_log(greater(value, 0x1p-1000)); }
DEVICE bool is_wrong(f64 y, f64 score) { return (y > 0.0) != (score >= 0.0); }

// Return the negative gradient of absolute error or of the quantile loss.
DEVICE f64 slope_of(const Loss& loss, f64 residual) {
    return residual > 0.0 ? loss.above : residual < 0.0 ? loss.below : 0.0;
}

// Return the derivatives of a loss of one score, for a row of weight 1.
DEVICE Derivatives derivatives_of(const Loss& loss, f64 y, f64 score) {
    if (loss.kind == LOSS_BINARY_LOG_LOSS) {
        const f64 odds = exponential(-fabs(score)), big = 1.0 / (1.0 + odds), small = odds * big;
        const f64 miss = is_wrong(y, score) ? big : small;
        return {y > 0.0 ? miss : -miss, big * small};
    }
    if (loss.kind == LOSS_SQUARED_ERROR) return {y - score, 1.0};
    if (loss.kind == LOSS_POISSON) {
        const f64 mean = exponential(score);
        return {y - mean, mean};
    }
    if (loss.kind == LOSS_GAMMA) {
        const f64 ratio = y * exponential(-score);
        return {ratio - 1.0, ratio};
    }
    if (loss.kind == LOSS_TWEEDIE) {
        const Tweedie terms(loss, y, score);
        return {terms.falling - terms.rising, terms.u * terms.falling + terms.v * terms.rising};
    }
    return {slope_of(loss, y - score), 1.0};
}

// Return the derivatives of the log loss by the score of one class, which has this probability.
DEVICE Derivatives class_derivatives(bool is_own_class, f64 probability) {
    return {(is_own_class ? 1.0 : 0.0) - probability, probability * (1.0 - probability)};
}

// Return the loss of a row of weight 1. Rounding may leave it below zero.
DEVICE f64 loss_of(const Loss& loss, const ScoredRows& rows, u32 row) {
    const f64 y = rows.y[row], score = rows.scores[row], residual = y - score;
    if (loss.kind == LOSS_BINARY_LOG_LOSS) {
        return natural_log(1.0 + exponential(-fabs(score))) + (is_wrong(y, score) ? fabs(score) : 0.0);
    }
    if (loss.kind == LOSS_MULTICLASS_LOG_LOSS) {
        const Softmax softmax(loss, rows, row);
        return natural_log(softmax.total) + (softmax.highest - rows.scores[(u64)y * rows.n_rows + row]);
    }
    if (loss.kind == LOSS_SQUARED_ERROR) return 0.5 * residual * residual;
    if (loss.kind == LOSS_POISSON) return y * (safe_log(y) - score) - (y - exponential(score));
    if (loss.kind == LOSS_GAMMA) {
        const f64 ratio = y * exponential(-score);
        return (ratio - 1.0) - safe_log(ratio);
    }
    if (loss.kind == LOSS_TWEEDIE) {
        const Tweedie terms(loss, y, score);
        const f64 least = y > 0.0 ? exponential(terms.v * safe_log(y)) : 0.0;
        return (terms.falling / terms.u + terms.rising / terms.v) - least / (terms.u * terms.v);
    }
    return slope_of(loss, residual) * residual;
}
