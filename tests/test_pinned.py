"""Fitted forests and found splits keep their bits from one commit to the next, on every device.

After a change that is meant to move them, run this file as a script to write the digests anew.
"""

import dataclasses
import hashlib
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gpuforest

DIGESTS = Path(__file__).parent / "data" / "pinned.json"
NODE_ARRAYS = (
    *("children_right", "feature", "threshold", "missing_go_to_left"),
    *("n_node_samples", "weighted_n_node_samples", "value"),
)
CUT_FIELDS = ("feature", "threshold", "left_max", "right_min", "score", "missing_left")


def make_table(n_rows, n_features, dtype):
    """By arithmetic alone, whose bits do not depend on the processor."""
    rng = np.random.default_rng(n_rows)
    X = rng.random((n_rows, n_features)) - 0.5
    y = X[:, 0] * X[:, 1] * 4 + np.abs(X[:, 2]) + rng.random(n_rows) / 2
    X[:, 1], X[:, 3] = np.round(X[:, 1] * 20), 1 / (X[:, 3] + 0.501)
    X[rng.random(n_rows) < 0.1, 2] = np.nan
    return X.astype(dtype), y, rng.random(n_rows) * rng.integers(0, 9, n_rows)


def fit(device, n_rows=1500, n_features=6, dtype="f4", n_classes=0, weighted=False, **options):
    X, y, weights = make_table(n_rows, n_features, dtype)
    kind = gpuforest.RandomForestClassifier if n_classes else gpuforest.RandomForestRegressor
    y = y.argsort().argsort() * n_classes // n_rows if n_classes else y
    forest = kind(3, random_state=0, device=device, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unscored rows.
        forest.fit(X, y, weights if weighted else None)
    yield from (getattr(tree.tree_, name) for tree in forest for name in NODE_ARRAYS)
    yield from (forest.predict_trees(X[:200]), forest.apply(X[:200]), forest.predict(X))
    yield from forest.predict_contributions(X[:50])
    if options.get("criterion") != "entropy":  # Its impurities come from a library's logarithm.
        yield from (forest.feature_importances_, forest[0].tree_.impurity)
    if forest.oob_score:
        yield np.nan_to_num(forest.oob_decision_function_ if n_classes else forest.oob_prediction_)
    if options.get("keep_targets"):
        yield forest.predict_quantiles(X[:200], [0.1, 0.5])


def search(device, n_rows=3000, max_bins=255, weighted=False, **options):
    X, y, weights = make_table(n_rows, 9, "f4")
    finder = gpuforest.SplitFinder(X, max_bins=max_bins, device=device)
    options["sample_weight"] = weights if weighted else None
    scores = finder.score_thresholds(y, **options)
    yield from (getattr(scores, name) for name in (*CUT_FIELDS, "count", "sum", "sum_squares"))
    for split in finder.best_split(y, **options), *finder.best_splits(y, np.arange(n_rows) % 3):
        yield np.array([dataclasses.asdict(split)[name] for name in (*CUT_FIELDS, "n_left")])


PLAIN = {"bootstrap": False, "weighted": True}
CASES = {
    "regressor": partial(fit, oob_score=True, keep_targets=True),
    "regressor, large": partial(fit, n_rows=30_000, n_features=9, max_depth=5),
    "regressor, few bins": partial(fit, dtype="f8", max_bins=3, max_features=2),
    "regressor, weighted": partial(fit, min_weight_fraction_leaf=0.003, **PLAIN),
    "regressor, weighted draws": partial(fit, weighted=True, oob_score=True),
    "regressor, few draws": partial(fit, n_rows=9000, max_samples=300),
    "regressor, std": partial(fit, criterion="std", min_samples_leaf=3, ccp_alpha=1e-4),
    "regressor, best first": partial(fit, max_leaf_nodes=20, min_impurity_decrease=1e-4),
    "2 classes": partial(fit, n_rows=20_000, n_classes=2, max_depth=9),
    "2 classes, entropy": partial(fit, n_classes=2, criterion="entropy", dtype="f8"),
    "2 classes, weighted": partial(fit, n_classes=2, **PLAIN),
    "5 classes": partial(fit, n_classes=5, oob_score=True, ccp_alpha=1e-3),
    "5 classes, large": partial(fit, n_rows=30_000, n_classes=5, max_depth=4),
    "12 classes, balanced": partial(fit, n_classes=12, class_weight="balanced_subsample"),
    "30 classes": partial(fit, n_classes=30),
    "90 classes, entropy, weighted": partial(fit, n_classes=90, criterion="entropy", **PLAIN),
    "finder": partial(search, n_rows=70_000),
    "finder, weighted std": partial(search, weighted=True, criterion="std", min_samples_leaf=9),
    "finder, exact": partial(search, max_bins=None, features=[1, 2, 5]),
    "finder, 999 bins": partial(search, max_bins=999, weighted=True),
}


def digest(arrays):
    checksum = hashlib.sha256()
    for array in arrays:
        numbers = np.asarray(array, "<f8")
        checksum.update(np.where(np.isnan(numbers), np.inf, numbers).tobytes())
    return checksum.hexdigest()[:16]


@pytest.mark.parametrize("name", CASES)
def test_results_keep_their_bits(device, name):
    assert digest(CASES[name](device)) == json.loads(DIGESTS.read_text())[name]


if __name__ == "__main__":
    digests = {name: digest(case("cpu")) for name, case in CASES.items()}
    DIGESTS.write_text(json.dumps(digests, indent=1) + "\n")
