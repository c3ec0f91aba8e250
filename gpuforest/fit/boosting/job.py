"""The first step of a booster's fit: check and encode its input, and set rows aside to score."""

from typing import NamedTuple

import numpy as np

from gpuforest import tables
from gpuforest.backends.boosting.job import BoostingRules
from gpuforest.core.arrays import Flags, Floats, Integers
from gpuforest.core.constants import MAX_ROWS
from gpuforest.core.losses import Loss
from gpuforest.fit.boosting import held_out
from gpuforest.fit.boosting.baseline import baseline_of, require_in_range
from gpuforest.fit.boosting.held_out import Examples
from gpuforest.fit.boosting.interactions import interactions_of
from gpuforest.fit.boosting.parameters import BoostingParameters
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.job import encode_training_table, seed_of
from gpuforest.fit.parameters.class_weight import class_factors, class_totals, times_class_factors
from gpuforest.fit.task import Task
from gpuforest.model.tree import Forest
from gpuforest.tables.categorical_features import categorical_indices
from gpuforest.tables.messages import blame
from gpuforest.tables.monotonic_cst import signs_of

_ROWS_FOR_EARLY_STOPPING = 10_000  # Under "auto", a fit of more rows stops early.


class UserRows(NamedTuple):
    """Rows, targets and weights as the user gave them."""

    X: object
    y: object
    sample_weight: object


class BoostingRequest(NamedTuple):
    """A call of a booster's `fit`: checked parameters, and the data as the user gave it."""

    parameters: BoostingParameters
    training: UserRows
    validation: UserRows  # All None if there is no `X_val`.
    earlier: Fitted | None  # The model that a warm start adds to.


class BoostingFit(NamedTuple):
    """A booster's input, checked and encoded."""

    parameters: BoostingParameters
    schema: tables.Schema
    task: Task
    table: Examples  # All rows of X.
    rows: Integers | None  # Those that are fitted: they have weight, and are not set aside.
    validation: Examples | None
    stops_early: bool
    rules: BoostingRules
    start: Forest  # The base, with the earlier trees in a warm start.

    @property
    def training_rows(self) -> Integers:
        """The rows of the table that are fitted."""
        return np.arange(len(self.table.y)) if self.rows is None else self.rows

    @property
    def binned_rows(self) -> Flags | None:
        """A mask of the rows from which the bins are computed, or None if that is all of them."""
        if self.rows is None:
            return None
        mask = np.zeros(len(self.table.y), bool)
        mask[self.rows] = True
        return mask

    def without(self, is_held_out: Flags) -> "BoostingFit":
        """Return the fit that scores the training rows in this mask, and fits only the others."""
        rows = self.training_rows
        validation = self.table.taken(rows[is_held_out])
        return self._replace(rows=rows[~is_held_out], validation=validation)

    def strata(self) -> Integers:
        """Return the class of each training row, or in regression, 0 for each."""
        return self.task.strata(self.table.y if self.rows is None else self.table.y[self.rows])


def prepare(request: BoostingRequest) -> BoostingFit:
    """Check and encode the input of a booster's fit, and return all that its rounds need."""
    parameters, training, given_validation, earlier = request
    _check_validation_arguments(parameters, given_validation)
    owner = parameters.owner
    if training.y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    X = training.X
    opened = earlier.schema.open(X, owner)[0] if earlier else tables.open_training_table(X)
    task, y = _read_targets(parameters, training.y, opened.n_rows)
    if earlier:
        task, y = earlier.task, earlier.task.restate(task, y)
    loss = parameters.loss_for(task)
    require_in_range(loss, y, "y")
    factors = _class_factors(parameters, task, y)
    weights = _weights(parameters, factors, y, training.sample_weight)
    has_weight = None if weights is None or weights.all() else weights > 0
    schema, matrix = encode_training_table(
        X, opened, parameters.categorical_features, has_weight, earlier, owner
    )
    table = Examples(matrix, y, weights)
    fit = BoostingFit(
        parameters,
        schema,
        task,
        table,
        rows=table.weighted_rows(),
        validation=None,
        stops_early=False,
        rules=_rules(parameters, loss, schema, task, seed_of(parameters.random_state, earlier)),
        start=Forest((), schema.n_features, base=np.zeros(1)),
    )
    if earlier:
        _check_warm_start(fit, earlier)
    if given_validation.X is not None:
        fit = fit._replace(validation=_read_validation(fit, given_validation, factors))
    return with_start(fit if parameters.tune else _with_early_stopping(fit), earlier)


