"""Each library's gradient booster at equal settings, behind one small interface.

A maker takes a `Case`, the number of threads and the device. It returns `fit(X, y, weights)`, which
returns a `Model`. All have a learning rate of 0.1, 255 bins, an l2 penalty of 1 and 20 rows to a
leaf. XGBoost can only limit a leaf's hessians, so for classes it keeps its default of 1.

With "validation", all score a tenth of the rows after each round, and are too patient to stop.
LightGBM and XGBoost are handed that tenth, which the others have to choose themselves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RATE, BINS, L2, LEAF_ROWS = 0.1, 255, 1.0, 20


class Model(NamedTuple):
    """A fitted booster. The functions are called after the clock has stopped."""

    predict: Callable  # It gives values, or probabilities.
    count_rounds: Callable


def _model_of(estimator, package, case, count_rounds):
    """scikit-learn-intelex, for one, can put its own classes in the place of another package's."""
    if (used := type(estimator).__module__.partition(".")[0]) != package:
        raise RuntimeError(f"The booster of {package} has been replaced by that of {used}.")
    return Model(estimator.predict_proba if case.n_classes else estimator.predict, count_rounds)


def _histogram_booster(module, case, **options):
    kind = "HistGradientBoosting" + ("Classifier" if case.n_classes else "Regressor")
    return getattr(module, kind)(
        learning_rate=RATE,
        max_iter=case.n_rounds,
        max_leaf_nodes=case.leaves,
        max_depth=case.depth,
        min_samples_leaf=LEAF_ROWS,
        l2_regularization=L2,
        max_bins=BINS,
        early_stopping=case.extra == "validation",
        n_iter_no_change=case.n_rounds,
        random_state=0,
        **options,
    )


def _without_last_tenth(case, X, y, weights):
    """The training rows, and the options of `fit` that give the weights and any validation rows."""
    if case.extra != "validation":
        return X, y, {"sample_weight": weights}
    n = len(y) * 9 // 10
    return X[:n], y[:n], {"eval_set": [(X[n:], y[n:])]}


def ours(case, n_threads, device):
    import gpuforest

    def fit(X, y, weights):
        model = _histogram_booster(gpuforest, case, n_jobs=n_threads, device=device)
        model.fit(X, y, sample_weight=weights)
        if not model.device_.startswith(device):
            raise RuntimeError(f"gpuforest ran on {model.device_}, and not on {device}.")
        # Early stopping grows all the rounds here, but keeps only those up to the best.
        n_rounds = case.n_rounds if model.early_stopping else model.n_iter_
        return _model_of(model, "gpuforest", case, lambda: n_rounds)

    return fit


def scikit_learn(case, n_threads, device):
    from sklearn import ensemble
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()

    def fit(X, y, weights):
        with pools.limit(limits=n_threads, user_api="openmp"):
            model = _histogram_booster(ensemble, case).fit(X, y, sample_weight=weights)
        return _model_of(model, "sklearn", case, lambda: model.n_iter_)

    return fit


def lightgbm(case, n_threads, device):
    import lightgbm

    def fit(X, y, weights):
        model = (lightgbm.LGBMClassifier if case.n_classes else lightgbm.LGBMRegressor)(
            n_estimators=case.n_rounds,
            learning_rate=RATE,
            num_leaves=case.leaves,
            max_depth=case.depth or -1,
            min_child_samples=LEAF_ROWS,
            reg_lambda=L2,
            max_bin=BINS,
            n_jobs=n_threads,
            verbose=-1,
        )
        X, y, options = _without_last_tenth(case, X, y, weights)
        model.fit(X, y, **options)
        return _model_of(model, "lightgbm", case, model.booster_.current_iteration)

    return fit


def xgboost(case, n_threads, device):
    import xgboost

    def fit(X, y, weights):
        model = (xgboost.XGBClassifier if case.n_classes else xgboost.XGBRegressor)(
            n_estimators=case.n_rounds,
            learning_rate=RATE,
            grow_policy="depthwise" if case.depth else "lossguide",
            max_leaves=0 if case.depth else case.leaves,
            max_depth=case.depth or 0,
            min_child_weight=1 if case.n_classes else LEAF_ROWS,
            reg_lambda=L2,
            max_bin=BINS,
            enable_categorical=True,
            n_jobs=n_threads,
            device=device,
        )
        X, y, options = _without_last_tenth(case, X, y, weights)
        model.fit(X, y, verbose=False, **options)
        return _model_of(model, "xgboost", case, model.get_booster().num_boosted_rounds)

    return fit


def own_loop(case, n_threads, device):
    """What a user would write on `Partition`, for squared error and a limit on the depth."""
    import gpuforest

    def fit(X, y, weights):
        finder = gpuforest.SplitFinder(X, device=device, n_jobs=n_threads)
        scores, trees = np.full(len(y), y.mean()), []
        for _ in range(case.n_rounds):
            part = finder.partition(scores - y, criterion="newton", l2=L2)
            for _ in range(case.depth):
                splits = part.best_splits(min_samples_leaf=LEAF_ROWS)
                part.split(splits[splits.gain > 0])
            scores += RATE * part.predict()
            trees.append(part.to_tree())
        return Model(lambda X: y.mean() + RATE * sum(t.predict(X) for t in trees), trees.__len__)

    return fit


PEERS = {"LightGBM": lightgbm, "XGBoost": xgboost, "scikit-learn": scikit_learn}
