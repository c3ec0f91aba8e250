"""The self-check's stages: seeded jobs that between them launch every variant of every kernel.

A stage runs on the device that it is given, and returns its outputs by name. report.py compares
those between devices.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    SplitFinder,
)
from gpuforest.backends import select
from gpuforest.backends.binning.quantize import SAMPLE_ROWS
from gpuforest.backends.boosting.constants import NARROW_ROWS
from gpuforest.backends.cuda.data.bins import download_bins
from gpuforest.backends.cuda.explain import shap
from gpuforest.backends.cuda.runtime.gpu import Gpu
from gpuforest.backends.cuda.runtime.layout import CHUNK, TILE
from gpuforest.backends.placing import placed_on
from gpuforest.core.arrays import Array
from gpuforest.core.criteria import (
    ABSOLUTE_ERROR,
    ENTROPY,
    POISSON,
    SQUARED_ERROR,
    Criterion,
    Statistic,
    every_criterion,
    tree_criteria,
)
from gpuforest.estimators.base import fitted_of
from gpuforest.estimators.forest import BaseForest
from gpuforest.tables import to_host

# So many that blocks share a root's histograms, and that bin edges come from a sample.
N_ROWS = max(CHUNK, SAMPLE_ROWS) + 1001
_N_CLASSES = 5
_FEW_ROWS = 500
_EXPLAINED_ROWS = 21

# By whether they are for regression, and whether their splits are random.
_FORESTS: dict[tuple[bool, bool], type[BaseForest]] = {
    (True, False): RandomForestRegressor,
    (False, False): RandomForestClassifier,
    (True, True): ExtraTreesRegressor,
    (False, True): ExtraTreesClassifier,
}

# The boosters to check, each with the parameters that choose its loss.
_LOSSES: dict[str, dict[str, object]] = {
    "squared error": {},
    "absolute error": {"loss": "absolute_error"},
    "quantile": {"loss": "quantile", "quantile": 0.8},
    "Poisson": {"loss": "poisson"},
    "gamma": {"loss": "gamma"},
    "Tweedie": {"loss": "tweedie"},
    "two classes": {"loss": "log_loss"},
    "classes": {"loss": "log_loss"},
}

Booster = HistGradientBoostingRegressor | HistGradientBoostingClassifier
Model = TypeVar("Model", bound=BaseForest)
Outputs = dict[str, object]


class Place(NamedTuple):
    """Where a stage runs. The fields are the estimators' parameters."""

    device: str
    n_jobs: int

    @property
    def gpu(self) -> int | None:
        """The index of the GPU, or None for the CPU."""
        return None if self.device == "cpu" else int(self.device.removeprefix("cuda:"))

    def put(self, array: np.ndarray) -> Array:
        """Return the array as a user of this device would hold it: on the GPU, or on the host."""
        return placed_on(self.gpu, array)


class Inputs:
    """A table with the values that devices are likeliest to treat differently."""

    def __init__(self) -> None:
        """Make a seeded float32 table with ties, NaN, infinities, subnormals and a constant.

        Each row also gets a target, a class label, a weight that may be zero, and a node for the
        split finder, which is -1 for none.
        """
        rng = np.random.default_rng(0)
        columns = [
            rng.standard_normal(N_ROWS),
            rng.geometric(0.08, N_ROWS),  # Ties, and values so rare that a sample misses them.
            np.where(rng.random(N_ROWS) < 0.2, np.nan, rng.lognormal(0, 3, N_ROWS)),
            rng.choice([-np.inf, -0.0, 0.0, 1e-42, 2e-42, 3e38, np.inf], N_ROWS),
            np.ones(N_ROWS),
        ]
        self.X = np.column_stack(columns).astype(np.float32)
        signal = columns[0] + np.log(columns[1]) + np.isnan(columns[2]) + (columns[3] > 1.5e-42)
        self.y = signal + rng.standard_normal(N_ROWS)
        self.labels = self.y.argsort().argsort() * _N_CLASSES // N_ROWS
        self.weights = rng.lognormal(0, 1, N_ROWS) * (rng.random(N_ROWS) < 0.95)
        self.nodes = rng.choice([-1, 0, 1, 2], N_ROWS, p=[0.05, 0.85, 0.09, 0.01])

    @cached_property
    def models(self) -> tuple[RandomForestRegressor, RandomForestClassifier]:
        """A regressor and a classifier for the stages that predict.

        They are fitted on the CPU, so that a fault in growing is not taken for one in predicting.
        """
        return (
            _forest(RandomForestRegressor, Place("cpu", 1)).fit(self.X, self.y),
            _forest(RandomForestClassifier, Place("cpu", 1)).fit(self.X, self.labels),
        )


