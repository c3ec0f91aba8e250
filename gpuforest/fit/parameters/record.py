"""An estimator's parameters as a checked record, and the numbers that growth needs from them."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Rules
from gpuforest.backends.sampling.random_choices import OWN_SEEDS
from gpuforest.backends.select import check_device
from gpuforest.core.constants import MAX_ROWS, MISSING_BIN
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit.task import ScoreFunction, TaskType
from gpuforest.model.prune import Pruning
from gpuforest.tables.monotonic_cst import Declared, declared

MAX_TREES = 10**7

_ByLabel = Mapping[Any, float]  # The keys are the user's labels.
ClassWeightParameter = _ByLabel | Sequence[_ByLabel] | str | None
RandomState = int | np.random.RandomState | None


class _Choice(NamedTuple):
    """One kind of value that a parameter may take: its description for errors, and a test for
    it."""

    words: str
    test: Callable[[Any], bool]


def is_integer(value: object) -> bool:
    """Return whether the value is an integer of Python or NumPy, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def _integer(low: int, high: float = math.inf) -> _Choice:
    """Return the rule that a parameter may be an integer from `low` to `high`."""
    words = f"an integer of at least {low}" if high == math.inf else f"an integer, {low} to {high}"
    return _Choice(words, lambda value: is_integer(value) and low <= value <= high)


def _number(words: str, test: Callable[[Any], bool], but: type | tuple[()] = ()) -> _Choice:
    """Return the rule that a parameter may be a real number that passes `test` and is not of the
    type `but`. Error messages describe it by `words`."""
    return _Choice(words, lambda v: isinstance(v, Real) and not isinstance(v, but) and test(v))


def _instance(words: str, *kinds: type) -> _Choice:
    """Return the rule that a parameter may be of these types, which messages call `words`."""
    return _Choice(words, lambda value: isinstance(value, kinds))


def _just(only: Hashable) -> _Choice:
    """Return the rule that a parameter may be this one value."""
    return _Choice(repr(only), lambda value: isinstance(value, type(only)) and value == only)


_NONE, _FLAG = _just(None), _instance("a bool", bool, np.bool_)
_FRACTION = _number("a float in (0, 1]", lambda value: 0 < value <= 1, but=Integral)
_PROPER_FRACTION = _number("a float in (0, 1)", lambda value: 0 < value < 1, but=Integral)
_POSITIVE = _number("a positive float", lambda value: 0 < value < math.inf, but=Integral)
_UP_TO_HALF = _number("a number in [0, 0.5]", lambda value: 0 <= value <= 0.5)
_AMOUNT = _number("a finite number of at least 0", lambda value: 0 <= value < math.inf)
_NONZERO = _Choice("a nonzero integer", lambda value: is_integer(value) and value != 0)
_SCORER = _Choice("a function of (y_true, y_pred)", callable)
_GENERATOR = _instance("a NumPy RandomState", np.random.RandomState)
_LIST = _Choice("a list of columns, a mask", lambda value: np.ndim(np.asarray(value, object)) == 1)
_DICT = _instance("a dict of weights by label", Mapping)
_DICTS = _Choice(
    "a list of one for each output",
    lambda value: isinstance(value, list | tuple) and bool(value) and all(map(_DICT.test, value)),
)
_TREE_SEED = _Choice("that of a forest's tree", _integer(OWN_SEEDS, 2 * OWN_SEEDS - 1).test)
_SQRT, _LOG2 = _just("sqrt"), _just("log2")


