"""The criteria and the rules as compiled code takes them."""

from typing import NamedTuple

from gpuforest.backends import protocol
from gpuforest.core import criteria

SQUARED_ERROR, STD = criteria.SQUARED_ERROR.code, criteria.STD.code
GINI, ENTROPY = criteria.GINI.code, criteria.ENTROPY.code


class Rules(NamedTuple):
    criterion: int
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float


def coded(rules: protocol.Rules) -> Rules:
    return Rules(rules.criterion.code, *rules[1:])