Stage = Callable[[Inputs, Place], Outputs]


def _forest(kind: type[Model], place: Place, **parameters: object) -> Model:
    """Return a small, seeded, unfitted forest of this class, with these parameters.

    By default it is deep enough for small nodes, which have kernels of their own.
    """
    model = kind().set_params(n_estimators=2, max_depth=8, max_features=3, bootstrap=True)
    return model.set_params(random_state=0, **parameters, **place._asdict())


def _quantize(inputs: Inputs, place: Place) -> Outputs:
    """Bin the table, and return the bins and each bin's min and max."""
    backend = select.for_searches(*place, inputs.X, max_bins=255, n_searches=1)
    table = backend.quantize(inputs.X, 255)
    bins = table.bins if place.gpu is None else Gpu(place.gpu).download(table.bins)
    bins = bins.reshape(N_ROWS, -1)[:, : table.n_features]  # A GPU pads rows.
    return {"bins": bins, "low": table.low, "high": table.high}


def _pool_categories(inputs: Inputs, place: Place) -> Outputs:
    """Return the bins of a feature with too many categories, and the results of a forest on it.

    The forest is fitted on the CPU.
    """
    X, outputs = np.floor(100 * inputs.X[: 4 * _FEW_ROWS, :1]), Outputs()
    X[::50] = np.nan
    backend = select.for_searches(*place, X, max_bins=255, n_searches=1)
    for max_bins, has_weight in (255, inputs.weights[: len(X)] > 0), (None, None):
        table = backend.quantize(X, max_bins, has_weight=has_weight, categorical=(0,))
        outputs[f"bins ({max_bins})"] = table.bins if place.gpu is None else download_bins(table)
        outputs[f"pool ({max_bins})"] = table.pools[0]
    model = _forest(RandomForestRegressor, Place("cpu", 1), max_depth=3, max_features=1)
    model.set_params(categorical_features=[0]).fit(X, inputs.y[: len(X)])
    new = np.arange(-400, 400, 0.5)[:, None]
    return outputs | {"values": model.set_params(**place._asdict()).predict(new)}


def _targets(inputs: Inputs, criterion: Criterion) -> np.ndarray:
    """Return targets that suit the criterion: counts, class labels or real numbers."""
    if criterion.statistic is Statistic.DEVIANCE:
        return np.floor(np.maximum(inputs.y, 0))
    return inputs.labels if criterion.is_for_classes else inputs.y


def _split(inputs: Inputs, place: Place, max_bins: int | None) -> Outputs:
    """Return the split finder's scores and best splits under every criterion."""
    finder = SplitFinder(inputs.X, max_bins=max_bins, **place._asdict())
    outputs: Outputs = {"best splits": repr(finder.best_splits(inputs.y, inputs.nodes))}
    for criterion in every_criterion():
        y, name = _targets(inputs, criterion), criterion.name
        scores = finder.score_thresholds(
            y, criterion=name, sample_weight=inputs.weights, features=[1, 2, 3]
        )
        for field in dataclasses.fields(scores)[:-1]:
            outputs[f"{field.name} ({name})"] = getattr(scores, field.name)
        best = finder.best_split(y, criterion=name, sample_weight=inputs.weights, features=[2])
        outputs[f"best split ({name})"] = repr(best)
    return outputs


def _partition(inputs: Inputs, place: Place) -> Outputs:
    """Grow three levels of a split finder's partition, and return its splits and predictions."""
    X, outputs = place.put(inputs.X), Outputs()
    finder, weights = SplitFinder(X, **place._asdict()), place.put(inputs.weights)
    for name, y, l2 in ("newton", inputs.y, 1.0), ("gini", inputs.labels, 0.0):
        part = finder.partition(place.put(y), criterion=name, sample_weight=weights, l2=l2)
        for depth in range(3):
            part.split(splits := part.best_splits())
            outputs[f"splits of depth {depth} ({name})"] = repr(list(splits))
        outputs[f"values ({name})"] = to_host(part.predict())
        outputs[f"sides ({name})"] = to_host(finder.goes_left(splits[0], X))
    return outputs


