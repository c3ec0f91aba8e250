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
from scipy import sparse

import gpuforest

DIGESTS = Path(__file__).parent / "data" / "pinned.json"
NODE_ARRAYS = (
    *("children_right", "feature", "threshold", "missing_go_to_left"),
    *("n_node_samples", "weighted_n_node_samples", "value"),
)
THRESHOLD_FIELDS = ("feature", "threshold", "left_max", "right_min", "score", "missing_left")
SPLIT_FIELDS = (
    "node",
    *THRESHOLD_FIELDS,
    "gain",
    "n_left",
    "weight_left",
    "value_left",
    "value_right",
)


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
    y = as_classes(y, n_classes) if n_classes else y
    forest = kind(3, random_state=0, device=device, **options)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unscored rows.
        forest.fit(X, y, weights if weighted else None)
    yield from (getattr(tree.tree_, name) for tree in forest for name in NODE_ARRAYS)
    yield from (forest.predict_trees(X[:200]), forest.apply(X[:200]), forest.predict(X))
    yield from forest.predict_contributions(X[:50])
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
    yield from (
        getattr(scores, name) for name in (*THRESHOLD_FIELDS, "count", "sum", "sum_squares")
    )
    for split in finder.best_split(y, **options), *finder.best_splits(y, np.arange(n_rows) % 3):
        yield np.array([dataclasses.asdict(split)[name] for name in (*THRESHOLD_FIELDS, "n_left")])


def as_classes(y, n_classes):
    """Return labels of equal frequency that rise with y."""
    return y.argsort().argsort() * n_classes // len(y)


def make_problem(n_rows=1200, table="dense", n_classes=(0,), weighted=False):
    """Return X, y and positive weights or None. `n_classes` has an item for each output, which is 0
    for numbers. The table is "dense", "complete" (no value is missing) or "sparse"."""
    X, y, weights = make_table(n_rows, 6, "f4")
    if table == "complete":
        X = np.nan_to_num(X)
    outputs = [y + 1 + index * np.abs(X[:, 4]) for index in range(len(n_classes))]
    outputs = [as_classes(y, n) if n else y for y, n in zip(outputs, n_classes, strict=True)]
    if table == "sparse":  # A table that stores a twelfth of its cells would be made dense.
        is_stored = np.random.default_rng(0).random((n_rows, 18)) < 0.06
        indicators = np.arange(n_rows)[:, None] % 20 == np.arange(20)
        stored = np.where(is_stored, np.tile(X, 3), 0)
        X = sparse.csr_array(np.hstack([stored, indicators], dtype="f4"))
    y = outputs[0] if len(outputs) == 1 else np.column_stack(outputs)
    return X, y, weights + 0.1 if weighted else None


def fitted_forest(device, family, problem, **options):
    """Return a forest of two trees that is fitted to this problem, and its X."""
    X, y, weights = make_problem(**problem)
    kind = getattr(gpuforest, family + ("Classifier" if y.dtype.kind == "i" else "Regressor"))
    return kind(2, random_state=0, device=device, **options).fit(X, y, weights), X


def variant(device, family="RandomForest", max_depth=7, **options):
    """Yield the trees and predictions of a forest. `options` also go to `make_problem`."""
    problem = {key: options.pop(key) for key in PROBLEM_OPTIONS if key in options}
    forest, X = fitted_forest(device, family, problem, max_depth=max_depth, **options)
    yield from (getattr(tree.tree_, name) for tree in forest for name in NODE_ARRAYS)
    yield from (forest.apply(X[:200]), forest.predict(X[:200]))
    if hasattr(forest, "predict_proba"):
        yield from forest.predict_proba(X[:200])
    yield from (forest.feature_importances_, forest[0].tree_.impurity)


def shap_values(device, max_depth, **problem):
    """Yield the bias and the SHAP values of some rows, output by output."""
    forest, X = fitted_forest(device, "RandomForest", problem, max_depth=max_depth)
    for result in forest.shap_values(X[:20]):
        yield from result if isinstance(result, list) else [result]


def partition(device, criterion="squared_error", l2=0.0, max_bins=255, **problem):
    """Yield the splits of four levels of a partition, and then its leaves and its tree."""
    X, y, weights = make_problem(**problem)
    finder = gpuforest.SplitFinder(X, max_bins=max_bins, device=device)
    part = finder.partition(y, criterion=criterion, sample_weight=weights, l2=l2)
    for _ in range(4):
        splits = part.best_splits(min_samples_leaf=3)
        yield from (getattr(splits, name) for name in SPLIT_FIELDS)
        yield part.split(splits)
    yield from (part.leaves(), part.predict())
    tree = part.to_tree().tree_
    yield from (getattr(tree, name) for name in NODE_ARRAYS)


PROBLEM_OPTIONS = ("n_rows", "table", "n_classes", "weighted")
extra_trees = partial(variant, family="ExtraTrees")
constrained = partial(variant, table="complete", monotonic_cst=[1, 0, -1, 0, 0, 1])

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
    "extra trees": partial(extra_trees, max_depth=None, n_rows=600),
    "extra trees, weighted": partial(extra_trees, weighted=True, max_features=2),
    "extra trees, 5 classes": partial(extra_trees, n_classes=[5], bootstrap=True),
    "poisson": partial(variant, criterion="poisson"),
    "poisson, weighted": partial(variant, criterion="poisson", **PLAIN),
    "absolute error": partial(variant, criterion="absolute_error", n_rows=600, max_depth=5),
    "absolute error, weighted": partial(variant, criterion="absolute_error", max_depth=3, **PLAIN),
    "3 outputs": partial(variant, n_classes=[0, 0, 0], max_depth=5),
    "3 outputs, extra trees": partial(extra_trees, n_classes=[0, 0, 0], weighted=True, max_depth=5),
    "3 outputs of classes": partial(variant, n_classes=[2, 5, 3], max_depth=5),
    "categorical": partial(variant, categorical_features=[1], max_depth=5),
    "constraints": constrained,
    "constraints, 2 classes": partial(constrained, n_classes=[2], **PLAIN),
    "constraints, extra trees": partial(constrained, family="ExtraTrees"),
    "sparse": partial(variant, table="sparse", max_depth=12),
    "sparse, 5 classes": partial(variant, table="sparse", n_classes=[5], max_depth=12),
    "partition": partial(partition, n_rows=5000),
    "partition, newton": partial(partition, criterion="newton", l2=2.0, weighted=True),
    "partition, 5 classes": partial(partition, criterion="gini", n_classes=[5]),
    "partition, exact": partial(partition, max_bins=None),
    "partition, sparse": partial(partition, table="sparse"),
    "shap values": partial(shap_values, max_depth=None, n_rows=600),
    "shap values, 5 classes": partial(shap_values, max_depth=5, n_classes=[5]),
    "shap values, 3 outputs": partial(shap_values, max_depth=5, n_classes=[0, 0, 0]),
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
