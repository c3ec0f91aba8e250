"""Each call that an estimator shares with scikit-learn's, on both, at several sizes."""

import copy
import pickle
import warnings
from typing import NamedTuple

import numpy as np
from sklearn import ensemble, tree

import gpuforest
from benchmarks import report
from benchmarks.calls import seconds
from benchmarks.workloads import synthetic


def _anew(model):
    """Return the model without the values that gpuforest has computed on demand and cached."""
    if state := vars(model).get("_state"):
        model = copy.copy(model)
        model._state = type(state)(**{name: getattr(state, name) for name in state.__annotations__})
    return model


def _add_trees(model, X, y):
    longer = copy.copy(model).set_params(warm_start=True, n_estimators=model.n_estimators + 4)
    if "estimators_" in vars(longer):
        longer.estimators_ = list(longer.estimators_)
    return longer.fit(X, y)


def _calls(model, X, y, new, wanted):
    saved = pickle.dumps(model)
    yield from {
        "fit": lambda: copy.copy(model).fit(X, y),
        "predict": lambda: model.predict(new),
        "score": lambda: model.score(new, wanted),
        "apply": lambda: model.apply(new),
        "decision_path": lambda: model.decision_path(new),
        "feature_importances_": lambda: _anew(model).feature_importances_,
        "pickle.dumps": lambda: pickle.dumps(model),
        "pickle.loads": lambda: pickle.loads(saved),
    }.items()
    if hasattr(model, "classes_"):
        yield "predict_proba", lambda: model.predict_proba(new)
        yield "predict_log_proba", lambda: model.predict_log_proba(new)
    if hasattr(model, "estimators_"):
        yield "estimators_samples_", lambda: model.estimators_samples_
        yield "a warm start of 4 trees", lambda: _add_trees(model, X, y)
    else:
        few = X[:10_000], y[:10_000]
        yield "cost_complexity_pruning_path", lambda: model.cost_complexity_pruning_path(*few)


class Size(NamedTuple):
    estimator: str = "RandomForestClassifier"
    n_rows: int = 10_000
    n_features: int = 20
    n_classes: int = 5
    settings: tuple = (("n_estimators", 20),)
    is_one_hot: bool = False


SIZES = {
    "Usual": Size(),
    "10x rows": Size(n_rows=100_000),
    "10x columns": Size(n_features=200),
    "10x classes": Size(n_classes=50),
    "10x trees": Size(settings=(("n_estimators", 200),)),
    "10x depth": Size("RandomForestRegressor", 10_000, 300, 0, (("n_estimators", 4),), True),
    "Small": Size("RandomForestRegressor", 1_000, 20, 0, (("n_estimators", 100),)),
    "Tree": Size("DecisionTreeRegressor", 50_000, 20, 0, ()),
    "Small tree": Size("DecisionTreeClassifier", 1_000, 20, 5, ()),
}


def _table(size):
    """As many new rows as there are to train on. One-hot columns make a tree a long chain."""
    n = size.n_rows
    X, y = synthetic(2 * n, size.n_features, size.n_classes)
    if size.is_one_hot:
        categories = np.random.default_rng(0).integers(0, size.n_features, 2 * n)
        X, y = np.eye(size.n_features, dtype=np.float32)[categories], y[categories] + y / 2
    return X[:n], y[:n], X[n:], y[n:]


def _leads(size, n_threads, device):
    data, is_forest = _table(size), hasattr(ensemble, size.estimator)
    settings = dict(size.settings, random_state=0) | ({"n_jobs": n_threads} if is_forest else {})
    ours = getattr(gpuforest, size.estimator)(**settings, device=device)
    theirs = getattr(ensemble if is_forest else tree, size.estimator)(**settings)
    own, other = (dict(_calls(model.fit(*data[:2]), *data)) for model in (ours, theirs))
    return {call: seconds(other[call]) / seconds(own[call]) for call in own}


def run(n_threads, device):
    warnings.simplefilter("ignore")
    columns = [_leads(size, n_threads, device) for size in SIZES.values()]
    report.header("Call", *SIZES)
    for call in dict.fromkeys(call for leads in columns for call in leads):
        report.row(call, *(report.times(leads[call]) if call in leads else "" for leads in columns))
