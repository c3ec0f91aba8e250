"""The split criteria. Each is one `Criterion` record, from which all other code learns about it.

To add one, write its record here, and its gain in backends/cpu/split/criteria.py and in
kernels/split/criteria.cuh.
"""

import enum
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuforest.core.constants import ENTROPY_SCALE
from gpuforest.core.jit import inlined
from gpuforest.core.logarithm import binary_log

Function = TypeVar("Function", bound=Callable[..., object])
# How compiled code is told the criterion: a tuple whose length, and so whose type, names it.
Token = tuple[int, ...]


class Statistic(enum.Enum):
    """What a criterion adds up over the rows on each side of a split, beside count and weight."""

    SUM = enum.auto()  # The sum of the targets.
    SQUARES = enum.auto()  # The sum of the targets, and that of their squares.
    CLASSES = enum.auto()  # A term for each class's weight.
    DEVIANCE = enum.auto()  # The uncentred sum of targets, and their deviance from the centre.
    GRADIENTS = enum.auto()  # Unweighted sums of gradients and magnitudes. A weight may be 0.
    MEDIANS = enum.auto()  # No sum will do: the search needs the rows, in order of their targets.


class FittedSplit(NamedTuple):
    """What `Criterion.decrease` is told about a split of a fitted tree.

    For regression, `left`, `right` and `whole` are the impurities of the children and of the node.
    For classification there is one record for each class, and they are that class's probabilities.
    """

    left_fraction: float  # The fraction of the node's weight that goes left.
    right_fraction: float
    left: float
    right: float
    whole: float
    between: float  # For regression: the variance, or deviance, between the children's means.


class GainAndTotals(NamedTuple):
    """What `Criterion.outcome` is told about a split: the gain that a back end found, and the
    node's totals. Weights are in fixed point, and targets are scaled."""

    gain: float
    weight: float
    sum: float
    spread: float  # The node's squared error or deviance. For classes, it is not known: 0.
    l2: float  # The L2 penalty of "newton", in fixed-point weight.
    weight_scale: float  # The fixed-point value of a weight of 1.
    sum_scale: float  # The fixed-point factor on a side's sum, or on a class's weight.


class SplitOutcome(NamedTuple):
    """The score and gain of a split, in the user's weights but with the targets still scaled."""

    score: float  # The children's error.
    gain: float  # The node's error minus the children's.


@dataclass(frozen=True, eq=False, kw_only=True)
class Criterion:
    """All that the host knows about one criterion. Making one registers it in `CRITERIA`."""

    name: str
    statistic: Statistic
    degree: int  # An impurity is in y's unit to this power.
    # The next three functions are for compiled code. The first gives a node's impurity from its
    # mean and spread, or for classes, one class's term of the impurity from its probability.
    impurity: Callable[..., float]
    decrease: Callable[[FittedSplit], float]  # How much a split lowers that impurity or term.
    outcome: Callable[
        [GainAndTotals], SplitOutcome
    ]  # The split finder's result, from a back end's gain.
    # Whether the generic splitter supports it, as several outputs and categorical splits require.
    has_generic_search: bool = False
    grows_trees: bool = True  # Whether estimators take it, and not only the split finder.
    synonyms: tuple[str, ...] = ()
    in_sklearn: "Criterion | None" = None  # Its substitute in an export, if scikit-learn lacks it.
    # A regression criterion that ranks splits in the same order, when the labels are 0 and 1.
    for_two_classes: "Criterion | None" = None
    code: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        """Register the criterion in `CRITERIA`, under its name and each synonym."""
        CRITERIA.update(dict.fromkeys((self.name, *self.synonyms), self))

    def __reduce__(self) -> tuple[Callable[[str], "Criterion"], tuple[str]]:
        """Pickle the criterion by name, so that loading gives back the registered object."""
        return named, (self.name,)

    def __repr__(self) -> str:
        return f"<Criterion {self.name}>"

    @property
    def is_for_classes(self) -> bool:
        return self.statistic is Statistic.CLASSES

    @property
    def needs_medians(self) -> bool:
        return self.statistic is Statistic.MEDIANS

    @property
    def is_centred(self) -> bool:
        """Whether y may be shifted. If not, a leaf's spread is its deviance, not its variance."""
        return self.statistic is not Statistic.DEVIANCE

    @cached_property
    def token(self) -> Token:
        """A tuple of zeros whose length, and so whose Numba type, identifies this criterion.

        Compiled code takes it to choose the criterion's functions: see `by_criterion`.
        """
        return (0,) * (self.code + 1)


CRITERIA: dict[str, Criterion] = {}  # By name, and by each synonym.


def named(name: str) -> Criterion:
    """Return the criterion of this name. Pickles call this to restore one."""
    return CRITERIA[name]


def every_criterion() -> list[Criterion]:
    """Return each criterion that histograms can score, which is all but absolute error."""
    return [each for each in dict.fromkeys(CRITERIA.values()) if not each.needs_medians]


def tree_criteria() -> list[Criterion]:
    """Return each criterion that histograms can score and that estimators accept."""
    return [each for each in every_criterion() if each.grows_trees]


def by_criterion(functions: Mapping[Criterion, Function]) -> Callable[[Token], Function]:
    """Return a chooser for compiled code, which maps a criterion's token to its function.

    A token is a tuple whose length identifies the criterion. Compiled code calls
    `chooser(token)(*arguments)`. The choice is made while compiling, and costs nothing at run time.
    """
    by_length = {len(criterion.token): function for criterion, function in functions.items()}

    @intrinsic
    def chosen(_: object, token: types.UniTuple) -> tuple[object, Callable[..., object]]:
        """Pick the function while Numba compiles: the token's length tells the criterion."""
        kind = types.Dispatcher(by_length[len(token)])
        return kind(token), lambda context, *_: context.get_dummy_value()

    return chosen


