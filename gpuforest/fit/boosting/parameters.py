"""A booster's parameters as a checked record."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from gpuforest.backends.select import check_device
from gpuforest.core.constants import MISSING_BIN
from gpuforest.core.losses import Loss, LossKind
from gpuforest.fit.boosting.interactions import InteractionCst
from gpuforest.fit.boosting.loss_objects import with_loss_by_name
from gpuforest.fit.parameters.choices import (
    AMOUNT,
    BY_LABEL,
    COLUMNS,
    FLAG,
    GENERATOR,
    NONE,
    NONZERO,
    PROPER_FRACTION,
    Choice,
    choices_of,
    instance,
    integer,
    just,
    number,
    require_allowed,
)
from gpuforest.fit.parameters.record import MAX_TREES, ClassWeightParameter, RandomState
from gpuforest.fit.task import Task, TaskType
from gpuforest.tables.monotonic_cst import Declared, declared

Scoring = str | Callable[..., float] | None

_REGRESSION_LOSSES = {
    "squared_error": LossKind.SQUARED_ERROR,
    "absolute_error": LossKind.ABSOLUTE_ERROR,
    "quantile": LossKind.QUANTILE,
    "poisson": LossKind.POISSON,
    "gamma": LossKind.GAMMA,
    "tweedie": LossKind.TWEEDIE,
}
_RATE = number("a positive number", lambda value: 0 < value < math.inf)
_UP_TO_ONE = number("a number in (0, 1]", lambda value: 0 < value <= 1, but=bool)
_POWER = number("a number from 1 to 2", lambda value: 1 <= value <= 2, but=bool)
_SCORER = Choice("a function of (estimator, X, y)", callable)
_SCORER_NAME = instance('"loss", the name of a scikit-learn scorer', str)
_GROUPS = instance("a list of groups of features", list, tuple)
_PAIRWISE, _NO_INTERACTIONS = just("pairwise"), just("no_interactions")


@dataclass(frozen=True, kw_only=True)
class BoostingParameters:
    """A booster's checked parameters. Each annotation lists the values that one may take."""

    owner: str  # The estimator's name, for errors.
    task_type: TaskType

    loss: str
    device: str
    monotonic_cst: Declared
    learning_rate: Annotated[float, _RATE]
    max_iter: Annotated[int, integer(1, MAX_TREES)]
    max_leaf_nodes: Annotated[int | None, integer(2), NONE]
    max_depth: Annotated[int | None, integer(1), NONE]
    min_samples_leaf: Annotated[int, integer(1)]
    l2_regularization: Annotated[float, AMOUNT]
    max_features: Annotated[float, _UP_TO_ONE]
    subsample: Annotated[float, _UP_TO_ONE]
    max_bins: Annotated[int, integer(2, MISSING_BIN)]
    categorical_features: Annotated[object, COLUMNS, just("from_dtype"), NONE]
    interaction_cst: Annotated[InteractionCst, _GROUPS, _PAIRWISE, _NO_INTERACTIONS, NONE]
    warm_start: Annotated[bool, FLAG]
    early_stopping: Annotated[bool | str, just("auto"), FLAG]
    scoring: Annotated[Scoring, _SCORER_NAME, _SCORER, NONE]
    validation_fraction: Annotated[float | None, PROPER_FRACTION, integer(1), NONE]
    n_iter_no_change: Annotated[int, integer(1)]
    tol: Annotated[float, AMOUNT]
    tune: Annotated[bool, FLAG]
    verbose: Annotated[int, integer(0), FLAG]
    random_state: Annotated[RandomState, integer(0, 2**32 - 1), GENERATOR, NONE]
    n_jobs: Annotated[int | None, NONZERO, NONE]
    quantile: Annotated[float | None, PROPER_FRACTION, NONE] = None
    power: Annotated[float, _POWER] = 1.5
    class_weight: Annotated[ClassWeightParameter, BY_LABEL, just("balanced"), NONE] = None

    def loss_for(self, task: Task) -> Loss:
        """Return the loss that is minimized for this task."""
        if task.is_for_classes:
            is_binary = task.n_classes == 2
            return Loss(LossKind.BINARY_LOG_LOSS if is_binary else LossKind.MULTICLASS_LOG_LOSS)
        kind = _REGRESSION_LOSSES[self.loss]
        if kind is LossKind.QUANTILE and self.quantile is not None:
            return Loss(kind, quantile=float(self.quantile))
        if kind is not LossKind.TWEEDIE:
            return Loss(kind)
        if self.power in (1, 2):  # Tweedie's own formula divides by zero at its two ends.
            return Loss(LossKind.POISSON if self.power == 1 else LossKind.GAMMA)
        return Loss(kind, power=float(self.power))


_ALLOWED = choices_of(BoostingParameters)


def checked(given: Mapping[str, Any], owner: str, task_type: TaskType) -> BoostingParameters:
    """Check a booster's parameters, and return them as a record.

    Raise a ValueError on a bad value or combination. `owner` is the estimator's name, for errors.
    """
    given = with_loss_by_name(given)
    losses = ["log_loss"] if task_type.is_for_classes else _REGRESSION_LOSSES
    require_allowed(given, _ALLOWED | {"loss": [*map(just, losses)]}, owner)
    check_device(given["device"])
    if given["loss"] == "quantile" and given["quantile"] is None:
        raise ValueError("loss='quantile' needs a quantile between 0 and 1, such as quantile=0.9.")
    if given["tune"] and given["warm_start"]:
        raise ValueError(
            "tune=True chooses the number of rounds, so it cannot go on from an earlier fit. "
            "Set warm_start=False or tune=False."
        )
    known: dict[str, Any] = {**given, "monotonic_cst": declared(given["monotonic_cst"])}
    return BoostingParameters(owner=owner, task_type=task_type, **known)
