"""What a forest finds out about itself, beside its own fit and the usual tools."""

import copy

import numpy as np
from sklearn import inspection

import gpuforest
from benchmarks.calls import seconds
from benchmarks.workloads import synthetic


def self_study(n_threads, device):
    """Rows as in calls.py."""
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