def _partition_by_rules(inputs: Inputs, place: Place, criterion: Criterion) -> Outputs:
    """Grow a partition that has constraints, a categorical feature and a split of our own, on bins
    of one byte and of four. Return its splits and predictions."""
    y, outputs = _targets(inputs, criterion), Outputs()
    y, X = y > 1 if criterion.is_for_classes else y, inputs.X[:, :3]
    categorical = [] if criterion.statistic is Statistic.SQUARES else [1]
    options: dict[str, Any] = {"criterion": criterion.name, "sample_weight": inputs.weights}
    for max_bins in 255, None:
        finder = SplitFinder(
            X, categorical_features=categorical, max_bins=max_bins, **place._asdict()
        )
        part = finder.partition(y, rows=np.arange(_FEW_ROWS), monotonic_cst=[1, 0, -1], **options)
        part.split_at(0, 2, 1.0, missing_left=True)
        for depth in range(2):
            part.split(splits := part.best_splits())
            outputs[f"splits of depth {depth} ({max_bins} bins)"] = repr(list(splits))
        outputs[f"values ({max_bins} bins)"] = part.predict()
        if split := finder.best_split(y, features=categorical, **options):  # It has chunks.
            outputs[f"root ({max_bins} bins)"] = repr(split)
            outputs[f"sides ({max_bins} bins)"] = to_host(finder.goes_left(split, place.put(X)))
    return outputs


class _Growth(NamedTuple):
    """A kind of fit that a stage checks.

    A weighted regression has no bootstrap, so that its weights go to the rows. A weighted
    classification draws rows by weight, and balances the classes.
    """

    criterion: Criterion
    is_weighted: bool
    is_random: bool = False
    is_monotonic: bool = False
    has_categorical: bool = False

    @property
    def name(self) -> str:
        """The title of this fit in the report, such as "grow: gini, weighted"."""
        flags = zip(("weighted", "random", "monotonic", "categorical"), self[1:], strict=True)
        words = [
            self.criterion.name.replace("_", " "),
            *(word for word, is_on in flags if is_on),
        ]
        return f"grow: {', '.join(words)}"


def _every_growth() -> list[_Growth]:
    """Return the fits to check: each criterion with and without weights, and as few random,
    monotonic and categorical ones as reach every kernel."""
    criteria = tree_criteria()
    usual = [_Growth(each, is_weighted) for each in criteria for is_weighted in (False, True)]
    return [
        *usual,
        *(_Growth(each, True, is_random=True) for each in criteria),
        *(_Growth(each, not each.is_for_classes, is_monotonic=True) for each in criteria),
        _Growth(ENTROPY, True, is_random=True, is_monotonic=True),
        *(_Growth(each, False, has_categorical=True) for each in (SQUARED_ERROR, POISSON, ENTROPY)),
        _Growth(SQUARED_ERROR, True, is_monotonic=True, has_categorical=True),
        *(
            _Growth(each, False, is_random=True, has_categorical=True)
            for each in criteria
            if each.has_generic_search
        ),
        _Growth(ENTROPY, True, is_random=True, is_monotonic=True, has_categorical=True),
    ]


def _grow(inputs: Inputs, place: Place, growth: _Growth) -> Outputs:
    """Fit one kind of forest on float32 and on float64 values, and return its trees' arrays."""
    criterion, weights = growth.criterion, inputs.weights if growth.is_weighted else None
    is_regression, y = not criterion.is_for_classes, _targets(inputs, criterion)
    model = _forest(_FORESTS[is_regression, growth.is_random], place, criterion=criterion.name)
    if growth.is_weighted:
        options = {"bootstrap": False} if is_regression else {"class_weight": "balanced_subsample"}
        model.set_params(**options)
    if model.get_params()["bootstrap"]:  # So that roots keep enough distinct rows to be large.
        model.set_params(max_samples=2.0)
    if growth.is_monotonic:
        model.set_params(monotonic_cst=[1, int(not growth.has_categorical), -1, 0, 0])
    if growth.has_categorical:
        model.set_params(categorical_features=[1])
    orders_categories = growth.has_categorical and not growth.is_random
    if (growth.is_monotonic or orders_categories) and not is_regression:
        y = y > 1
    # Only histogram searches have chunks. Of the monotonic ones, only that of two summed classes
    # sums them with kernels that the other stages do not reach.
    needs_chunks = not growth.is_random and (not growth.is_monotonic or criterion is ENTROPY)
    narrow, outputs = inputs.X if needs_chunks else inputs.X[: TILE + _FEW_ROWS], Outputs()
    for X in narrow, inputs.X[:_FEW_ROWS].astype(np.float64):  # Each dtype has its own kernels.
        model.fit(X, y[: len(X)], None if weights is None else weights[: len(X)])
        for index, tree in enumerate(fitted_of(model).forest.trees):
            arrays = tree.arrays._asdict().items()
            outputs |= {f"{name} of tree {index} ({X.dtype})": array for name, array in arrays}
    return outputs