def with_start(fit: BoostingFit, earlier: Fitted | None = None) -> BoostingFit:
    """Return the fit with the model that it starts from, and the least hessian of its leaves."""
    own = slice(None) if fit.rows is None else fit.rows
    weights = None if fit.table.weights is None else fit.table.weights[own]
    baseline = baseline_of(fit.rules.loss, fit.table.y[own], weights, fit.task.n_classes)
    start = earlier.forest if earlier else Forest((), fit.schema.n_features, base=baseline.scores)
    return fit._replace(start=start, rules=fit.rules._replace(min_hessian=baseline.min_hessian))


def _check_validation_arguments(parameters: BoostingParameters, validation: UserRows) -> None:
    """Raise a ValueError if `X_val` and its companions are incomplete, or would be unused."""
    if validation.X is not None and validation.y is None:
        raise ValueError("X_val is provided, but y_val was not provided. Pass both, or neither.")
    if validation.X is None and validation.y is not None:
        raise ValueError("y_val is provided, but X_val was not provided. Pass both, or neither.")
    if validation.X is None and validation.sample_weight is not None:
        raise ValueError("sample_weight_val needs X_val and y_val. Pass those, or leave it out.")
    if validation.X is not None and not (parameters.early_stopping or parameters.tune):
        raise ValueError(
            "X_val and y_val are passed to fit while at the same time early_stopping is False, so "
            "they would not be used. Leave them out, or turn early stopping on."
        )


def _read_targets(parameters: BoostingParameters, y: object, n_rows: int) -> tuple[Task, Floats]:
    """Return the task of y and its values as floats. Raise ValueError if it has several outputs."""
    task, encoded = parameters.task_type.read(y, n_rows)
    if encoded.ndim > 1:
        raise ValueError(
            f"y should be a 1d array, but it has {encoded.shape[1]} columns. Fit a "
            f"{parameters.owner} for each, or use a forest, which takes several outputs."
        )
    return task, encoded


def _check_warm_start(fit: BoostingFit, earlier: Fitted) -> None:
    """Raise a ValueError if the rounds of this fit cannot be added to the earlier model."""
    parameters, loss, signs = fit.parameters, fit.rules.loss, fit.rules.signs
    if parameters.max_iter < (n_rounds := earlier.forest.n_rounds):
        raise ValueError(
            f"max_iter={parameters.max_iter} must be larger than or equal to n_iter_={n_rounds} "
            "when warm_start==True. Raise it, or set warm_start=False to fit afresh."
        )
    assert earlier.history is not None
    if loss != earlier.history.loss:
        raise ValueError(
            "A warm start cannot change the loss, or its quantile or power. Set those back, or set "
            "warm_start=False to fit afresh."
        )
    obeyed = 0 if earlier.history.signs is None else earlier.history.signs
    if signs is not None and (is_new := (signs != 0) & (signs != obeyed)).any():
        problem = (
            "has a constraint in monotonic_cst that the earlier rounds do not obey. Give it 0, or "
            "set warm_start=False to fit afresh."
        )
        raise blame(fit.schema.labels, int(is_new.argmax()), problem)


def _class_factors(parameters: BoostingParameters, task: Task, y: Floats) -> Floats | None:
    """Return the weight that `class_weight` gives to each class, or None if it is not set."""
    if not parameters.class_weight:
        return None
    counts = class_totals(task.strata(y), None, task.n_classes)
    return class_factors(parameters.class_weight, task, counts)


