"""An estimator's parameters as a checked record, and the numbers that growth needs from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuforest.backends.protocol import Rules
from gpuforest.backends.sampling.random_choices import OWN_SEEDS
from gpuforest.backends.select import check_device
from gpuforest.core.constants import MAX_ROWS, MISSING_BIN
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit.parameters.choices import (
    AMOUNT,
    BY_LABEL,
    COLUMNS,
    FLAG,
    FRACTION,
    GENERATOR,
    NONE,
    NONZERO,
    POSITIVE,
    PROPER_FRACTION,
    UP_TO_HALF,
    Choice,
    choices_of,
    integer,
    is_integer,
    just,
    require_allowed,
)
from gpuforest.fit.task import ScoreFunction, TaskType
from gpuforest.model.prune import Pruning
from gpuforest.tables.monotonic_cst import Declared, declared

MAX_TREES = 10**7

_ByLabel = Mapping[Any, float]  # The keys are the user's labels.
ClassWeightParameter = _ByLabel | Sequence[_ByLabel] | str | None
RandomState = int | np.random.RandomState | None


_SCORER = Choice("a function of (y_true, y_pred)", callable)
_DICTS = Choice(
    "a list of one for each output",
    lambda value: (
        isinstance(value, list | tuple) and bool(value) and all(map(BY_LABEL.test, value))
    ),
)
_TREE_SEED = Choice("that of a forest's tree", integer(OWN_SEEDS, 2 * OWN_SEEDS - 1).test)
_SQRT, _LOG2 = just("sqrt"), just("log2")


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
    max_depth: Annotated[int | None, integer(1), NONE]
    min_samples_split: Annotated[float | str, integer(2), FRACTION]
    min_samples_leaf: Annotated[float, integer(1), PROPER_FRACTION]
    min_weight_fraction_leaf: Annotated[float, UP_TO_HALF]
    max_features: Annotated[float | str | None, integer(1), FRACTION, _SQRT, _LOG2, NONE]
    max_leaf_nodes: Annotated[int | None, integer(2), NONE]
    min_impurity_decrease: Annotated[float, AMOUNT]
    ccp_alpha: Annotated[float, AMOUNT]
    random_state: Annotated[RandomState, integer(0, 2**32 - 1), GENERATOR, NONE]
    max_bins: Annotated[int, integer(2, MISSING_BIN)]
    splitter: Annotated[str, just("best"), just("random")] = "best"
    monotonic_cst: Declared = None
    categorical_features: Annotated[object, COLUMNS, just("from_dtype"), NONE] = None
    class_weight: ClassWeightParameter = None
    keep_targets: Annotated[bool, FLAG] = False
    n_estimators: Annotated[int, integer(1, MAX_TREES)] = 1
    bootstrap: Annotated[bool, FLAG] = False
    max_samples: Annotated[float | None, integer(1, MAX_ROWS), POSITIVE, NONE] = None
    oob_score: Annotated[bool | ScoreFunction, FLAG, _SCORER] = False
    warm_start: Annotated[bool, FLAG] = False
    verbose: Annotated[int, integer(0), FLAG] = 0
    n_jobs: Annotated[int | None, NONZERO, NONE] = None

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


_ALLOWED = choices_of(Parameters)


def checked(given: Mapping[str, Any], owner: str, task_type: TaskType) -> Parameters:
    """Check a tree's or a forest's parameters, and return them as a record.

    Raise a ValueError on a bad value or combination. `owner` is the estimator's name, for errors.
    """
    is_forest = "bootstrap" in given
    criteria = [
        just(name)
        for name, each in CRITERIA.items()
        if each.grows_trees and each.is_for_classes == task_type.is_for_classes
    ]
    presets = ["balanced", "balanced_subsample"] if is_forest else ["balanced"]
    weights = [BY_LABEL, _DICTS, *map(just, presets), NONE]
    allowed = _ALLOWED | {"criterion": criteria, "class_weight": weights}
    allowed |= {name: [just("oob"), *allowed[name]] for name in ToTune._fields if is_forest}
    if not is_forest:
        allowed["random_state"] = [_TREE_SEED, *allowed["random_state"]]
    require_allowed(given, allowed, owner)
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