def _grow_generic(inputs: Inputs, place: Place, criterion: Criterion) -> Outputs:
    """Fit forests that need the generic splitter, and return their predictions and leaves.

    They have two outputs, or absolute error as their criterion.
    """
    one = _targets(inputs, criterion)
    y = one if criterion.needs_medians else np.column_stack([one, inputs.labels])
    is_regression, outputs = not criterion.is_for_classes, Outputs()
    best, at_random = (
        _forest(_FORESTS[is_regression, is_random], place, criterion=criterion.name)
        for is_random in (False, True)
    )

    def grow(name: str, model: BaseForest, X: np.ndarray, y: np.ndarray, **options: object) -> None:
        """Fit the model with these options, and add some predictions and leaves to `outputs`."""
        model.set_params(**options).fit(X, y[: len(X)], inputs.weights[: len(X)])
        outputs[f"values ({name})"] = model.predict(X[:_FEW_ROWS])
        outputs[f"leaves ({name})"] = model.apply(X[:_FEW_ROWS])

    few = inputs.X[:_FEW_ROWS]
    grow("small subtrees", best, few, y, max_depth=4)
    grow("chunks", best, inputs.X, y, max_depth=1, n_estimators=1, bootstrap=False)
    grow("random splits", at_random, few.astype(np.float64), y, max_depth=4)
    at_random.set_params(categorical_features=[1])
    grow("categories", at_random, few.astype(np.float64), y, max_depth=3)
    grow("categories in float32", at_random, few, y)
    at_random.set_params(max_depth=1, n_estimators=1, bootstrap=False)
    grow("categories in chunks", at_random, inputs.X[:, :2], y)
    return outputs


def _grow_on_class_chunks(inputs: Inputs, place: Place) -> Outputs:
    """Return the root splits of weighted classifiers whose roots are summed in chunks.

    Without bootstrap, a root has weights and also enough rows for several blocks.
    """
    outputs: Outputs = {}
    for criterion in (each.name for each in tree_criteria() if each.is_for_classes):
        model = _forest(RandomForestClassifier, place, max_depth=1, bootstrap=False)
        model.set_params(criterion=criterion).fit(inputs.X, inputs.labels, inputs.weights)
        for index, tree in enumerate(fitted_of(model).forest.trees):
            outputs[f"internal nodes of tree {index} ({criterion})"] = tree.internal_nodes
    return outputs


def _booster(
    inputs: Inputs, place: Place, loss: str, rows: np.ndarray, **parameters: object
) -> Booster:
    """Return a small booster under one of _LOSSES, fitted to these rows with these parameters.

    One that may stop early has weights. It is validated on some of its own rows, so that it keeps
    its rounds.
    """
    labels = {"two classes": inputs.y > 2, "classes": inputs.labels % 3}.get(loss)
    y = np.exp(inputs.y / 2) if labels is None else labels
    model = HistGradientBoostingRegressor() if labels is None else HistGradientBoostingClassifier()
    model.set_params(max_iter=2, learning_rate=0.5, max_leaf_nodes=5, early_stopping=False)
    model.set_params(random_state=0, **_LOSSES[loss], **place._asdict()).set_params(**parameters)
    X, y, weights = inputs.X[rows], y[rows], inputs.weights[rows]
    if not model.early_stopping:
        return model.fit(X, y)
    return model.fit(X, y, weights, X_val=X[::2], y_val=y[::2], sample_weight_val=weights[::2])


