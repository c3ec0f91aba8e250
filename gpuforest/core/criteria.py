"""The criteria, a record each. Everything else learns of a criterion from its record.

To add one, write its record here, and its gain in cpu/split/criteria.py and in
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
    """What is added up over the rows of each side of a cut, beside their count and weight."""

    SUM = enum.auto()  # Of the targets.
    SQUARES = enum.auto()  # Their sum, and the sum of their squares.
    CLASSES = enum.auto()  # A term for each class's weight.
    DEVIANCE = enum.auto()  # Their sum, uncentred, and their Poisson deviance from the centre.
    GRADIENTS = enum.auto()  # Their sum, unweighted, and that of their sizes. A weight may be 0.
    MEDIANS = enum.auto()  # None that adds up: it takes the rows themselves, in order.


class Parting(NamedTuple):
    """A split of a fitted tree, or for classes, what it does to one class."""

    left_share: float  # Of the node's weight.
    right_share: float
    left: float  # The impurity of each child and of the node, or the class's share of each.
    right: float
    whole: float
    between: float  # For regression: the variance, or deviance, between the children's means.


class Scored(NamedTuple):
    """A cut's gain as a back end gives it, and its node, in integer weights and scaled targets."""

    gain: float
    weight: float
    sum: float
    spread: float  # The node's squared error or deviance. For classes, it is not known: 0.
    l2: float
    weight_scale: float  # The integer steps in a unit of the user's weights,
    sum_scale: float  # and in a unit of a side's sum, or of a class's weight.


class Outcome(NamedTuple):
    """Of a cut, in the user's weights and scaled targets."""

    score: float  # The children's error.
    gain: float  # The node's error less that.


@dataclass(frozen=True, eq=False, kw_only=True)
class Criterion:
    name: str
    statistic: Statistic
    degree: int  # An impurity is in y's unit to this power.
    # Compiled. From a node's mean and spread, or for classes, one class's term from its share.
    impurity: Callable[..., float]
    decrease: Callable[[Parting], float]  # Compiled. Of the impurity, or of one class's term.
    outcome: Callable[[Scored], Outcome]  # Compiled. For the split finder.
    has_generic_search: bool = (
        False  # Whether it serves several outputs and sets: see cpu/splitters/generic/search.py.
    )
    grows_trees: bool = True  # Whether estimators take it too.
    synonyms: tuple[str, ...] = ()
    in_sklearn: "Criterion | None" = None  # What stands for it there, if scikit-learn lacks it.
    for_two_classes: "Criterion | None" = (
        None  # One that ranks cuts alike, on 0 or 1 for each class.
    )
    code: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        CRITERIA.update(dict.fromkeys((self.name, *self.synonyms), self))

    def __reduce__(self) -> tuple[Callable[[str], "Criterion"], tuple[str]]:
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
        return (0,) * (self.code + 1)


CRITERIA: dict[str, Criterion] = {}  # By every name.


def named(name: str) -> Criterion:
    return CRITERIA[name]


def every_criterion() -> list[Criterion]:
    """That histograms can score."""
    return [each for each in dict.fromkeys(CRITERIA.values()) if not each.needs_medians]


def tree_criteria() -> list[Criterion]:
    return [each for each in every_criterion() if each.grows_trees]


def by_criterion(functions: Mapping[Criterion, Function]) -> Callable[[Token], Function]:
    """For compiled code: `chosen(token)` is that criterion's function, picked while compiling."""
    by_length = {len(criterion.token): function for criterion, function in functions.items()}

    @intrinsic
    def chosen(_: object, token: types.UniTuple) -> tuple[object, Callable[..., object]]:
        kind = types.Dispatcher(by_length[len(token)])
        return kind(token), lambda context, *_: context.get_dummy_value()

    return chosen


def by_statistic(functions: Mapping[Statistic, Function]) -> Callable[[Token], Function]:
    """As `by_criterion`, for a step that depends on the statistic alone. Each must be listed."""
    return by_criterion({each: functions[each.statistic] for each in every_criterion()})


@inlined
def _children_less(parting: Parting) -> float:
    children = parting.left_share * parting.left + parting.right_share * parting.right
    return max(parting.whole - children, 0.0)


@inlined
def _gini_decrease(parting: Parting) -> float:
    gap = parting.left - parting.right
    return parting.left_share * parting.right_share * gap * gap


@inlined
def _bits(p: float, q: float) -> float:
    return p * binary_log(p / q) if p > 0 and q > 0 else 0.0


@inlined
def _entropy_decrease(parting: Parting) -> float:
    on_left = parting.left_share * _bits(parting.left, parting.whole)
    return on_left + parting.right_share * _bits(parting.right, parting.whole)


@inlined
def _removing(gain: float, of: Scored) -> Outcome:
    return Outcome(max(of.spread - gain, 0.0) / of.weight_scale, gain / of.weight_scale)


@inlined
def _leaving(error: float, before: float, of: Scored) -> Outcome:
    score = error if error > 0 else 0.0
    return Outcome(score / of.weight_scale, max(before - score, 0.0) / of.weight_scale)


@inlined
def _newton_outcome(of: Scored) -> Outcome:
    once, twice = of.weight + of.l2, of.weight + 2 * of.l2
    if once == 0:
        return Outcome(0.0, 0.0)
    before = 0.0 - of.sum * of.sum / once
    gain = of.gain / of.sum_scale / of.sum_scale / twice + before * (of.l2 / twice)
    return Outcome((before - gain) * of.weight_scale, gain * of.weight_scale)


SQUARED_ERROR = Criterion(
    name="squared_error",
    has_generic_search=True,
    statistic=Statistic.SUM,
    degree=2,
    impurity=inlined(lambda mean, variance: variance),
    decrease=inlined(lambda parting: parting.between),
    outcome=inlined(lambda of: _removing(of.gain / of.weight / of.sum_scale / of.sum_scale, of)),
)
STD = Criterion(
    name="std",
    statistic=Statistic.SQUARES,
    degree=1,
    impurity=inlined(lambda mean, variance: np.sqrt(variance)),
    decrease=_children_less,
    outcome=inlined(
        lambda of: _leaving(-of.gain / of.sum_scale, np.sqrt(of.weight * of.spread), of)
    ),
    in_sklearn=SQUARED_ERROR,
)
GINI = Criterion(
    name="gini",
    has_generic_search=True,
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda share: share * (1 - share)),
    decrease=_gini_decrease,
    outcome=inlined(lambda of: _leaving(of.weight - of.gain / of.sum_scale**2, of.spread, of)),
    for_two_classes=SQUARED_ERROR,  # Gini impurity is twice that of the labels 0 and 1.
)
ENTROPY = Criterion(
    name="entropy",
    has_generic_search=True,
    synonyms=("log_loss",),
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda share: -_bits(share, 1.0)),
    decrease=_entropy_decrease,
    outcome=inlined(lambda of: _leaving(-of.gain / of.sum_scale / ENTROPY_SCALE, of.spread, of)),
)
POISSON = Criterion(
    name="poisson",
    has_generic_search=True,
    statistic=Statistic.DEVIANCE,
    degree=1,
    impurity=SQUARED_ERROR.impurity,
    decrease=SQUARED_ERROR.decrease,
    outcome=inlined(lambda of: _removing(min(of.gain * (of.sum / of.weight), of.spread), of)),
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
ABSOLUTE_ERROR = replace(  # Its figures are kept in its trees, so no function of it is called.
    SQUARED_ERROR, name="absolute_error", statistic=Statistic.MEDIANS, degree=1, code=-1
)
