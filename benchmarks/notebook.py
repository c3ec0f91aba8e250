"""The cells of a first notebook. Run as a program, it prints a line of JSON for each cell.

first_run.py runs this file with other checkouts too, so it uses only gpuforest's public names.
"""

import json
import time


def cells():
    """Run one cell at a time, and yield its title once it has run."""
    import numpy as np

    from gpuforest import (
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
        SplitFinder,
    )

    yield "Import"

    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 10))
    X[:, 9] = rng.integers(0, 12, len(X))
    y = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 9] % 3 + rng.normal(size=len(X))
    counts, labels = rng.poisson(np.exp(y / 4)), np.digitize(y, [0, 2])
    options = {"n_estimators": 30, "random_state": 0, "device": "cpu"}

    model = RandomForestRegressor(**options).fit(X, y)
    model.predict(X)
    yield "A regressor's fit and prediction"
    RandomForestRegressor(oob_score=True, **options).fit(X, y, rng.uniform(0.5, 1.5, len(X)))
    yield "Weights, out of bag"
    model.shap_values(X[:5])
    yield "SHAP values"
    RandomForestRegressor(criterion="poisson", **options).fit(X, counts).predict(X)
    yield "Poisson"
    RandomForestRegressor(monotonic_cst=[1] + 9 * [0], **options).fit(X, y).predict(X)
    yield "A monotonic constraint"
    RandomForestRegressor(categorical_features=[9], **options).fit(X, y).predict(X)
    yield "A categorical feature"
    RandomForestClassifier(**options).fit(X, labels).predict(X)
    yield "A classifier"
    RandomForestClassifier(criterion="entropy", **options).fit(X, labels).predict(X)
    yield "Entropy"
    ExtraTreesRegressor(**options).fit(X, y).predict(X)
    yield "Extra trees"

    part = SplitFinder(X, device="cpu").partition(y)
    for _ in range(4):
        part.split(part.best_splits())
    part.predict()
    yield "A partition"


def main():
    wall, processor = time.perf_counter(), time.process_time()
    for title in cells():
        now = time.perf_counter(), time.process_time()
        print(json.dumps([title, now[0] - wall, now[1] - processor]), flush=True)
        wall, processor = now


if __name__ == "__main__":
    main()
