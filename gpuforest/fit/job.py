"""The first step of a fit: check and encode its input."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from sklearn.utils import check_random_state

from gpuforest import tables
from gpuforest.backends.protocol import Rules, Targets
from gpuforest.backends.sampling import random_choices
from gpuforest.core.arrays import Flags, Floats, Matrix
from gpuforest.core.criteria import CRITERIA
from gpuforest.fit import warm_start
from gpuforest.fit.fitted import Fitted, Settings, Tuning
from gpuforest.fit.parameters import tuning_choices
from gpuforest.fit.parameters.class_weight import weigh_classes
from gpuforest.fit.parameters.record import Parameters, RandomState, ToTune
from gpuforest.fit.task import Task, require_outputs
from gpuforest.model.prune import Pruning
from gpuforest.model.tree import Forest, Tree
from gpuforest.tables.categorical_features import categorical_indices, named_features
from gpuforest.tables.messages import deliver
from gpuforest.tables.monotonic_cst import signs_of
from gpuforest.tables.source import InputTable


class Request(NamedTuple):
    """A call of `fit`: checked parameters, and the data as the user gave it."""

    parameters: Parameters
    X: object
    y: object
    sample_weight: object
    earlier: Fitted | None = None  # The model that a warm start adds to.


class FitJob(NamedTuple):
    """All that is needed to grow some of a forest's trees. It pickles, unless X is on a device."""

    schema: tables.Schema
    matrix: Matrix
    task: Task
    targets: Targets
    rules: Rules
    min_weight_fraction: float  # Becomes the rules' min_weight_leaf, in the units of growth.
    pruning: Pruning
    max_bins: int
    seed: int
    trees: range  # The numbers in the forest of the trees to grow.
    device: str
    n_jobs: int | None
    keep_targets: bool
    to_tune: ToTune
    tuning: Tuning | None  # None until tuning is done. The rules then hold its choice.

    @property
    def needs_tuning(self) -> bool:
        """Whether some parameter is "oob", and its value has not been chosen yet."""
        return any(self.to_tune) and self.tuning is None

    @property
    def binned_rows(self) -> Flags | None:
        """A mask of the rows from which the bins are computed, or None if that is all of them."""
        return None if regrows_forest_tree(self.seed) else self.targets.has_weight

    @property
    def settings(self) -> Settings:
        """The settings to store with this job's trees, so that more can be grown like them."""
        rules, balance = self.rules._replace(signs=None), self.targets.balance
        return Settings(rules, self.min_weight_fraction, self.pruning, self.max_bins, balance)

    def with_settings(self, settings: Settings) -> "FitJob":
        """Return the job under stored settings. Its data and monotonic constraints stay."""
        return self._replace(
            targets=self.targets._replace(balance=settings.balance),
            rules=settings.rules._replace(signs=self.rules.signs),
            min_weight_fraction=settings.min_weight_fraction,
            pruning=settings.pruning,
            max_bins=settings.max_bins,
        )

    def forest_of(self, trees: Sequence[Tree]) -> Forest:
        """Return a Forest of these trees, with the job's features and outputs."""
        return Forest(trees, self.schema.n_features, self.task.n_classes, self.task.sizes)

    def under(self, max_features: int, min_samples_split: int) -> "FitJob":
        """Return the job with these two values in its rules of growth. Each is set only if the user
        gave "oob" for that parameter, so that it is to be tuned."""
        given = zip(ToTune._fields, (max_features, min_samples_split), self.to_tune, strict=True)
        own: dict = {name: value for name, value, is_tuned in given if is_tuned}
        return self._replace(rules=self.rules._replace(**own))

    def tuned(self, tuning: Tuning) -> "FitJob":
        """Return the job with the result of tuning recorded, and its choice in the rules."""
        return self.under(*tuning[:2])._replace(tuning=tuning)

    def with_tuning_of(self, earlier: Fitted | None) -> "FitJob":
        """Return the job with the earlier fit's tuning, so that a warm start need not tune again.

        The job comes back unchanged if there was no tuning, or if `max_features` or
        `min_samples_split` has been changed since.
        """
        if not (earlier and earlier.tuning):
            return self
        job, tuning = self.tuned(earlier.tuning), earlier.tuning
        is_alike = (job.rules.max_features, job.rules.min_samples_split) == tuning[:2]
        # A parameter was "oob" if several values were tried, or if it has only one to try.
        varied = len(set(tuning.tried_features)) > 1, len(set(tuning.tried_sizes)) > 1
        larger = tuning_choices.larger_sizes(self.rules.min_samples_split, len(self.targets.y))
        can_vary = self.schema.n_features > 1, bool(larger)
        for is_oob, was_varied, is_free in zip(self.to_tune, varied, can_vary, strict=True):
            is_alike &= (was_varied or not is_free) if is_oob else not was_varied
        return job if is_alike else self