def _boost(
    inputs: Inputs, place: Place, losses: Iterable[str], n_rows: int, **parameters: object
) -> Outputs:
    """Fit a booster under each of these losses, and return its trees, gains and learning curves."""
    rows, outputs = np.arange(n_rows) % N_ROWS, Outputs()
    for loss in losses:
        model = _booster(inputs, place, loss, rows, **parameters)
        trees = [tree.arrays for tree in fitted_of(model).forest.trees]
        for name, *arrays in zip(trees[0]._fields, *trees, strict=True):
            outputs[f"{name} ({loss})"] = np.concatenate(arrays)
        for name in "feature_importances_", "train_score_", "validation_score_":
            outputs[f"{name} ({loss})"] = getattr(model, name)
    return outputs


def _predict_with_boosters(inputs: Inputs, place: Place) -> Outputs:
    """Return the predictions and SHAP values, under each link, of boosters fitted on the CPU."""
    rows, outputs = place.put(inputs.X[:_FEW_ROWS]), Outputs()
    for loss in "squared error", "Poisson", "two classes", "classes":
        model = _booster(inputs, Place("cpu", 1), loss, np.arange(_FEW_ROWS))
        model.set_params(**place._asdict())
        if isinstance(model, HistGradientBoostingClassifier):
            outputs[f"probabilities ({loss})"] = to_host(model.predict_proba(rows))
        outputs[f"predictions ({loss})"] = to_host(model.predict(rows))
        outputs[f"SHAP values ({loss})"] = model.shap_values(inputs.X[:_EXPLAINED_ROWS])[1]
    return outputs


def _keep_targets(inputs: Inputs, place: Place) -> Outputs:
    """Fit a forest that keeps its targets, and return the quantiles that the CPU reads from it."""
    X, y = inputs.X[:_FEW_ROWS], np.round(inputs.y[:_FEW_ROWS], 1)
    model = _forest(RandomForestRegressor, place, max_depth=4, keep_targets=True).fit(X, y)
    return {"quantiles": model.set_params(device="cpu").predict_quantiles(X, [0.1, 0.5, 0.8])}


def _predict(inputs: Inputs, place: Place) -> Outputs:
    """Return the values, probabilities and leaves that the fitted models predict."""
    regressor, classifier = (model.set_params(**place._asdict()) for model in inputs.models)
    return {
        "values": regressor.predict(np.asfortranarray(inputs.X, np.float64)),
        "class probabilities": classifier.predict_proba(inputs.X),
        "leaves": regressor.apply(inputs.X),
        "a few rows": classifier.predict_proba(inputs.X[:_FEW_ROWS]),
        "each tree": classifier.predict_trees(inputs.X[:_FEW_ROWS]),
    }


def _explain(inputs: Inputs, place: Place) -> Outputs:
    """Return the SHAP values, contributions and quantiles of forests that were fitted on the CPU.

    The classifier has many classes, whose contributions are stored differently, and paths with many
    features, whose SHAP values need more integration points.
    """
    wide, cpu = np.hstack(np.split(inputs.X[: 4 * _FEW_ROWS], 4)), Place("cpu", 1)
    many = _forest(RandomForestClassifier, cpu, max_depth=12)
    many.fit(wide, np.arange(_FEW_ROWS) % 12)
    kept = _forest(RandomForestRegressor, cpu, max_depth=6, keep_targets=True)
    kept.fit(inputs.X, inputs.y)
    outputs: Outputs = {}
    for name, model, X in ("means", kept, inputs.X), ("classes", many, wide):
        rows = place.put(X[:_EXPLAINED_ROWS])
        for method in model.set_params(**place._asdict()).shap_values, model.predict_contributions:
            bias, parts = map(to_host, method(rows))
            outputs[f"{method.__name__} of {name}"] = parts
            outputs[f"bias of {method.__name__} of {name}"] = bias
    outputs["quantiles"] = kept.predict_quantiles(inputs.X[:_EXPLAINED_ROWS], [0, 0.3, 1])
    return outputs


def _explain_large_tree(inputs: Inputs, place: Place) -> Outputs:
    """Return the SHAP values of a few rows and of many, for a tree with many leaves.

    On a GPU, a few rows go through such a tree a level at a time. Many rows each traverse the whole
    tree, which takes more than one launch.
    """
    n_leaves, cpu = shap.ENTRIES_PER_LAUNCH + 9, Place("cpu", 1)
    model = _forest(RandomForestRegressor, cpu, n_estimators=1, max_depth=None, bootstrap=False)
    model.fit(inputs.X[:n_leaves], inputs.y[:n_leaves]).set_params(**place._asdict())
    counts = _EXPLAINED_ROWS, shap.FEW_WALKERS + 1
    return {f"{n_rows} rows": model.shap_values(inputs.X[:n_rows])[1] for n_rows in counts}


