"""The self-check's known answers, which owe nothing to either back end.

Each function returns the names of the CPU's results that are wrong.
"""

import math
from collections.abc import Callable

import numpy as np

from gpuforest import DecisionTreeClassifier, DecisionTreeRegressor, SplitFinder

# Of the example in docs/split-finder.md: criterion, min_samples_leaf, left_max, right_min, score.
_WORKED = (
    ("squared_error", 1, 8, 9, 39.714286),
    ("squared_error", 2, 5, 8, 50.5),
    ("squared_error", 4, 3, 5, 56.75),
    ("std", 1, 8, 9, 16.673332),
    ("std", 2, 2, 3, 17.720045),
)


def _worked_example() -> list[str]:
    """Check the split finder on the documented example, and return the cases that are wrong."""
    x, y = [1, 2, 2, 3, 5, 5, 8, 9], [1, 1, 1, 4, 6, 5, 7, 14]
    finder, wrong = SplitFinder(x, device="cpu"), []
    for criterion, least, *expected in _WORKED:
        split = finder.best_split(y, criterion=criterion, min_samples_leaf=least)
        if split is None or [split.left_max, split.right_min, round(split.score, 6)] != expected:
            wrong.append(f"{criterion} with min_samples_leaf={least}")
    return wrong


def _numpy_sweep() -> list[str]:
    """Check every threshold's score against its definition in NumPy, and return what is wrong."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, 2000).astype(np.float64)
    y = np.sin(x / 20) + rng.standard_normal(len(x))
    sides = [(y[x <= value], y[x > value]) for value in np.unique(x)[:-1]]
    finder, wrong = SplitFinder(x, device="cpu"), []
    for criterion, spread in ("squared_error", np.var), ("std", np.std):
        expected = np.array([sum(len(side) * spread(side) for side in pair) for pair in sides])
        best = finder.best_split(y, criterion=criterion)
        if not np.allclose(finder.score_thresholds(y, criterion=criterion).score, expected, 1e-9):
            wrong.append(f"{criterion} scores")
        if best is None or not math.isclose(best.score, expected.min()):
            wrong.append(f"the best {criterion} split")
    return wrong


def _full_trees() -> list[str]:
    """Return the tasks in which a tree of unlimited depth does not give back its targets."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 3), np.float32)
    tasks: dict[str, tuple[type, np.ndarray]] = {
        "regression": (DecisionTreeRegressor, rng.standard_normal(len(X))),
        "classification": (DecisionTreeClassifier, rng.integers(0, 5, len(X))),
    }
    return [
        name
        for name, (kind, y) in tasks.items()
        if not np.array_equal(kind(random_state=0, device="cpu").fit(X, y).predict(X), y)
    ]


REFERENCES: dict[str, Callable[[], list[str]]] = {
    "the worked example": _worked_example,
    "a plain NumPy sweep": _numpy_sweep,
    "full trees fit every row": _full_trees,
}
