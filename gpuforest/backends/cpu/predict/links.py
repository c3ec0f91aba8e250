"""From a booster's raw scores to its predictions. CUDA twin: kernels/predict/links.cu."""

import numpy as np

from gpuforest.core.arrays import Floats
from gpuforest.core.exponential import exponential
from gpuforest.core.jit import compiled
from gpuforest.core.losses import Link
from gpuforest.core.threads import even_ranges, run_all

_THREAD_SCORES = 2**16  # Fewer than this are not worth a thread.


@compiled
def _exponentiate(scores: Floats, out: Floats) -> None:
    """Write exp(score) to `out`, for rows of one score."""
    for row in range(len(scores)):
        out[row, 0] = exponential(scores[row, 0])


@compiled
def _logistic(scores: Floats, out: Floats) -> None:
    """Write the probabilities of two classes to `out`, given the log-odds of the second.

    Neither is worked out as 1 less the other, so the smaller keeps its precision.
    """
    for row in range(len(scores)):
        score = scores[row, 0]
        odds = exponential(-abs(score))
        larger, smaller = 1.0 / (1.0 + odds), odds / (1.0 + odds)
        out[row, 0] = smaller if score > 0 else larger
        out[row, 1] = larger if score > 0 else smaller


@compiled
def _softmax(scores: Floats, out: Floats) -> None:
    """Write to `out` probabilities that are in proportion to exp(score) within each row."""
    n_classes = scores.shape[1]
    for row in range(len(scores)):
        highest, total = scores[row, 0], 0.0
        for k in range(1, n_classes):
            highest = max(highest, scores[row, k])
        for k in range(n_classes):
            out[row, k] = exponential(scores[row, k] - highest)
            total += out[row, k]
        for k in range(n_classes):
            out[row, k] /= total


_LOOPS = {Link.LOG: _exponentiate, Link.LOGIT: _logistic, Link.SOFTMAX: _softmax}


def linked(scores: Floats, link: Link, n_threads: int) -> Floats:
    """Return the predictions for raw scores (n_rows, n_scores). Link.IDENTITY copies nothing."""
    if link is Link.IDENTITY:
        return scores
    out = np.empty((len(scores), 2) if link is Link.LOGIT else scores.shape)
    if scores.size <= _THREAD_SCORES:
        _LOOPS[link](scores, out)
    else:
        ranges = even_ranges(len(scores), n_threads, _THREAD_SCORES // scores.shape[1])
        run_all(_LOOPS[link], [(scores[a:b], out[a:b]) for a, b in ranges], n_threads)
    return out