class ToTune(NamedTuple):
    """Which parameters are "oob"."""

    max_features: bool
    min_samples_split: bool


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """An estimator's checked parameters. Each annotation lists the values that one may take.

    A single tree is treated as a forest that has the defaults given here.
    """

    owner: str  # The estimator's name, for errors.
    task_type: TaskType
    is_forest: bool

    criterion: str
    device: str
    max_depth: Annotated[int | None, _integer(1), _NONE]
    min_samples_split: Annotated[float | str, _integer(2), _FRACTION]
    min_samples_leaf: Annotated[float, _integer(1), _PROPER_FRACTION]
    min_weight_fraction_leaf: Annotated[float, _UP_TO_HALF]
    max_features: Annotated[float | str | None, _integer(1), _FRACTION, _SQRT, _LOG2, _NONE]
    max_leaf_nodes: Annotated[int | None, _integer(2), _NONE]
    min_impurity_decrease: Annotated[float, _AMOUNT]
    ccp_alpha: Annotated[float, _AMOUNT]
    random_state: Annotated[RandomState, _integer(0, 2**32 - 1), _GENERATOR, _NONE]
    max_bins: Annotated[int, _integer(2, MISSING_BIN)]
    splitter: Annotated[str, _just("best"), _just("random")] = "best"
    monotonic_cst: Declared = None
    categorical_features: Annotated[object, _LIST, _just("from_dtype"), _NONE] = None
    class_weight: ClassWeightParameter = None
    keep_targets: Annotated[bool, _FLAG] = False
    n_estimators: Annotated[int, _integer(1, MAX_TREES)] = 1
    bootstrap: Annotated[bool, _FLAG] = False
    max_samples: Annotated[float | None, _integer(1, MAX_ROWS), _POSITIVE, _NONE] = None
    oob_score: Annotated[bool | ScoreFunction, _FLAG, _SCORER] = False
    warm_start: Annotated[bool, _FLAG] = False
    verbose: Annotated[int, _integer(0), _FLAG] = 0
    n_jobs: Annotated[int | None, _NONZERO, _NONE] = None

    @property
    def balances_each_tree(self) -> bool:
        """Whether each tree balances the classes of its own bootstrap sample."""
        return bool(self.bootstrap and self.class_weight == "balanced_subsample")

    @property
    def to_tune(self) -> ToTune:
        """Which parameters are "oob", and so are to be chosen by out-of-bag error."""
        return ToTune(*(getattr(self, name) == "oob" for name in ToTune._fields))

    def n_draws(self, n_rows: int) -> int:
        """Return how many rows each tree draws from a table of `n_rows`, by `max_samples`."""
        size = self.max_samples
        if size is None or is_integer(size):
            return int(size or n_rows)
        if float(size) * n_rows > MAX_ROWS:
            raise ValueError(
                f"max_samples={size!r} of {n_rows} rows is over the limit of {MAX_ROWS} draws a "
                "tree. Lower it."
            )
        return max(1, int(float(size) * n_rows))

    def rules(self, n_rows: int, n_features: int) -> Rules:
        """Return the rules of growth for a table of this shape, with fractions turned into counts.

        A parameter that is yet to be tuned has its default. The caller fills in the least weight of
        a leaf, the categorical features and the monotonic constraints.
        """

        def rows(size: float | str) -> int:
            """Return a count or fraction of rows as a count. "oob" gives 2 until it is tuned."""
            if isinstance(size, str):
                return 2
            return int(size) if is_integer(size) else math.ceil(float(size) * n_rows)

        min_leaf, max_splits = rows(self.min_samples_leaf), (self.max_leaf_nodes or 2**32) - 1
        return Rules(
            criterion=CRITERIA[self.criterion],
            max_features=self._n_drawn_features(n_features),
            max_depth=min(int(self.max_depth or MAX_ROWS), int(max_splits), MAX_ROWS),
            min_samples_split=min(max(rows(self.min_samples_split), 2 * min_leaf), MAX_ROWS),
            min_samples_leaf=min(min_leaf, MAX_ROWS // 2 + 1),
            min_weight_leaf=0.0,
            is_random=self.splitter == "random",
        )

    def pruning(self) -> Pruning:
        """Return `min_impurity_decrease`, `max_leaf_nodes` and `ccp_alpha` as a `Pruning`."""
        max_leaves = self.max_leaf_nodes and min(int(self.max_leaf_nodes), MAX_ROWS)
        return Pruning(float(self.min_impurity_decrease), max_leaves, float(self.ccp_alpha))

    def _n_drawn_features(self, n: int) -> int:
        """Return how many of n features each node draws, by `max_features`."""
        value = self.max_features
        if value == "oob":
            value = "sqrt" if self.task_type.is_for_classes else None
        if isinstance(value, str):
            return max(1, math.isqrt(n) if value == "sqrt" else n.bit_length() - 1)
        if value is None or is_integer(value):
            return min(int(value or n), n)
        return max(1, int(float(value) * n))


_ALLOWED = {key: getattr(x, "__metadata__", ()) for key, x in Parameters.__annotations__.items()}


def checked(given: Mapping[str, Any], owner: str, task_type: TaskType) -> Parameters:
    """Check a tree's or a forest's parameters, and return them as a record.

    Raise a ValueError on a bad value or combination. `owner` is the estimator's name, for errors.
    """
    is_forest = "bootstrap" in given
    criteria = [
        _just(name)
        for name, each in CRITERIA.items()
        if each.grows_trees and each.is_for_classes == task_type.is_for_classes
    ]
    presets = ["balanced", "balanced_subsample"] if is_forest else ["balanced"]
    weights = [_DICT, _DICTS, *map(_just, presets), _NONE]
    allowed = _ALLOWED | {"criterion": criteria, "class_weight": weights}
    allowed |= {name: [_just("oob"), *allowed[name]] for name in ToTune._fields if is_forest}
    if not is_forest:
        allowed["random_state"] = [_TREE_SEED, *allowed["random_state"]]
    for name, value in given.items():
        if (choices := allowed.get(name)) and not any(choice.test(value) for choice in choices):
            *others, last = (choice.words for choice in choices)
            words = f"{', '.join(others)} or {last}" if others else last
            raise ValueError(f"The {name!r} parameter of {owner} must be {words}. Got {value!r}.")
    check_device(given["device"])
    for name in ("max_samples", "oob_score"):
        if given.get(name) and not given["bootstrap"]:
            raise ValueError(
                f"{name}={given[name]!r} needs bootstrap=True. "
                f"Turn bootstrap on, or set {name}={getattr(Parameters, name)}."
            )
    for name in ToTune._fields:
        if given[name] == "oob" and not given["bootstrap"]:
            raise ValueError(
                f"{name}='oob' needs bootstrap=True, or no row is out of bag. "
                f"Turn bootstrap on, or give {name} a number."
            )
    known = {name: value for name, value in given.items() if name in allowed}
    known["monotonic_cst"] = declared(given["monotonic_cst"])
    if given.get("keep_targets") and known["monotonic_cst"] is not None:
        raise ValueError(
            "keep_targets=True cannot be combined with monotonic_cst, since the quantiles of the "
            "training targets would not be monotonic. Set keep_targets=False or monotonic_cst=None."
        )
    return Parameters(owner=owner, task_type=task_type, is_forest=is_forest, **known)