def _weights(
    parameters: BoostingParameters, factors: Floats | None, y: Floats, sample_weight: object
) -> Floats | None:
    """Return each row's checked weight, times the factor of its class if there are any."""
    weights = tables.as_weights(sample_weight, len(y))
    if factors is None:
        return weights
    return times_class_factors(weights, factors, y.astype(np.intp), parameters.class_weight)


def _read_validation(fit: BoostingFit, given: UserRows, factors: Floats | None) -> Examples:
    """Return the rows of `X_val` that have weight, encoded and weighted as training rows are."""
    try:
        matrix = fit.schema.encode(given.X, owner=fit.parameters.owner)
        own_task, y = _read_targets(fit.parameters, given.y, matrix.shape[0])
        if len(
            new := own_task.classes[tables.positions_in(fit.task.classes, own_task.classes) < 0]
        ):
            raise ValueError(f"The training rows lack the labels {new[:10].tolist()}.")
        y = fit.task.restate(own_task, y)
        examples = Examples(matrix, y, _weights(fit.parameters, factors, y, given.sample_weight))
    except ValueError as error:
        error.args = (f"{error} That is in X_val, y_val or sample_weight_val.",)
        raise
    require_in_range(fit.rules.loss, y, "y_val")
    rows = examples.weighted_rows()
    return examples if rows is None else examples.taken(rows)


def _with_early_stopping(fit: BoostingFit) -> BoostingFit:
    """Return the fit with early stopping if its parameters ask for that, and rows set aside."""
    asked, size = fit.parameters.early_stopping, fit.parameters.validation_fraction
    n_rows = len(fit.table.y if fit.rows is None else fit.rows)
    is_worthwhile = fit.validation is not None or n_rows > _ROWS_FOR_EARLY_STOPPING
    if not (is_worthwhile if asked == "auto" else asked):
        return fit
    fit = fit._replace(stops_early=True)
    if fit.validation is not None or size is None:
        return fit
    count = held_out.count_held_out(size, n_rows)
    if not (is_held_out := held_out.choose(fit.strata(), count, fit.rules.seed)).any():
        raise ValueError(
            "No row can be set aside for early stopping, since the classes have too few. Raise "
            "validation_fraction, or set early_stopping=False."
        )
    return fit.without(is_held_out)


def _rules(
    parameters: BoostingParameters, loss: Loss, schema: tables.Schema, task: Task, seed: int
) -> BoostingRules:
    """Return the rules of growth that the parameters give. `with_start` adds the least hessian."""
    given = parameters.categorical_features
    is_by_dtype_of_array = isinstance(given, str) and schema.labels is None
    categorical = () if is_by_dtype_of_array else categorical_indices(given, schema)
    signs = signs_of(parameters.monotonic_cst, schema, task.n_classes, owner=parameters.owner)
    for feature in categorical:
        if signs is not None and signs[feature]:
            problem = (
                "is one of the categorical_features. Categorical features cannot have monotonic "
                "constraints, since their splits have no order. Give it 0 in monotonic_cst, or "
                "list the categorical_features without it."
            )
            raise blame(schema.labels, feature, problem)
    interactions = interactions_of(parameters.interaction_cst, schema)
    return BoostingRules(
        loss=loss,
        learning_rate=float(parameters.learning_rate),
        max_leaves=min(int(parameters.max_leaf_nodes or MAX_ROWS), MAX_ROWS),
        max_depth=min(int(parameters.max_depth or MAX_ROWS), MAX_ROWS),
        min_samples_leaf=min(int(parameters.min_samples_leaf), MAX_ROWS // 2 + 1),
        min_hessian=0.0,
        l2=float(parameters.l2_regularization),
        max_features=float(parameters.max_features),
        subsample=float(parameters.subsample),
        seed=seed,
        categorical_indices=categorical,
        signs=signs,
        interactions=interactions.groups,
        max_path_features=interactions.max_path_features,
    )
