"""The first and last steps of a fit: check and encode its input, and assemble its model.

job = prepare(...)                        picklable, unless X is on a device
grown = Grower(job).grow(start, stop)     any range, in any process
fitted = assemble(job, grown)
fitted = with_out_of_bag(fitted, job, predictions, scorer)
fitted = keeping.with_targets(fitted, job, backend)
"""

import warnings
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gpuforest import tables
from gpuforest.backends import sampling, select
from gpuforest.backends.protocol import Matrix, Rules, Targets
from gpuforest.fit import parameters as resolve
from gpuforest.fit.class_weight import weigh_classes
from gpuforest.fit.fitted import Batch, Fitted, OutOfBag
from gpuforest.fit.task import r_squared
from gpuforest.model.prune import Pruning
from gpuforest.model.tree import Forest, Tree

_WITNESS_TREES = 16  # Two exchanged rows escape about half of all trees.


class Job(NamedTuple):
    """A checked request for the trees numbered `start` to `stop`."""

    schema: tables.Schema
    matrix: Matrix
    classes: NDArray[Any] | None
    targets: Targets
    rules: Rules
    pruning: Pruning
    max_bins: int
    seed: int
    start: int
    stop: int
    device: str
    n_jobs: int | None
    keep_targets: bool = False


class Grown(NamedTuple):
    """Some of a job's trees, and what growing them has shown."""

    trees: list[Tree]
    device: str
    merging: frozenset[int]  # Features that float32 cannot hold.


def prepare(
    given: resolve.Parameters,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    owner: str,
    classifier: bool,
    earlier: Fitted | None = None,
) -> Job:
    """Check everything. `earlier` is the model that a warm start adds to."""
    parameters = resolve.checked(given, owner, classifier)
    start, stop = len(earlier.forest.trees) if earlier else 0, int(parameters["n_estimators"])
    if stop < start:
        raise ValueError(
            f"n_estimators={stop} must be larger or equal to len(estimators_)={start} when "
            "warm_start=True. Raise it, or set warm_start=False to fit afresh."
        )
    if earlier and parameters["keep_targets"] and earlier.targets is None:
        raise ValueError(
            "keep_targets=True cannot begin with a warm start, since the earlier trees kept no "
            "targets. Set warm_start=False to fit afresh."
        )
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if earlier:
        schema, matrix = tables.learn_more(earlier.schema, X, owner)
    else:
        schema, matrix = tables.learn(X)
    n_rows = matrix.shape[0]
    classes, y = tables.as_labels(y, n_rows) if classifier else (None, tables.as_targets(y, n_rows))
    if earlier and classes is not None and earlier.classes is not None:
        classes, y = earlier.classes, _recode(y, classes, earlier.classes)
    targets = _targets(parameters, y, classes, sample_weight, is_forest="bootstrap" in given)
    if earlier and parameters["oob_score"]:
        _check_same_draws(earlier, targets)
        _check_same_rows(earlier, matrix, parameters)
    if targets.bootstrap:
        total_weight = float(targets.bootstrap.n_draws)
    else:
        total_weight = float(n_rows if targets.weights is None else targets.weights.sum())
    return Job(
        schema=schema,
        matrix=matrix,
        classes=classes,
        targets=targets,
        rules=resolve.rules(parameters, n_rows, schema.n_features, total_weight),
        pruning=resolve.pruning(parameters),
        max_bins=int(parameters["max_bins"]),
        seed=seed_of(parameters["random_state"], earlier),
        start=start,
        stop=stop,
        device=parameters["device"],
        n_jobs=None if parameters["n_jobs"] is None else int(parameters["n_jobs"]),
        keep_targets=bool(parameters["keep_targets"]),
    )


def assemble(job: Job, grown: Grown, earlier: Fitted | None = None) -> Fitted:
    """The model of the job's trees, after those of `earlier`."""
    seeds = sampling.tree_seeds(job.seed, job.start, job.stop, job.targets.bootstrap)
    batches: tuple[Batch, ...] = (_batch(job.targets, seeds),)
    trees = grown.trees
    if earlier:
        trees = [*earlier.forest.trees, *trees]
        batches = _extend(earlier.batches, *batches)
    return Fitted(
        schema=job.schema.with_merging(grown.merging),
        forest=Forest(trees, job.schema.n_features, job.targets.n_classes),
        classes=job.classes,
        criterion=job.rules.criterion,
        max_features=job.rules.max_features,
        device=grown.device,
        seed=job.seed,
        batches=batches,
        targets=earlier.targets if earlier and job.keep_targets else None,
    )


