"""Each library's random forest at equal settings, behind one small interface.

A maker returns `fit(X, y, weights)`, which returns `predict(X)`: values, or probabilities.
LightGBM and XGBoost sample rows without replacement, so they get 63.2% of them, the fraction of
distinct rows in a bootstrap. Neither scores out of bag, which only spares them time.
YDF searches exactly, as it does by default: with its bins it was no faster.
"""

import importlib.util
import json
import warnings

import numpy as np


def _estimator(module, workload, n_drawn, seed, **options):
    kind = module.RandomForestClassifier if workload.n_classes else module.RandomForestRegressor
    if workload.extra == "oob":
        options["oob_score"] = True
    settings = {"max_depth": workload.depth, "max_features": n_drawn, "random_state": seed}
    return _fitter(kind(n_estimators=workload.n_trees, **settings | options), workload)


def _fitter(model, workload, **options):
    def fit(X, y, weights):
        model.fit(X, y, **({} if weights is None else {"sample_weight": weights}), **options)
        return model.predict_proba if workload.n_classes else model.predict

    return fit


def ours(workload, n_drawn, n_threads, device, seed):
    import gpuforest

    return _estimator(gpuforest, workload, n_drawn, seed, n_jobs=n_threads, device=device)


def scikit_learn(workload, n_drawn, n_threads, device, seed):
    from sklearn import ensemble

    return _estimator(ensemble, workload, n_drawn, seed, n_jobs=n_threads)


def onedal(workload, n_drawn, n_threads, device, seed):
    from sklearnex import ensemble

    return _estimator(ensemble, workload, n_drawn, seed, n_jobs=n_threads)


def cuml(workload, n_drawn, n_threads, device, seed):
    from cuml import ensemble

    return _estimator(ensemble, workload, n_drawn, seed, n_bins=255)


def lightgbm(workload, n_drawn, n_threads, device, seed, **options):
    import lightgbm

    kind = lightgbm.LGBMClassifier if workload.n_classes else lightgbm.LGBMRegressor
    model = kind(
        boosting_type="rf",
        n_estimators=workload.n_trees,
        max_depth=workload.depth or -1,
        num_leaves=min(2 ** (workload.depth or 17), workload.n_rows),  # 2**17 is its limit.
        min_child_samples=1,
        subsample=0.632,
        subsample_freq=1,
        feature_fraction_bynode=n_drawn / workload.n_features,
        histogram_pool_size=4096,
        n_jobs=n_threads,
        random_state=seed,
        verbose=-1,
    )
    columns = options.pop("categorical_feature", "auto")
    return _fitter(model.set_params(**options), workload, categorical_feature=columns)


def xgboost(workload, n_drawn, n_threads, device, seed, **options):
    import xgboost

    kind = xgboost.XGBRFClassifier if workload.n_classes else xgboost.XGBRFRegressor
    model = kind(
        n_estimators=workload.n_trees,
        max_depth=workload.depth or 0,
        min_child_weight=1e-3,  # It counts curvature, which is under 1 for a row of a class.
        subsample=0.632,
        colsample_bynode=(n_drawn + 0.01) / workload.n_features
        if workload.features != "all"
        else 1,
        n_jobs=n_threads,
        random_state=seed,
        device=device,
    )
    return _fitter(model.set_params(**options), workload)


def ydf(workload, n_drawn, n_threads, device, seed):
    import ydf

    ydf.verbose(0)

    def fit(X, y, weights):
        learner = ydf.RandomForestLearner(
            label="y",
            weights=None if weights is None else "w",
            task=ydf.Task.CLASSIFICATION if workload.n_classes else ydf.Task.REGRESSION,
            num_trees=workload.n_trees,
            max_depth=workload.depth + 1 if workload.depth else -1,  # It counts the root.
            min_examples=1,
            num_candidate_attributes=n_drawn,
            winner_take_all=False,
            compute_oob_performances=workload.extra == "oob",
            num_threads=n_threads,
            random_seed=seed,
        )
        model = learner.train({"x": X, "y": y} | ({} if weights is None else {"w": weights}))

        def predict(X):
            out = model.predict({"x": X}, num_threads=n_threads)
            if not workload.n_classes:
                return out
            proba = np.column_stack([1 - out, out]) if out.ndim == 1 else out
            return proba[:, np.argsort(np.array(model.label_classes(), int))]

        return predict

    return fit


# Name: the module that it needs, its maker, and the devices on which it is a peer.
LIBRARIES = {
    "gpuforest": ("gpuforest", ours, "cpu cuda"),
    "oneDAL": ("sklearnex", onedal, "cpu"),
    "cuML": ("cuml", cuml, "cuda"),
    "YDF": ("ydf", ydf, "cpu"),
    "XGBoost": ("xgboost", xgboost, "cpu cuda"),
    "LightGBM": ("lightgbm", lightgbm, "cpu"),
    "scikit-learn": ("sklearn", scikit_learn, "cpu cuda"),
}


def xgboost_runs_on(device):
    """Whether XGBoost really trains on that device. Built without CUDA, or finding no card that it
    can use, it moves to the CPU and carries on."""
    import xgboost

    with warnings.catch_warnings(action="ignore"):
        trial = xgboost.train({"device": device}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
    used = json.loads(trial.save_config())["learner"]["generic_param"]["device"]
    if not used.startswith(device):
        print(f"\nXGBoost runs on {used} here and not on {device}, so its times are left out.")
    return used.startswith(device)


def available(device):
    names = [
        name
        for name, (module, _, devices) in LIBRARIES.items()
        if device in devices and importlib.util.find_spec(module)
    ]
    return [name for name in names if name != "XGBoost" or xgboost_runs_on(device)]
