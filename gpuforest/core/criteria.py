"""The criteria, a record each. Everything else learns of a criterion from its record.

To add one, write its record here, and its gain in backends/cpu/criteria.py and in
kernels/criteria.cuh.
"""

import enum
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuforest.core.arrays import Floats
from gpuforest.core.jit import inlined

Function = TypeVar("Function", bound=Callable[..., object])
# How compiled code is told the criterion: a tuple whose length, and so whose type, names it.
Token = tuple[int, ...]


class Statistic(enum.Enum):
    """What is added up over the rows of each side of a cut, beside their count and weight."""

    SUM = enum.auto()  # Of the targets.
    SQUARES = enum.auto()  # Their sum, and the sum of their squares.
    CLASSES = enum.auto()  # A term for each class's weight.


class Parting(NamedTuple):
    """A split of a fitted tree, or for classes, what it does to one class."""

    left_share: float  # Of the node's weight.
    right_share: float
    left: float  # The impurity of each child and of the node, or the class's share of each.
    right: float
    whole: float
    between: float  # For regression: the variance between the children's means.


class Gains(NamedTuple):
    """Gains of cuts as a back end gives them, and what is needed to turn them into errors."""

    gain: Floats
    sum_scale: Floats  # The integer steps in a unit of a side's sum.
    weight: Floats  # Of the node.
    squared_error: Floats  # Of the node.


@dataclass(frozen=True, eq=False, kw_only=True)
class Criterion:
    name: str
    statistic: Statistic
    degree: int  # An impurity is in y's unit to this power.
    # Compiled. From a node's mean and variance, or for classes, one class's term from its share.
    impurity: Callable[..., float]
    decrease: Callable[[Parting], float]  # Compiled. Of the impurity, or of one class's term.
    children_error: Callable[[Gains], Floats] | None = None  # If the split finder takes it.
    synonyms: tuple[str, ...] = ()
    in_sklearn: "Criterion | None" = None  # What stands for it there, if scikit-learn lacks it.
    for_two_classes: "Criterion | None" = None  # A cheaper one that ranks their cuts alike.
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
    def token(self) -> Token:
        return (0,) * (self.code + 1)


CRITERIA: dict[str, Criterion] = {}  # By every name.


def named(name: str) -> Criterion:
    return CRITERIA[name]


def every_criterion() -> list[Criterion]:
    return list(dict.fromkeys(CRITERIA.values()))


def by_criterion(functions: Mapping[Criterion, Function]) -> Callable[[Token], Function]:
    """For compiled code: `chosen(token)` is that criterion's function, picked while compiling."""
    by_length = {len(criterion.token): function for criterion, function in functions.items()}

    @intrinsic
    def chosen(_: object, token: types.UniTuple) -> tuple[object, Callable[..., object]]:
        kind = types.Dispatcher(by_length[len(token)])
        return kind(token), lambda context, *_: context.get_dummy_value()

    return chosen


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
    return p * np.log2(p / q) if p > 0 and q > 0 else 0.0


@inlined
def _entropy_decrease(parting: Parting) -> float:
    on_left = parting.left_share * _bits(parting.left, parting.whole)
    return on_left + parting.right_share * _bits(parting.right, parting.whole)


SQUARED_ERROR = Criterion(
    name="squared_error",
    statistic=Statistic.SUM,
    degree=2,
    impurity=inlined(lambda mean, variance: variance),
    decrease=inlined(lambda parting: parting.between),
    children_error=lambda of: np.maximum(
        of.squared_error - of.gain / of.weight / of.sum_scale / of.sum_scale, 0.0
    ),
)
STD = Criterion(
    name="std",
    statistic=Statistic.SQUARES,
    degree=1,
    impurity=inlined(lambda mean, variance: np.sqrt(variance)),
    decrease=_children_less,
    children_error=lambda of: 0.0 - of.gain / of.sum_scale,
    in_sklearn=SQUARED_ERROR,
)
GINI = Criterion(
    name="gini",
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda share: share * (1 - share)),
    decrease=_gini_decrease,
    for_two_classes=SQUARED_ERROR,  # Gini impurity is twice that of the labels 0 and 1.
)
ENTROPY = Criterion(
    name="entropy",
    synonyms=("log_loss",),
    statistic=Statistic.CLASSES,
    degree=0,
    impurity=inlined(lambda share: -_bits(share, 1.0)),
    decrease=_entropy_decrease,
)