def _compare_rows(inputs: Inputs, place: Place) -> Outputs:
    """Return out-of-bag importances and similar rows, for classes and for categorical splits."""
    X, y, weights = (each[:_FEW_ROWS] for each in (inputs.X, inputs.labels, inputs.weights))
    cpu, rows, outputs = Place("cpu", 1), place.put(X), Outputs()
    for name, model in {
        "classes": _forest(RandomForestClassifier, cpu),
        "categories": _forest(RandomForestRegressor, cpu, max_depth=3, categorical_features=[1]),
    }.items():
        # Weights this mild leave the scoring to the forest's own trees.
        model.fit(X, y, 1.0 + (y > 2) / 2).set_params(**place._asdict())
        found = model.oob_importances(rows, place.put(y), sample_weight=weights, random_state=0)
        outputs[f"importances ({name})"] = found.importances
        similar = model.similar_rows(X[:_EXPLAINED_ROWS], rows)
        outputs[f"similar rows ({name})"], outputs[f"fractions ({name})"] = similar
    return outputs


def _out_of_bag(inputs: Inputs, place: Place) -> Outputs:
    """Return a forest's out-of-bag predictions under very uneven weights, and under mild ones.

    The first leave some rows out of bag so rarely that further trees are grown to score them.
    """
    model = _forest(RandomForestRegressor, place, max_depth=2, oob_score=True)
    X, y, weights = (each[:_FEW_ROWS] for each in (inputs.X, inputs.y, inputs.weights))
    outputs: Outputs = {"predictions of side trees": model.fit(X, y, weights).oob_prediction_}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
        mild = np.minimum(inputs.weights, 1)
        return outputs | {"predictions": model.fit(inputs.X, inputs.y, mild).oob_prediction_}


def _device_arrays(inputs: Inputs, place: Place) -> Outputs:
    """Return scores and labels for inputs that are on the device, with subnormal targets."""
    X = place.put(inputs.X)
    subnormal_y = place.put((inputs.y * 1e-40).astype(np.float32))
    scores = SplitFinder(X, **place._asdict()).score_thresholds(subnormal_y)
    return {
        "thresholds": scores.threshold,
        "scores": scores.score,
        "labels": to_host(inputs.models[1].set_params(**place._asdict()).predict(X)),
    }


STAGES: dict[str, Stage] = {
    "quantize": _quantize,
    "pool categories": _pool_categories,
    "split by histograms": partial(_split, max_bins=255),
    "split exactly": partial(_split, max_bins=None),
    "partition": _partition,
    **{
        f"partition by rules: {each.name.replace('_', ' ')}": partial(
            _partition_by_rules, criterion=each
        )
        for each in every_criterion()
        if not each.for_two_classes
    },
    **{growth.name: partial(_grow, growth=growth) for growth in _every_growth()},
    **{
        f"grow, generic: {each.name.replace('_', ' ')}": partial(_grow_generic, criterion=each)
        for each in (SQUARED_ERROR, POISSON, ENTROPY, ABSOLUTE_ERROR)
    },
    "grow: large nodes of classes": _grow_on_class_chunks,
    "keep targets": _keep_targets,
    "boost: every loss": partial(_boost, losses=_LOSSES, n_rows=_FEW_ROWS, early_stopping=True),
    "boost: categories, constraints, sampling": partial(
        _boost,
        losses=["quantile", "two classes"],
        n_rows=4 * _FEW_ROWS,
        early_stopping=True,
        categorical_features=[1],
        monotonic_cst=[1, 0, -1, 0, 0],
        interaction_cst=[[0, 1, 2], [1, 3]],
        subsample=0.7,
        max_features=0.7,
        l2_regularization=1.0,
    ),
    "boost: 16-bit gradients": partial(
        _boost, losses=["two classes"], n_rows=NARROW_ROWS + 1, max_iter=1, max_depth=2
    ),
    "predict": _predict,
    "predict with boosters": _predict_with_boosters,
    "explain": _explain,
    "explain a large tree": _explain_large_tree,
    "importances and similar rows": _compare_rows,
    "out of bag": _out_of_bag,
    "arrays on the device": _device_arrays,
}
