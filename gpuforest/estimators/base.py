"""What all four estimators share, and what regression and classification each add."""

import itertools
import os
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError

from gpuforest import tables
from gpuforest.backends import select
from gpuforest.backends.cuda import driver, residents
from gpuforest.backends.protocol import Matrix, Predictor
from gpuforest.explain.quantiles import checked_levels, quantiles_of
from gpuforest.explain.query import Query
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import Grown, Job, assemble, prepare, with_out_of_bag
from gpuforest.fit.leaf_targets import with_targets
from gpuforest.fit.task import r_squared
from gpuforest.fit.trainer import Grower
from gpuforest.io import format1  # noqa: F401
from gpuforest.model import paths

# Attributes that one fit may set and the next not.
_OPTIONAL = ("feature_names_in_", "oob_score_", "oob_prediction_", "oob_decision_function_")


class BaseTrees(BaseEstimator):
    """An estimator whose whole fitted state is one `Fitted`, swapped in when a fit ends."""

    device: str
    n_jobs: int | None = None

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store the `locals()` of a constructor unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on a table X and one target per row.

        If the fit fails or is interrupted, the estimator stays as it was.
        """
        job = self._prepare(X, y, sample_weight)
        if job.start == job.stop:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=2,
            )
        grower = Grower(job, loads=True)
        fitted = assemble(job, self._grow(grower), self._earlier)
        grower.load(fitted.forest)
        if scorer := getattr(self, "oob_score", False):
            fitted = with_out_of_bag(fitted, job, grower.out_of_bag(fitted), scorer)
        return self._adopt(with_targets(fitted, job, grower.backend))

    @property
    def _earlier(self) -> Fitted | None:
        """The model that the next fit adds to."""
        return vars(self).get("_state") if getattr(self, "warm_start", False) else None

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Job:
        return prepare(
            self.get_params(deep=False),
            X,
            y,
            sample_weight,
            owner=type(self).__name__,
            classifier=isinstance(self, Classifier),
            earlier=self._earlier,
        )

    def _grow(self, grower: Grower) -> Grown:
        start, stop = grower.job.start, grower.job.stop
        if not getattr(self, "verbose", 0):
            return grower.grow(start, stop)
        from tqdm.auto import tqdm

        with tqdm(total=stop - start, unit="tree", desc=f"Fitting on {grower.backend.name}") as bar:
            return grower.grow(start, stop, bar.update)

    def _adopt(self, fitted: Fitted) -> Self:
        """Become this model, in one assignment that an interrupt cannot cut short."""
        state = {name: value for name, value in vars(self).items() if name not in _OPTIONAL}
        state.update(
            _state=fitted,
            n_features_in_=fitted.forest.n_features,
            n_outputs_=1,
            max_features_=fitted.max_features,
            device_=fitted.device,
        )
        if fitted.schema.names is not None:
            state["feature_names_in_"] = np.array(fitted.schema.names, object)
        if fitted.classes is not None:
            state["n_classes_"] = len(fitted.classes)
        if fitted.out_of_bag is not None:
            predictions, state["oob_score_"] = fitted.out_of_bag
            if fitted.classes is None:
                state["oob_prediction_"] = predictions[:, 0]
            else:
                state["oob_decision_function_"] = predictions
        self.__dict__ = state
        return self

    @property
    def _fitted(self) -> Fitted:
        try:
            return self.__dict__["_state"]
        except KeyError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit first."
            ) from None

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the decrease in impurity. All zero if no split decreased it."""
        return self._fitted.importances.copy()

    def encode(self, X: Any) -> Matrix:
        """The numeric matrix that the trees see for X. Every method takes it in place of X."""
        schema = self._fitted.schema
        return schema.marked(schema.encode(X, owner=type(self).__name__))

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator with the same trees, which takes `encode(X)`."""
        from gpuforest.io.to_sklearn import to_sklearn

        return to_sklearn(self)

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` whose one input, "X", is `encode(X)` as float64.

        It outputs values, or labels and then class shares. Every row takes the model's own path.
        """
        from gpuforest.io.to_onnx import to_onnx

        return to_onnx(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file for `gpuforest.load`. A failure leaves an old file whole."""
        from gpuforest.io.files import save

        save(self, path)

    def release_gpu(self) -> None:
        """Free this model's copies on GPUs. The next prediction on one loads it again."""
        fitted = self._fitted
        for view in (self, *itertools.chain.from_iterable(fitted.views.values())):
            residents.release(view._fitted.forest)

    def predict_trees(self, X: Any) -> Any:
        """Each tree's prediction: (n_trees, n_rows), or class shares (..., n_classes)."""
        fitted, predictor, matrix = self._route(X)
        values = predictor.predict_trees(matrix)
        return values if fitted.forest.n_classes else values.reshape(values.shape[:2])

    def predict_contributions(self, X: Any) -> tuple[Any, Any]:
        """The mean of the roots, and what the splits on each feature add to it for each row.

        `bias` is (n_rows,) and `contributions` (n_rows, n_features), with a last axis of classes
        for a classifier. `bias + contributions.sum(axis=1)` is `predict` or `predict_proba`.
        """
        fitted, query = self._query(X)
        bias, contributions = fitted.explainer(self.n_jobs).explain(query)
        return query.deliver(bias), query.deliver(contributions)

    def _query(self, X: Any) -> tuple[Fitted, Query]:
        fitted, predictor, matrix = self._route(X)
        return fitted, Query(fitted.forest, predictor, matrix, self.n_jobs)

    def _route(self, X: Any) -> tuple[Fitted, Predictor, Matrix]:
        """The model, the predictor that is to run it on X, and X as that takes it."""
        fitted = self._fitted
        matrix = fitted.schema.encode(X, owner=type(self).__name__)
        return fitted, select.for_predict(self.device, self.n_jobs, matrix, fitted.forest), matrix

    def _apply(self, X: Any) -> NDArray[np.intp]:
        fitted, predictor, matrix = self._route(X)
        return paths.leaf_nodes(fitted.forest, predictor.apply(matrix))

    def _decision_path(self, X: Any) -> tuple[Any, NDArray[np.intp]]:
        from scipy import sparse

        fitted, predictor, matrix = self._route(X)
        marks, starts = paths.decision_paths(fitted.forest, predictor.apply(matrix))
        as_array = get_config().get("sparse_interface") == "sparray"
        return marks if as_array else sparse.csr_matrix(marks), starts

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, BaseTrees):
    def predict(self, X: Any) -> Any:
        """The mean of the leaves that each row reaches: (n_rows,)."""
        _, predictor, matrix = self._route(X)
        return predictor.predict(matrix).reshape(-1)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """Quantiles of the training targets that share each row's leaves: (n_rows, n_quantiles).

        `quantiles` are from 0 to 1. The model must have been fitted with `keep_targets=True`.
        """
        levels = checked_levels(quantiles)
        fitted, query = self._query(X)
        if fitted.targets is None:
            raise ValueError(
                f"predict_quantiles needs the training targets, which this {type(self).__name__} "
                "did not keep. Fit it with keep_targets=True."
            )
        return query.deliver(quantiles_of(query, fitted.targets, levels))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions for X."""
        predicted = tables.to_host(self.predict(X))
        y = tables.as_targets(tables.open_vector(y, "y", column_ok=True), len(predicted))
        return r_squared(y, predicted, tables.to_host(sample_weight))


class Classifier(ClassifierMixin, BaseTrees):
    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `predict_proba`. Assign to rename them."""
        classes = self._fitted.classes
        assert classes is not None
        return classes

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        classes, n_classes = tables.as_classes(labels), len(self.classes_)
        if classes.shape != (n_classes,):
            raise ValueError(
                f"classes_ needs one label for each of the model's {n_classes} classes, but the "
                f"new value has shape {classes.shape}."
            )
        self._state = replace(self._fitted, classes=classes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "classes_"})
        if "classes_" in state:  # A pickle of 0.1.0, which predicted with this copy.
            self.classes_ = state["classes_"]

    def predict(self, X: Any) -> Any:
        """The most probable label of each row; of several, the first in `classes_`."""
        _, predictor, matrix = self._route(X)
        return predictor.pick_labels(predictor.predict(matrix), self.classes_)

    def predict_proba(self, X: Any) -> Any:
        """The mean class shares of the leaves that each row reaches: (n_rows, n_classes)."""
        _, predictor, matrix = self._route(X)
        return predictor.predict(matrix)

    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`, with -inf for zero."""
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            logarithm = np.log(tables.to_host(proba))  # A GPU's logarithm rounds differently.
        if not driver.is_device_array(proba):
            return logarithm
        from gpuforest.backends.cuda.runtime import Gpu

        gpu = Gpu(driver.device_index(proba))
        return gpu.export(gpu.upload(logarithm), logarithm.shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted correctly."""
        from sklearn.metrics import accuracy_score

        is_right = tables.are_equal(y, np.asarray(tables.to_host(self.predict(X))), self.classes_)
        weights = tables.to_host(sample_weight)
        return accuracy_score(is_right, np.ones_like(is_right), sample_weight=weights)
