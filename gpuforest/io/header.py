"""An estimator's class and parameters as JSON data, for the header of a saved file."""

import contextlib
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest.estimators.base import BaseTrees, Classifier
from gpuforest.estimators.forest import RandomForestClassifier, RandomForestRegressor
from gpuforest.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuforest.fit.parameters import checked
from gpuforest.io.packing import require
from gpuforest.tables import labels_from_json, labels_to_json

_CLASSES: dict[str, type[BaseTrees]] = {
    cls.__name__: cls
    for cls in (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
}


def estimator_to_json(model: BaseTrees) -> dict[str, Any]:
    """A subclass is stored as the estimator that it extends."""
    name, cls = next(item for item in _CLASSES.items() if isinstance(model, item[1]))
    given = {key: getattr(model, key) for key in vars(cls())}
    checked(given, name, isinstance(model, Classifier))
    if callable(given.get("oob_score")):
        given["oob_score"] = True
    if isinstance(given["random_state"], np.random.RandomState):
        given["random_state"] = model._fitted.seed
    if isinstance(given.get("class_weight"), Mapping):
        given["class_weight"] = _possible_labels(given["class_weight"], model._fitted.classes)
    return {"class": name, "parameters": {key: _to_json(value) for key, value in given.items()}}


def estimator_from_json(data: Any) -> BaseTrees:
    require(type(data) is dict and data.keys() == {"class", "parameters"}, "no estimator is named")
    name, given = data["class"], data["parameters"]
    require(type(name) is str and name in _CLASSES, "the estimator is of an unknown class")
    model = _CLASSES[name]()
    is_known = type(given) is dict and given.keys() <= vars(model).keys()
    require(is_known, "a parameter is unknown")
    for key, value in given.items():
        setattr(model, key, _from_json(value))
    checked(vars(model), name, isinstance(model, Classifier))
    return model


def _possible_labels(weights: Mapping[Any, float], classes: Any) -> dict[Any, float]:
    """A tuple can be a label only as a category, so it is kept only for a model that has such."""
    has_tuples = any(isinstance(label, tuple) for label in classes)
    return {key: x for key, x in weights.items() if has_tuples or not isinstance(key, tuple)}


def _to_json(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if not isinstance(value, Mapping):
        return value
    pairs = []
    for key, weight in value.items():
        label = np.empty(1, key.dtype if isinstance(key, np.datetime64 | np.timedelta64) else "O")
        label[0] = key
        with contextlib.suppress(ValueError):  # A key that no label can equal weighs nothing.
            pairs.append([labels_to_json(label), float(weight)])
    return pairs


def _from_json(data: Any) -> Any:
    if type(data) is not list:
        return data
    is_pairs = all(type(pair) is list and len(pair) == 2 for pair in data)
    require(is_pairs and all(type(pair[1]) is float for pair in data), "a class weight is invalid")
    return {labels_from_json(label)[0]: weight for label, weight in data}