def prepare(request: Request, task: Task | None = None) -> FitJob:
    """Check and encode the input of a fit, and return the job of growing its trees.

    A `task` is given for a shard of a Dask table, whose y has already been encoded by it.
    """
    parameters, X, y, sample_weight, earlier = request
    if earlier:
        warm_start.check_parameters(parameters, earlier)
    owner = parameters.owner
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    table = earlier.schema.open(X, owner)[0] if earlier else tables.open_training_table(X)
    n_rows = table.n_rows
    is_shard = task is not None
    task, y = (task, np.asarray(y, np.float64)) if task else parameters.task_type.read(y, n_rows)
    if not CRITERIA[parameters.criterion].is_centred:
        tables.require_counts(y)
        if not (is_shard or y.any(axis=0).all()):
            raise ValueError(
                'Every y of an output is zero, but the criterion "poisson" needs a positive sum.'
            )
    if earlier:
        require_outputs(task, len(earlier.task.outputs), "the model that a warm start adds to")
        task, y = earlier.task, earlier.task.restate(task, y)
    weights = weigh_classes(parameters, task, y, tables.as_weights(sample_weight, n_rows))
    schema, matrix = _encode(request, table, weights)
    categorical = categorical_indices(parameters.categorical_features, schema)
    signs = signs_of(parameters.monotonic_cst, schema, task.n_classes, len(task.outputs))
    if earlier:
        warm_start.check_signs(signs, earlier)
    _check_combination(
        parameters, task, bool(categorical), signs is not None and any(signs[list(categorical)])
    )
    targets = targets_of(task, y)._replace(balance=parameters.balances_each_tree)
    if parameters.bootstrap:
        bootstrap = random_choices.bootstrap(n_rows, parameters.n_draws(n_rows), weights)
        targets = targets._replace(bootstrap=bootstrap)
    else:
        targets = targets._replace(weights=weights)
    if earlier and parameters.oob_score:
        warm_start.check_rows(parameters, earlier, matrix, targets)
    if not (trees := range(len(earlier.forest.trees) if earlier else 0, parameters.n_estimators)):
        message = "Warm-start fitting without increasing n_estimators does not fit new trees."
        deliver.get()(UserWarning(message))
    return FitJob(
        schema=schema,
        matrix=matrix,
        task=task,
        targets=targets,
        rules=parameters.rules(n_rows, schema.n_features)._replace(
            categorical_indices=categorical, signs=signs
        ),
        min_weight_fraction=float(parameters.min_weight_fraction_leaf),
        pruning=parameters.pruning(),
        max_bins=int(parameters.max_bins),
        seed=seed_of(parameters.random_state, earlier),
        trees=trees,
        device=parameters.device,
        n_jobs=parameters.n_jobs and int(parameters.n_jobs),
        keep_targets=bool(parameters.keep_targets),
        to_tune=parameters.to_tune,
        tuning=None,
    ).with_tuning_of(earlier)


def regrows_forest_tree(random_state: RandomState) -> bool:
    """Return whether `random_state` is the seed of one tree of a forest, as in `estimators_`.

    A clone of such a tree takes its sample as weights. To grow again as it was, it needs the
    forest's bins and categories, so the rows of weight zero then shape those too.
    """
    return isinstance(random_state, int) and random_state >= random_choices.OWN_SEEDS


def _encode(
    request: Request, table: InputTable, weights: Floats | None
) -> tuple[tables.Schema, Matrix]:
    """Return the schema and the matrix of the request's table. Weightless rows add no category."""
    given, has_weight = request.parameters.categorical_features, None
    if not (
        weights is None or weights.all() or regrows_forest_tree(request.parameters.random_state)
    ):
        has_weight = weights > 0
    owner = request.parameters.owner
    return encode_training_table(request.X, table, given, has_weight, request.earlier, owner)


def encode_training_table(
    X: object,
    opened: InputTable,
    categorical_features: object,
    has_weight: Flags | None,
    earlier: Fitted | None,
    owner: str,
) -> tuple[tables.Schema, Matrix]:
    """Return the schema and the matrix of X, which has been `opened` already.

    A warm start keeps the encodings of the `earlier` model. Rows outside the mask `has_weight` add
    no category. `owner` names the estimator in errors.
    """
    if not earlier:
        named = named_features(categorical_features, opened.labels, opened.n_columns)
        return tables.learn(opened, named, has_weight)
    schema = earlier.schema
    named = named_features(categorical_features, schema.labels, schema.n_features)
    return tables.learn_more(schema, X, owner, named, has_weight)


def targets_of(task: Task, y: Floats) -> Targets:
    """Return an encoded y as the Targets that back ends take, without weights or a bootstrap."""
    if y.ndim == 1:
        return Targets(y, task.n_classes)
    sizes = task.sizes if task.is_for_classes else ()
    return Targets(y, 0, sizes=sizes)


def _check_combination(
    parameters: Parameters, task: Task, has_categorical: bool, constrains_categorical: bool
) -> None:
    """Raise a ValueError if the criterion, outputs, categorical features and constraints of a fit
    are not supported together."""
    criterion, has_several = CRITERIA[parameters.criterion], len(task.outputs) > 1
    name, several = f"criterion={parameters.criterion!r}", "a y of several outputs"
    # The search for the best categorical split orders the categories by the mean of one number.
    orders_categories = has_categorical and parameters.splitter == "best"
    one_each, at_random = "Fit a model for each output", "Use extra trees, which split at random"
    categorical = "categorical_features"

    def refuse(first: str, second: str, remedy: str) -> NoReturn:
        """Raise a ValueError which says that two options cannot be combined, and what to do."""
        raise ValueError(f"{parameters.owner} does not support {first} with {second}. {remedy}.")

    if has_several and (criterion.needs_medians or not criterion.has_generic_search):
        refuse(name, several, one_each)
    if has_several and parameters.keep_targets:
        refuse("keep_targets=True", several, one_each)
    if has_categorical and not criterion.has_generic_search:
        refuse(name, categorical, "Use another criterion")
    # No one order of the categories is sure to hold the best split for medians.
    if orders_categories and criterion.needs_medians:
        refuse(name, categorical, f"{at_random}, or another criterion")
    if constrains_categorical:
        refuse("monotonic_cst", f"{categorical} on one column", "Give it 0")
    if orders_categories and (has_several or task.n_classes > 2):
        refuse(categorical, several if has_several else "more than two classes", at_random)


def seed_of(random_state: RandomState, earlier: Fitted | None) -> int:
    """Return the fit's seed: `random_state` if it is an integer, else the seed of the model that a
    warm start adds to, else a draw from the generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if earlier:
        return earlier.seed
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
