"""Small jobs for the split finder's categorical, constrained and chosen splits."""

from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse

from gpuforest import SplitFinder
from tests.support import oracle

LAYOUTS = "bytes", "wide", "sparse"
HEAVY = 1e18  # Beside such a row, integer sums lose those that weigh about 1.


def cases(criteria, quick):
    """Each criterion with each layout of bins. Every pair compiles anew, so most are slow."""
    pairs = [(criterion, layout) for criterion in criteria for layout in LAYOUTS]
    marked = [
        pytest.param(*pair, marks=[] if pair in quick else pytest.mark.slow) for pair in pairs
    ]
    return pytest.mark.parametrize(("criterion", "layout"), marked)


def finder_of(X, layout, **options):
    table = sparse.csr_array(X) if layout == "sparse" else X
    return SplitFinder(table, max_bins=None if layout == "wide" else 255, **options)


def exact(y, w, criterion):
    """A node's error and value, to the precision of the decimal context."""
    y, w = (np.array([Decimal(float(each)) for each in vector]) for vector in (y, w))
    weight = w.sum()
    if criterion == "newton":
        value = -y.sum() / weight if weight else Decimal(0)
        return y.sum() * value, value
    if criterion in ("gini", "entropy"):
        shares = [sum(w[y == k], Decimal(0)) / weight for k in range(3)]
        if criterion == "gini":
            return weight * sum(p * (1 - p) for p in shares), shares
        return -weight * sum(p * p.ln() for p in shares if p) / Decimal(2).ln(), shares
    mean = (w * y).sum() / weight
    if criterion == "poisson":
        return sum(total * (v / mean).ln() for v in set(y) if (total := v * w[y == v].sum())), mean
    error = (w * (y - mean) ** 2).sum()
    return (error * weight).sqrt() if criterion == "std" else error, mean


class Targets(NamedTuple):
    y: np.ndarray
    weights: np.ndarray | None
    criterion: str
    l2: float

    @property
    def options(self):
        return {"criterion": self.criterion, "sample_weight": self.weights, "l2": self.l2}

    def _of(self, rows):
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        return self.y[rows], weights[rows], self.criterion, self.l2

    def error(self, rows):
        if self.weights is None or self.weights.max() < HEAVY:
            return oracle.error(*self._of(rows))
        with localcontext(prec=50):
            return float(exact(*self._of(rows)[:3])[0])

    def value(self, rows):
        """What the rows predict. For classes, that is the probability of the second."""
        return np.ravel(oracle.value(*self._of(rows), n_classes=2))[-1]

    def may_stand(self, rows):
        return len(rows) and (self.criterion != "poisson" or self.y[rows].any())


def targets_for(rng, signal, criterion, weighing):
    """Targets that follow the signal. `weighing` is "none", "mild", or "uneven", for float64."""
    y, weights = signal + 0.5 * rng.standard_normal(len(signal)), None
    if criterion in ("gini", "entropy"):
        y = (y > np.median(y)).astype(float)
    elif criterion == "poisson":
        y = rng.poisson(np.exp(y.clip(-3, 2) - 1)).astype(float)
    if weighing != "none":
        weights = rng.lognormal(0, 1, len(y))
    if weighing == "uneven":
        weights[rng.integers(len(y))] = HEAVY
    l2 = float(criterion == "newton" and weighing != "uneven" and rng.integers(2)) * 3
    return Targets(y, weights, criterion, l2)


def second_class(values):
    return values[:, 1] if values.ndim > 1 else values


def predictions(tree, X):
    return second_class(getattr(tree, "predict_proba", tree.predict)(X))
