"""Check an estimator's parameters, and turn them into the numbers that growth needs."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Rules
from gpuforest.backends.select import check_device
from gpuforest.core.constants import MAX_ROWS, MISSING_BIN
from gpuforest.core.criteria import CRITERIA
from gpuforest.model.prune import Pruning

Parameters = Mapping[str, Any]

MAX_TREES = 10**7

# A tree is fitted as a forest with these settings.
_ONE_TREE = {
    "n_estimators": 1,
    "bootstrap": False,
    "max_samples": None,
    "oob_score": False,
    "warm_start": False,
    "verbose": 0,
    "n_jobs": None,
    "class_weight": None,
    "keep_targets": False,
}


class Kind(NamedTuple):
    """Values that a parameter may take, and the words for them."""

    words: str
    test: Callable[[Any], bool]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _integer(low: int, high: float = math.inf) -> Kind:
    words = f"an integer of at least {low}" if high == math.inf else f"an integer, {low} to {high}"
    return Kind(words, lambda value: _is_integer(value) and low <= value <= high)


def _float(words: str, test: Callable[[Any], bool]) -> Kind:
    return Kind(words, lambda v: isinstance(v, Real) and not isinstance(v, Integral) and test(v))


def _number(words: str, test: Callable[[Any], bool]) -> Kind:
    return Kind(words, lambda value: isinstance(value, Real) and test(value))


def _text(*choices: str) -> list[Kind]:
    def kind(choice: str) -> Kind:
        return Kind(repr(choice), lambda value: isinstance(value, str) and value == choice)

    return [kind(choice) for choice in choices]


_NONE = Kind("None", lambda value: value is None)
_FLAG = Kind("a bool", lambda value: isinstance(value, bool | np.bool_))
_DICT = Kind("a dict of weights by label", lambda value: isinstance(value, Mapping))
_FRACTION = _float("a float in (0, 1]", lambda value: 0 < value <= 1)
_AMOUNT = _number("a finite number of at least 0", lambda value: 0 <= value < math.inf)

_ALLOWED: dict[str, list[Kind]] = {
    "n_estimators": [_integer(1, MAX_TREES)],
    "max_depth": [_integer(1), _NONE],
    "min_samples_split": [_integer(2), _FRACTION],
    "min_samples_leaf": [_integer(1), _float("a float in (0, 1)", lambda value: 0 < value < 1)],
    "min_weight_fraction_leaf": [_number("a number in [0, 0.5]", lambda value: 0 <= value <= 0.5)],
    "max_features": [_integer(1), _FRACTION, *_text("sqrt", "log2"), _NONE],
    "max_leaf_nodes": [_integer(2), _NONE],
    "min_impurity_decrease": [_AMOUNT],
    "ccp_alpha": [_AMOUNT],
    "bootstrap": [_FLAG],
    "max_samples": [
        _integer(1, MAX_ROWS),
        _float("a positive float", lambda value: 0 < value < math.inf),
        _NONE,
    ],
    "oob_score": [_FLAG, Kind("a function of (y_true, y_pred)", callable)],
    "n_jobs": [Kind("a nonzero integer", lambda value: _is_integer(value) and value != 0), _NONE],
    "random_state": [
        _integer(0, 2**32 - 1),
        Kind("a NumPy RandomState", lambda value: isinstance(value, np.random.RandomState)),
        _NONE,
    ],
    "verbose": [_integer(0), _FLAG],
    "warm_start": [_FLAG],
    "keep_targets": [_FLAG],
    "max_bins": [_integer(2, MISSING_BIN)],
}

# Parameters of scikit-learn that are accepted only at their default.
_UNSUPPORTED = {"splitter": _text("best")[0], "monotonic_cst": _NONE, "categorical_features": _NONE}


def checked(given: Parameters, owner: str, classifier: bool) -> Parameters:
    """Every parameter of a forest, from those of a forest or a tree. Raises on a bad one."""
    criteria = [name for name, each in CRITERIA.items() if each.is_for_classes == classifier]
    presets = ("balanced", "balanced_subsample") if "bootstrap" in given else ("balanced",)
    allowed = _ALLOWED | {
        "criterion": _text(*criteria),
        "class_weight": [_DICT, *_text(*presets), _NONE],
    }
    for name, value in given.items():
        if name in _UNSUPPORTED and not _UNSUPPORTED[name].test(value):
            raise ValueError(
                f"{owner} does not support {name}={value!r}. "
                f"Leave {name} at {_UNSUPPORTED[name].words}."
            )
        if name in allowed and not any(kind.test(value) for kind in allowed[name]):
            *others, last = (kind.words for kind in allowed[name])
            choices = f"{', '.join(others)} or {last}" if others else last
            raise ValueError(f"The {name!r} parameter of {owner} must be {choices}. Got {value!r}.")
    check_device(given["device"])
    parameters = _ONE_TREE | dict(given)
    for name in ("max_samples", "oob_score"):
        if parameters[name] and not parameters["bootstrap"]:
            raise ValueError(
                f"{name}={parameters[name]!r} needs bootstrap=True. "
                f"Turn bootstrap on, or set {name}={_ONE_TREE[name]}."
            )
    return parameters


def n_draws(parameters: Parameters, n_rows: int) -> int:
    size = parameters["max_samples"]
    if size is None:
        return n_rows
    if _is_integer(size):
        return int(size)
    if float(size) * n_rows > MAX_ROWS:
        raise ValueError(
            f"max_samples={size!r} of {n_rows} rows is over the limit of {MAX_ROWS} draws a tree. "
            "Lower it."
        )
    return max(1, int(float(size) * n_rows))


def rules(parameters: Parameters, n_rows: int, n_features: int, total_weight: float) -> Rules:
    def rows(name: str) -> int:
        value = parameters[name]
        return int(value) if _is_integer(value) else math.ceil(float(value) * n_rows)

    min_leaf = rows("min_samples_leaf")
    max_splits = (parameters["max_leaf_nodes"] or MAX_ROWS + 1) - 1
    return Rules(
        criterion=CRITERIA[parameters["criterion"]],
        max_features=_n_drawn_features(parameters["max_features"], n_features),
        max_depth=min(int(parameters["max_depth"] or MAX_ROWS), int(max_splits), MAX_ROWS),
        min_samples_split=min(max(rows("min_samples_split"), 2 * min_leaf), MAX_ROWS),
        min_samples_leaf=min(min_leaf, MAX_ROWS // 2 + 1),
        min_weight_leaf=float(parameters["min_weight_fraction_leaf"]) * total_weight,
    )


def pruning(parameters: Parameters) -> Pruning:
    max_leaves = parameters["max_leaf_nodes"]
    return Pruning(
        float(parameters["min_impurity_decrease"]),
        None if max_leaves is None else min(int(max_leaves), MAX_ROWS),
        float(parameters["ccp_alpha"]),
    )


def _n_drawn_features(value: Any, n_features: int) -> int:
    if value is None:
        return n_features
    if isinstance(value, str):
        return max(1, math.isqrt(n_features) if value == "sqrt" else n_features.bit_length() - 1)
    if _is_integer(value):
        return min(int(value), n_features)
    return max(1, int(float(value) * n_features))
