"""SHAP values of full-depth forests beside shap and shapiq, on one core. Rows as in calls.py.

The peers explain the same trees, through `to_sklearn`, and have no threads. Each library builds its
tables before it is timed, and shap is spared its check of the sums. shapiq explains one class at a
time, so it meets only the forests for which one call is the whole answer.
"""

import importlib.util
import sys

import numpy as np

import gpuforest
from benchmarks.calls import seconds
from benchmarks.workloads import synthetic

_OUR_ROWS, _PEER_ROWS = 400, 8  # A peer's time for a row hardly depends on their number.


def _shap(copy):
    import shap

    explainer = shap.TreeExplainer(copy)
    return lambda rows: explainer.shap_values(rows, check_additivity=False)


def _shapiq(copy):
    import shapiq

    explainer = shapiq.TreeExplainer(copy, index="SV", max_order=1)
    return explainer.explain_X


def _installed():
    for name, make in ("shap", _shap), ("shapiq", _shapiq):
        if importlib.util.find_spec(name):
            yield name, make
        else:
            print(f"{name} is not installed, so it is left out.", file=sys.stderr)


def shap_values(n_threads, device):
    peers = dict(_installed())
    for n_features, n_classes in (8, 0), (20, 0), (20, 2), (20, 10):
        X, y = synthetic(50_000 + _OUR_ROWS, n_features, n_classes)
        kind = gpuforest.RandomForestClassifier if n_classes else gpuforest.RandomForestRegressor
        model = kind(4, n_jobs=1, random_state=0, device=device).fit(X[_OUR_ROWS:], y[_OUR_ROWS:])
        task = f"{n_classes} classes" if n_classes else "regression"
        name, rows = f"{task}, 4 trees, 50,000 x {n_features}", X[:_OUR_ROWS]
        batch = seconds(lambda: model.shap_values(rows)) / _OUR_ROWS
        alone = seconds(lambda: model.shap_values(rows[:1]))
        for peer, make in peers.items():
            if peer == "shapiq" and n_classes > 2:
                continue
            explain, few = make(model.to_sklearn()), rows[:_PEER_ROWS]
            theirs = seconds(lambda: explain(few)) / _PEER_ROWS
            yield f"SHAP, each row of a batch, {name}", batch, peer, theirs, "s"
            yield f"SHAP, one row, {name}", alone, peer, seconds(lambda: explain(few[:1])), "s"
            if peer == "shap":
                np.testing.assert_allclose(model.shap_values(few)[1], explain(few), atol=1e-9)
