"""A small fitted model of every kind, and rows to explain."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest

import gpuforest as g

N_ROWS = 120


def table(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 5))
    X[:, 3] = rng.integers(0, 7, N_ROWS)
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3] % 2 + rng.normal(size=N_ROWS) / 3
    X[::6, 1] = X[::11, 3] = np.nan
    X[:, 4] = 1.0  # Never tested.
    return X, y


def classes(y, n):
    return y.argsort().argsort() * n // len(y)


def as_frame(X):
    frame = pd.DataFrame(X, columns=list("abcde"))
    return frame.assign(d=[None if np.isnan(level) else f"level {level}" for level in X[:, 3]])


X, Y = table()
WEIGHTS = np.random.default_rng(1).lognormal(0, 2, N_ROWS) * (np.arange(N_ROWS) % 9 > 0)
Regressor = functools.partial(g.RandomForestRegressor, 2, random_state=0, device="cpu")
Classifier = functools.partial(g.RandomForestClassifier, 2, random_state=0, device="cpu")
FITS = {
    "regressor": lambda: Regressor().fit(X, Y),
    "weights": lambda: Regressor(bootstrap=False, max_features=2).fit(X, Y, WEIGHTS),
    "pruned": lambda: Regressor(ccp_alpha=0.02).fit(X, Y),
    "one leaf": lambda: Regressor(ccp_alpha=100.0).fit(X, Y),
    "frame": lambda: Regressor().fit(as_frame(X), Y),
    "one class": lambda: Classifier().fit(X, classes(Y, 1)),
    "2 classes": lambda: Classifier(class_weight="balanced").fit(X, Y > 2),
    "5 classes": lambda: Classifier(min_samples_leaf=3).fit(X, classes(Y, 5)),
    "30 classes": lambda: Classifier().fit(X, classes(Y, 30)),
    "extra tree": lambda: g.ExtraTreeRegressor(random_state=0, device="cpu").fit(X, Y),
    "sets": lambda: Regressor(categorical_features=[3]).fit(X, Y),
    "medians": lambda: Regressor(criterion="absolute_error", max_depth=4).fit(X, Y),
    "monotonic": lambda: Regressor(monotonic_cst=[1, 0, -1, 0, 0]).fit(X, Y),
    "monotonic classes": lambda: Classifier(monotonic_cst=[1, 0, -1, 0, 0]).fit(X, Y > 1),
    "2 outputs": lambda: Regressor().fit(X, np.c_[Y, X[:, 0]]),
    "12 outputs": lambda: Regressor(max_depth=4).fit(X, Y[:, None] % np.arange(1, 13)),
    "2 labels": lambda: Classifier().fit(X, np.c_[classes(Y, 3), X[:, 0] > 0]),
}
each_kind = pytest.mark.parametrize("kind", FITS)


def fitted(kind, n_rows=12):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of so many classes.
        model, rows = FITS[kind](), table(2)[0][:n_rows]
    assert model._fitted.forest.has_categorical == (kind == "sets")
    return model, as_frame(rows) if kind == "frame" else rows


def joined(result, n_axes):
    """With one last axis that counts through all the outputs and classes."""
    parts = result if isinstance(result, list) else [result]
    return np.concatenate([part.reshape(*part.shape[:n_axes], -1) for part in parts], axis=-1)


def predicted(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)