def by_statistic(functions: Mapping[Statistic, Function]) -> Callable[[Token], Function]:
    """Return a chooser for compiled code, which gives the function for a criterion's `Statistic`.

    It takes the criterion's token, a tuple whose length identifies it, and is called as
    `chooser(token)(*arguments)`. Every statistic but MEDIANS must be listed.
    """
    return by_criterion({each: functions[each.statistic] for each in every_criterion()})


@inlined
def _impurity_less_children(split: FittedSplit) -> float:
    """Return the node's impurity minus the weighted mean of its children's, and at least 0."""
    children = split.left_fraction * split.left + split.right_fraction * split.right
    return max(split.whole - children, 0.0)


@inlined
def _gini_decrease(split: FittedSplit) -> float:
    """Return one class's term of the decrease in Gini impurity by a split."""
    gap = split.left - split.right
    return split.left_fraction * split.right_fraction * gap * gap


@inlined
def _p_log_ratio(p: float, q: float) -> float:
    """Return p * log2(p / q), or 0 unless both are positive."""
    return p * binary_log(p / q) if p > 0 and q > 0 else 0.0


@inlined
def _entropy_decrease(split: FittedSplit) -> float:
    """Return one class's term of the decrease in entropy by a split, in bits."""
    on_left = split.left_fraction * _p_log_ratio(split.left, split.whole)
    return on_left + split.right_fraction * _p_log_ratio(split.right, split.whole)


@inlined
def _outcome_from_gain(gain: float, scored: GainAndTotals) -> SplitOutcome:
    """Return the children's error and the gain of a split that lowers the node's error by `gain`.

    `gain` is multiplied by `scored.weight_scale`, as fixed-point weights are. The results are not.
    """
    return SplitOutcome(
        max(scored.spread - gain, 0.0) / scored.weight_scale, gain / scored.weight_scale
    )


@inlined
def _outcome_from_error(error: float, before: float, scored: GainAndTotals) -> SplitOutcome:
    """Return the children's error and the gain of a split that takes the node's error from `before`
    to `error`.

    Both are multiplied by `scored.weight_scale`, as fixed-point weights are. The results are not,
    and are at least 0.
    """
    score = error if error > 0 else 0.0
    return SplitOutcome(score / scored.weight_scale, max(before - score, 0.0) / scored.weight_scale)


@inlined
def _newton_outcome(scored: GainAndTotals) -> SplitOutcome:
    """Return the outcome of a split under "newton", where a node's error is -G**2 / (H + l2) for
    its sum G of gradients and H of Hessians."""
    once, twice = scored.weight + scored.l2, scored.weight + 2 * scored.l2
    if once == 0:
        return SplitOutcome(0.0, 0.0)
    before = 0.0 - scored.sum * scored.sum / once
    gain = scored.gain / scored.sum_scale / scored.sum_scale / twice + before * (scored.l2 / twice)
    return SplitOutcome((before - gain) * scored.weight_scale, gain * scored.weight_scale)


SQUARED_ERROR = Criterion(
    name="squared_error",
    has_generic_search=True,
    statistic=Statistic.SUM,
    degree=2,
    impurity=inlined(lambda mean, variance: variance),
    decrease=inlined(lambda split: split.between),
    outcome=inlined(
        lambda scored: _outcome_from_gain(
            scored.gain / scored.weight / scored.sum_scale / scored.sum_scale, scored
        )
    ),
)
STD = Criterion(
    name="std",
    statistic=Statistic.SQUARES,
    degree=1,
    impurity=inlined(lambda mean, variance: np.sqrt(variance)),
    decrease=_impurity_less_children,
    outcome=inlined(
        lambda scored: _outcome_from_error(
            -scored.gain / scored.sum_scale, np.sqrt(scored.weight * scored.spread), scored
        )
    ),
    in_sklearn=SQUARED_ERROR,
)
GINI = Criterion(
    name="gini",
    has_generic_search=True,
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda p: p * (1 - p)),
    decrease=_gini_decrease,
    outcome=inlined(
        lambda scored: _outcome_from_error(
            scored.weight - scored.gain / scored.sum_scale**2, scored.spread, scored
        )
    ),
    for_two_classes=SQUARED_ERROR,  # Gini impurity is twice that of the labels 0 and 1.
)
ENTROPY = Criterion(
    name="entropy",
    has_generic_search=True,
    synonyms=("log_loss",),
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda p: -_p_log_ratio(p, 1.0)),
    decrease=_entropy_decrease,
    outcome=inlined(
        lambda scored: _outcome_from_error(
            -scored.gain / scored.sum_scale / ENTROPY_SCALE, scored.spread, scored
        )
    ),
)
POISSON = Criterion(
    name="poisson",
    has_generic_search=True,
    statistic=Statistic.DEVIANCE,
    degree=1,
    impurity=SQUARED_ERROR.impurity,
    decrease=SQUARED_ERROR.decrease,
    outcome=inlined(
        lambda scored: _outcome_from_gain(
            min(scored.gain * (scored.sum / scored.weight), scored.spread), scored
        )
    ),
)
NEWTON = Criterion(
    name="newton",
    statistic=Statistic.GRADIENTS,
    degree=2,
    impurity=SQUARED_ERROR.impurity,
    decrease=SQUARED_ERROR.decrease,
    outcome=_newton_outcome,
    grows_trees=False,
)
# Its trees store each node's median and impurity, so the functions that it copies are never called.
ABSOLUTE_ERROR = replace(
    SQUARED_ERROR, name="absolute_error", statistic=Statistic.MEDIANS, degree=1, code=-1
)