def with_out_of_bag(
    fitted: Fitted, job: Job, predictions: NDArray[np.float64], scorer: Any
) -> Fitted:
    """Add out-of-bag predictions and their score. `scorer` is the `oob_score` parameter."""
    scored = ~np.isnan(predictions[:, 0])
    if not scored.all():
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {np.count_nonzero(~scored)} of "
            f"the {len(scored)} rows. Their predictions are NaN, and oob_score_ leaves them out. "
            "Use more trees to score every row.",
            stacklevel=3,
        )
    y = job.targets.y[scored]
    if job.classes is None:
        predicted = predictions[scored, 0]
    else:
        y, predicted = y.astype(np.intp), predictions.argmax(axis=1)[scored]
    if not callable(scorer):
        from sklearn.metrics import accuracy_score

        scorer = r_squared if job.classes is None else accuracy_score
    score = scorer(y, predicted) if len(y) else np.nan
    return replace(fitted, out_of_bag=OutOfBag(predictions, score))


def _targets(
    parameters: resolve.Parameters,
    y: NDArray[np.float64],
    classes: NDArray[Any] | None,
    sample_weight: Any,
    is_forest: bool,
) -> Targets:
    weights = tables.as_weights(sample_weight, len(y))
    class_weight = parameters["class_weight"]
    balance = bool(parameters["bootstrap"] and class_weight == "balanced_subsample")
    if classes is not None and class_weight and not balance:
        weights = weigh_classes(class_weight, classes, y, weights, balance_weights=is_forest)
    n_classes = 0 if classes is None else len(classes)
    if not parameters["bootstrap"]:
        return Targets(y, n_classes, weights=weights)
    bootstrap = sampling.bootstrap(len(y), resolve.n_draws(parameters, len(y)), weights)
    return Targets(y, n_classes, bootstrap, balance=balance)


def seed_of(random_state: Any, earlier: Fitted | None) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    if earlier:
        return earlier.seed
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def _recode(
    codes: NDArray[np.float64], classes: NDArray[Any], known: NDArray[Any]
) -> NDArray[np.float64]:
    """Turn positions in `classes` into positions in `known`."""
    positions = tables.positions_in(known, classes)
    if (new := positions < 0).any():
        raise ValueError(
            f"y has labels that the first fit did not see: {classes[new][:10].tolist()}. "
            "Set warm_start=False to fit afresh."
        )
    return positions.astype(np.float64)[codes.astype(np.intp)]


def _batch(targets: Targets, seeds: NDArray[np.uint64]) -> Batch:
    some = targets.y[:: 1 + len(targets.y) // 2**14]
    return Batch(seeds, len(targets.y), targets.bootstrap, zlib.crc32(some.tobytes()))


def _same_draws(a: Batch, b: Batch) -> bool:
    if (a.n_rows, a.checksum) != (b.n_rows, b.checksum):
        return False
    if a.bootstrap is None or b.bootstrap is None:
        return a.bootstrap is b.bootstrap
    if (a.bootstrap.n_draws, a.bootstrap.rotates) != (b.bootstrap.n_draws, b.bootstrap.rotates):
        return False
    return np.array_equal(a.bootstrap.cumulative, b.bootstrap.cumulative)


def _other_rows() -> ValueError:
    return ValueError(
        "oob_score with warm_start needs the same rows in the same order, and the same weights, "
        "bootstrap and max_samples, in every fit, or it is unknown which rows the earlier trees "
        "saw. Set oob_score=False or warm_start=False."
    )


def _check_same_draws(earlier: Fitted, targets: Targets) -> None:
    new = _batch(targets, earlier.seeds)
    if not all(_same_draws(batch, new) for batch in earlier.batches):
        raise _other_rows()


def _check_same_rows(earlier: Fitted, matrix: Matrix, parameters: resolve.Parameters) -> None:
    """Send the rows that earlier trees drew down those trees: each leaf must get its own count.

    Unlike a checksum of X, this costs an ordinary fit nothing, and works for a model of any age.
    """
    forest = earlier.forest
    draws = [(batch.bootstrap, seed) for batch in earlier.batches for seed in batch.seeds]
    grown = list(zip(forest.trees, draws, strict=True))
    if earlier.out_of_bag is not None:  # Then all of them are known to share their rows.
        grown = grown[:: -(-len(grown) // _WITNESS_TREES)]
    place = parameters["device"], parameters["n_jobs"]
    for tree, (bootstrap, seed) in grown:
        assert bootstrap is not None
        alone = Forest([tree], forest.n_features, forest.n_classes)
        (leaves,) = select.for_predict(*place, matrix, alone).apply(matrix)
        is_drawn = np.zeros(len(leaves), bool)
        is_drawn[sampling.draw_rows(bootstrap, seed)] = True
        if not np.array_equal(np.bincount(leaves[is_drawn], minlength=tree.n_leaves), tree.n_rows):
            raise _other_rows()


def _extend(batches: tuple[Batch, ...], new: Batch) -> tuple[Batch, ...]:
    """Join batches that draw alike, so that warm starts keep one table of draw weights."""
    *others, last = batches
    if _same_draws(last, new):
        return (*others, last._replace(seeds=np.concatenate([last.seeds, new.seeds])))
    return (*batches, new)
