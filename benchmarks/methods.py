"""Each call that an estimator shares with scikit-learn's, on both. Rows as in calls.py."""

import copy
import pickle
import warnings

import numpy as np
from sklearn import ensemble, inspection, tree

import gpuforest
from benchmarks.calls import seconds
from benchmarks.workloads import synthetic


def _anew(model):
    """Without what gpuforest has worked out and kept."""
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


def shared_calls(n_threads, device):
    warnings.simplefilter("ignore")
    for name, n_rows, n_trees in [
        ("RandomForestRegressor", 1_000, 100),
        ("RandomForestClassifier", 50_000, 20),
        ("DecisionTreeClassifier", 1_000, 0),
        ("DecisionTreeRegressor", 50_000, 0),
    ]:
        X, y = synthetic(2 * n_rows, 20, 5 * name.endswith("Classifier"))
        data = X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]
        settings = {"n_estimators": n_trees, "n_jobs": n_threads} if n_trees else {}
        ours = getattr(gpuforest, name)(**settings, random_state=0, device=device).fit(*data[:2])
        theirs = getattr(ensemble if n_trees else tree, name)(**settings, random_state=0)
        pairs = zip(_calls(ours, *data), _calls(theirs.fit(*data[:2]), *data), strict=True)
        for (call, one), (_, other) in pairs:
            what = f"{call}, {name}, {n_rows:,} rows"
            yield what, seconds(one), "scikit-learn", seconds(other), "s"


def many_classes(n_threads, device):
    warnings.simplefilter("ignore")
    X, y = synthetic(50_000, 10)[0], np.arange(30_000) % 10_000
    settings = {"n_estimators": 4, "max_depth": 8, "n_jobs": n_threads, "random_state": 0}
    ours = gpuforest.RandomForestClassifier(**settings, device=device).fit(X[:30_000], y)
    theirs = ensemble.RandomForestClassifier(**settings).fit(X[:30_000], y)
    one, other = (seconds(lambda m=m: m.predict(X[-10_000:])) for m in (ours, theirs))
    yield "predict, 10,000 classes, 10,000 rows", one, "scikit-learn", other, "s"


def self_study(n_threads, device):
    """What a forest finds out about itself, beside its own fit and the usual tools."""
    for kind, n_features in ("Classifier", 20), ("Classifier", 200), ("Regressor", 20):
        X, y = synthetic(30_000, n_features, 2 * (kind == "Classifier"))
        forest = getattr(gpuforest, f"RandomForest{kind}")
        model = forest(n_jobs=n_threads, random_state=0, device=device)
        tuned = copy.copy(model).set_params(max_features="oob", min_samples_split="oob")
        name, fit = f"{kind.lower()}, 30,000 x {n_features}", seconds(lambda: model.fit(X, y))
        permuted = seconds(lambda: model.oob_importances(X, y))
        yield f"oob_importances, {name}", permuted, "its fit", fit, "s"
        yield f"A tuned fit, {name}", seconds(lambda: tuned.fit(X, y)), "a default fit", fit, "s"
    some = X[:11_000], y[:11_000]
    usual = seconds(lambda: inspection.permutation_importance(model, *some, n_repeats=1))
    yield f"oob_importances, {name}", permuted, "permutation_importance of as many rows", usual, "s"
    similar = seconds(lambda: model.similar_rows(X[:2000], X))
    plain = seconds(lambda: _similar_by_product(model, X[:2000], X))
    yield f"similar_rows, 2,000 rows, {name}", similar, "a sparse product", plain, "s"


def _similar_by_product(model, X, reference, k=5):
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore")
    members = encoder.fit_transform(model.apply(reference))
    shared = (encoder.transform(model.apply(X)) @ members.T).tocsr()
    ends = zip(shared.indptr, shared.indptr[1:], strict=False)
    return [shared.indices[a:b][np.argsort(-shared.data[a:b])[:k]] for a, b in ends]
