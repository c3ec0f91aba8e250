"""What all the estimators share, and how the layers above reach an estimator's state."""

from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuforest.backends import select
from gpuforest.backends.cuda.runtime import residents
from gpuforest.backends.estimates import Call
from gpuforest.backends.protocol import Predictor
from gpuforest.core.arrays import Array, Flags, Matrix, dense
from gpuforest.estimators.docstrings import documented
from gpuforest.explain.contributions import contributions_of, shap_values_of
from gpuforest.explain.query import ExplainedRows
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.task import Shaped, TaskType
from gpuforest.io import files, plain
from gpuforest.model.tree import Forest
from gpuforest.tables import argument_to_host

if TYPE_CHECKING:
    import onnx
    import shap

Estimator = TypeVar("Estimator", bound="BaseModel")

# Attributes that one fit may set and the next not.
_OPTIONAL = (
    *("feature_names_in_", "min_samples_split_", "tuning_", "partition_nodes_"),
    *("oob_score_", "oob_prediction_", "oob_decision_function_"),
)


@documented
class BaseModel(BaseEstimator):
    """The base of all trees, forests and boosters. Its whole fitted state is one `Fitted`, which is
    swapped in when a fit ends."""

    _task_type: ClassVar[TaskType]
    device: str
    n_jobs: int | None = None

    @property
    def is_categorical_(self) -> Flags | None:
        """The columns that `categorical_features` named at the fit.

        Returns
        -------
        ndarray of shape (n_features_in_,) or None
            A mask, or None if there were none.

        Examples
        --------
        >>> from gpuforest import DecisionTreeRegressor
        >>> X = {"size": [1, 2], "city": ["Oslo", "Rome"]}
        >>> DecisionTreeRegressor(categorical_features="from_dtype").fit(X, [1, 2]).is_categorical_
        array([False,  True])
        """
        features, n_features = self._fitted.categorical_indices, self._fitted.schema.n_features
        return np.isin(np.arange(n_features), features) if features else None

    def encode(self, X: Any) -> Array:
        """Return the numeric matrix that the trees see. Every method takes it in place of X.

        Parameters
        ----------
        $X

        Returns
        -------
        array of shape (n_rows, n_features_in_)
            Columns in the order of the fit: categories as codes, dates as counts, and missing
            values as NaN. It is dense, float32 or float64, and on a GPU if X is.

        Examples
        --------
        >>> from gpuforest import DecisionTreeRegressor
        >>> model = DecisionTreeRegressor().fit({"city": ["Oslo", "Rome"]}, [1, 2])
        >>> model.encode({"city": ["Rome", None]}).tolist()
        [[1.0], [nan]]
        """
        schema = self._fitted.schema
        return schema.marked(dense(schema.encode(X, owner=type(self).__name__), "encode"))

    def predict_contributions(self, X: Any) -> tuple[Shaped, Shaped]:
        """Return what the splits on each feature add to the prediction, along each row's paths.

        `bias + contributions.sum(axis=1)` is `predict`, or for a classifier, `predict_proba`. For
        a booster it is the raw score, so two classes have no axis of their own.
        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        bias : array of shape (n_rows,) or (n_rows, n_classes_)
            The mean of the roots, the same for every row.
        contributions : array of shape (n_rows, n_features) or (n_rows, n_features, n_classes_)
            Each feature's term. Unlike in `shap_values`, the order of the splits matters.

        Examples
        --------
        $tree
        >>> model.predict_contributions([[9]])
        (array([15.]), array([[5.]]))
        """
        bias, contributions = contributions_of(
            ExplainedRows(*self._route(X, Call.CONTRIBUTIONS), self.n_jobs)
        )
        return self._shaped(bias), self._shaped(contributions)

    def shap_values(self, X: Any) -> tuple[Shaped, Shaped]:
        """Return each feature's SHAP value for each row: path-dependent, and exact at any depth.

        A split on a feature that is left out sends the row both ways, as it did the training
        weight. `bias + values.sum(axis=1)` is `predict`, or for a classifier, `predict_proba`.
        For a booster it is the raw score, so two classes have no axis of their own.
        The time grows with the rows times the leaves of all the trees.
        $on_device

        Parameters
        ----------
        $X

        Returns
        -------
        bias : array of shape (n_rows,) or (n_rows, n_classes_)
            The prediction with every feature left out, the same for every row.
        values : array of shape (n_rows, n_features) or (n_rows, n_features, n_classes_)
            Each feature's term. `shap_explanation` gives them in the form that shap's plots take.

        Examples
        --------
        >>> from gpuforest import DecisionTreeRegressor
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 8]
        >>> bias, values = DecisionTreeRegressor().fit(X, y).shap_values([[1, 1]])
        >>> bias, values.round(9)
        (array([2.]), array([[3., 3.]]))
        """
        route = self._route(X, Call.SHAP)
        bias, values = shap_values_of(ExplainedRows(*route, self.n_jobs))
        return self._shaped(bias), self._shaped(values)

    def shap_explanation(self, X: Any) -> "shap.Explanation | list[shap.Explanation]":
        """Return the SHAP values in the form that the shap package plots. That package is needed.

        Parameters
        ----------
        $X

        Returns
        -------
        shap.Explanation, or for a classifier of several outputs, a list with one for each
            Its arrays are dense, and on the host wherever X is. `display_data` has your own
            values, with dates as text, and `data` a number for each. For classes or several
            outputs there is a third axis: plot one of them, as `explanation[:, :, 1]`.

        Examples
        --------
        >>> from gpuforest import DecisionTreeRegressor
        >>> X = {"size": [1, 1], "city": ["Oslo", "Rome"]}
        >>> explanation = DecisionTreeRegressor().fit(X, [10, 20]).shap_explanation(X)
        >>> explanation.feature_names, explanation.display_data[0].tolist()
        (['size', 'city'], [1.0, 'Oslo'])
        >>> explanation.values[0].round(9).tolist()
        [0.0, -5.0]
        """
        fitted = self._fitted
        from gpuforest.explain.explanation import explanation_of

        query = ExplainedRows(*self._route(X, Call.SHAP), self.n_jobs)
        return explanation_of(query, X, fitted.schema, fitted.task)

    def to_onnx(self) -> "onnx.ModelProto":
        """Return the model in ONNX, where every row takes the same path. Needs the onnx package.

        Returns
        -------
        onnx.ModelProto
            Its one input, "X", is `encode(X)` as float64. It outputs "values", or for a
            classifier, "labels" and then "shares".

        Examples
        --------
        $classifier
        >>> [output.name for output in model.to_onnx().graph.output]
        ['labels', 'shares']
        """
        from gpuforest.io.to_onnx import to_onnx

        return to_onnx(self._fitted)

    def save(self, path: files.Destination) -> None:
        """Write the model to one file for `gpuforest.load`. The file holds no code.

        Parameters
        ----------
        path : str, path-like or binary file object
            A file at that path is replaced, and after a failure it is still whole. A file object is
            written from its position on, and is flushed and left open.

        Examples
        --------
        $regressor
        >>> model.save("model.gpuforest")
        """
        self._checked_parameters()  # The file would not load with a bad one.
        files.write(path, *self._settings(), self._fitted)

    def release_gpu(self) -> None:
        """Free this model's copies on GPUs, if any. The next prediction on one loads it again.

        Examples
        --------
        $regressor
        >>> model.release_gpu()
        """
        for forest in self._fitted.forests():
            residents.release(forest)

    def _attributes_of(self, fitted: Fitted) -> dict[str, object]:
        """Return the plain attributes that this estimator has with that fitted model, by name."""
        raise NotImplementedError

    def _shaped(self, values: Array) -> Shaped:
        """Return values with an item for each of the forest's outputs, in the shape users get."""
        return self._fitted.task.shaped(values)

    def _keep_parameters(self, arguments: dict[str, object]) -> None:
        """Store the `locals()` of a constructor unchanged, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _checked_parameters(self) -> object:
        """Return the parameters as a checked record. Raise a ValueError if one is invalid."""
        raise NotImplementedError

    def _settings(self) -> tuple[str, dict[str, object]]:
        """Return the estimator's name, and its parameters with any GPU arrays copied to the host.

        A user's subclass counts as the gpuforest estimator that it extends.
        """
        own = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("gpuforest."))
        return own.__name__, {key: argument_to_host(getattr(self, key)) for key in vars(own())}

    @property
    def _fitted(self) -> Fitted:
        """The fitted model. Reading it before a fit raises NotFittedError."""
        try:
            return self.__dict__["_state"]
        except KeyError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit first."
            ) from None

    def _route(self, X: object, call: Call = Call.PREDICT) -> tuple[Forest, Predictor, Matrix]:
        """Return the forest, a predictor for it on the chosen back end, and X encoded.

        The CPU or a GPU is chosen by `device`, by X, and by the kind of `call` that is to be made.
        """
        fitted = self._fitted
        forest, matrix = fitted.forest, fitted.schema.encode(X, owner=type(self).__name__)
        return forest, select.for_predict(self.device, self.n_jobs, matrix, forest, call), matrix

    def __getstate__(self) -> dict[str, object]:
        """Return the attributes, with the fitted model as plain data that any serializer takes."""
        state = dict(super().__getstate__())
        if "_state" in state:
            state["_state"] = plain.to_plain(state["_state"])
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        """Restore pickled attributes, and rebuild the fitted model from its plain data.

        An older pickle holds the `Fitted` itself, which is taken as it is.
        """
        if isinstance(stored := state.get("_state"), dict):
            state = state | {"_state": plain.from_plain(stored)}
        super().__setstate__(state)

    def __copy__(self) -> Self:
        """Return an estimator that shares the trees, which `__getstate__` would pack and unpack."""
        other = type(self).__new__(type(self))
        other.__dict__ = dict(vars(self))
        return other

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def one_of_ours(model: object) -> BaseModel:
    """Return the model, or raise a TypeError unless it is a gpuforest estimator."""
    if not isinstance(model, BaseModel):
        raise TypeError(
            f"Pass a gpuforest tree, forest or booster, not a {type(model).__module__}."
            f"{type(model).__name__}. Import its class from gpuforest, and pass an instance."
        )
    return model


def fitted_of(model: object) -> Fitted:
    """Return a model's fitted state. Raise unless it is a gpuforest estimator that is fitted."""
    return one_of_ours(model)._fitted


def adopt(model: Estimator, fitted: Fitted) -> Estimator:
    """Give the estimator this fitted model and its attributes, and return the estimator.

    All is set in one assignment, so an interrupt cannot leave it half fitted.
    """
    state = {name: value for name, value in vars(model).items() if name not in _OPTIONAL}
    state.update(model._attributes_of(fitted), device_=fitted.device, _state=fitted)
    if fitted.schema.names is not None:
        state["feature_names_in_"] = np.array(fitted.schema.names, object)
    model.__dict__ = state
    return model
