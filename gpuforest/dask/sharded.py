"""Fit on a Dask table that no process holds whole: each shard grows its share of the trees."""

import itertools
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from distributed import Future

from gpuforest.backends import sampling
from gpuforest.core.constants import MAX_ROWS
from gpuforest.dask import dealing, growing
from gpuforest.dask.crew import Crew
from gpuforest.dask.partitions import Partitions, take_census
from gpuforest.estimators.base import BaseTrees, Classifier
from gpuforest.fit import parameters as resolve
from gpuforest.fit.class_weight import class_factors
from gpuforest.fit.fitted import Batch, Fitted
from gpuforest.fit.job import Grown, prepare, seed_of
from gpuforest.fit.trainer import Grower
from gpuforest.model.tree import Forest

_SHARD_CELLS = 2**26  # 256 MiB of float32.
_FEWEST_SHARD_ROWS, _MOST_SHARD_ROWS = 2**12, 2**22

_REFUSED = {
    "oob_score": "needs every tree to visit every row. Score held-out rows instead",
    "keep_targets": "would gather the target of every row in the model",
    "warm_start": "would deal the trees to the shards anew",
}


@dataclass(frozen=True)
class _Order:
    """What a worker needs, besides a shard, to grow trees on it."""

    parameters: dict[str, Any]
    owner: str
    n_classes: int
    trees: range


def default_shard_rows(n_features: int) -> int:
    return min(max(_SHARD_CELLS // n_features, _FEWEST_SHARD_ROWS), _MOST_SHARD_ROWS)


def fit(
    crew: Crew, estimator: BaseTrees, X: Any, y: Any, sample_weight: Any, shard_rows: Any
) -> Fitted:
    given, owner = estimator.get_params(deep=False), type(estimator).__name__
    classifier, is_forest = isinstance(estimator, Classifier), "bootstrap" in given
    parameters = resolve.checked(given, owner, classifier)
    _check_options(parameters, shard_rows)

    partitions = Partitions(X, y, sample_weight)
    census = take_census(crew, partitions, classifier)
    n_rows, n_features = census.starts[-1], census.schema.n_features
    n_trees = int(parameters["n_estimators"])
    n_shards = _count_shards(n_rows, shard_rows or default_shard_rows(n_features), n_trees, owner)

    # Whatever refers to the whole table is settled here, since a shard cannot know it.
    rules = resolve.rules(parameters, n_rows, n_features, total_weight=0.0)
    seed = seed_of(parameters["random_state"], None)
    settled: dict[str, Any] = {
        "random_state": seed,
        "min_samples_leaf": rules.min_samples_leaf,
        "min_samples_split": rules.min_samples_split,
    }
    if parameters["max_samples"] is not None:
        settled["max_samples"] = resolve.n_draws(parameters, n_rows)
    if n_shards > 1:
        _check_sizes(parameters, settled, -(-n_rows // n_shards))
    factors, class_weight = None, parameters["class_weight"]
    by_tree = parameters["bootstrap"] and class_weight == "balanced_subsample"
    if census.classes is not None and class_weight and not by_tree:
        totals = census.weights if is_forest else census.counts
        factors = class_factors(class_weight, census.classes, totals)
        settled["class_weight"] = None

    shards = dealing.deal_rows(crew, partitions, dealing.Deal(census, n_shards, seed, factors))
    n_classes = 0 if census.classes is None else len(census.classes)
    shares = _share_trees(n_trees, n_shards, len(crew.workers()))

    def submit(address: str, run: range) -> Future:
        shard, trees = shares[run.start]
        order = _Order(given | settled, owner, n_classes, trees)
        placement = {"workers": [address], "allow_other_workers": True}
        return crew.submit(_grow_shard, order, *shards[shard], **placement)

    results = crew.share(range(len(shares)), submit, one_by_one=True)
    grown = growing.collect(results, n_trees, parameters["verbose"])
    return Fitted(
        schema=census.schema.with_merging(grown.merging),
        forest=Forest(grown.trees, n_features, n_classes),
        classes=census.classes,
        criterion=rules.criterion,
        max_features=rules.max_features,
        device=grown.device,
        seed=seed,
        batches=(Batch(sampling.tree_seeds(seed, 0, n_trees), 0, None, 0),),
    )


def _check_options(parameters: resolve.Parameters, shard_rows: Any) -> None:
    for name, reason in _REFUSED.items():
        if parameters.get(name):
            raise ValueError(
                f"{name}={parameters[name]!r} is not supported when X is a Dask collection: it "
                f"{reason}. Set {name}=False, or pass X in memory."
            )
    is_integer = isinstance(shard_rows, Integral) and not isinstance(shard_rows, bool)
    if shard_rows is not None and not (is_integer and 1 <= shard_rows <= MAX_ROWS):
        raise ValueError(f"shard_rows must be an integer, 1 to {MAX_ROWS}. Got {shard_rows!r}.")


def _count_shards(n_rows: int, shard_rows: int, n_trees: int, owner: str) -> int:
    n_shards = -(-n_rows // int(shard_rows))
    if n_shards > n_trees:
        raise ValueError(
            f"{n_rows:,} rows make {n_shards:,} shards at shard_rows={shard_rows}, but {owner} "
            f"grows {n_trees} tree(s), so some rows would go unused. Use a forest with "
            f"n_estimators={n_shards} or more, or raise shard_rows to {-(-n_rows // n_trees)}."
        )
    return n_shards


def _check_sizes(parameters: resolve.Parameters, settled: dict[str, Any], shard_size: int) -> None:
    needs = {
        "max_samples": settled.get("max_samples", 0),
        "min_samples_leaf": 2 * settled["min_samples_leaf"],
        "min_samples_split": settled["min_samples_split"],
    }
    for name, n_rows in needs.items():
        if n_rows > shard_size:
            raise ValueError(
                f"{name}={parameters[name]!r} needs {n_rows:,} rows in a tree, but a tree sees one "
                f"shard, of {shard_size:,} rows; a fraction refers to the whole table. "
                f"Lower {name}, or raise shard_rows."
            )


def _share_trees(n_trees: int, n_shards: int, n_workers: int) -> list[tuple[int, range]]:
    """Each task's shard and trees. Shards fewer than the workers are split to occupy them all."""
    n_parts = -(-n_workers // n_shards)
    shares = []
    for shard in range(n_shards):
        start, stop = n_trees * shard // n_shards, n_trees * (shard + 1) // n_shards
        cuts = sorted({start + (stop - start) * part // n_parts for part in range(n_parts + 1)})
        shares += [(shard, range(*ends)) for ends in itertools.pairwise(cuts)]
    return shares


def _grow_shard(order: _Order, *pieces: dealing.Piece) -> Grown:
    matrix, y, weights = dealing.join(list(pieces))
    if weights is not None and not np.any(weights):
        raise ValueError(
            f"All {len(y):,} rows of one shard weigh zero by sample_weight or class_weight. "
            "Drop the rows of weight zero, or raise shard_rows."
        )
    job = prepare(
        order.parameters, matrix, y, weights, owner=order.owner, classifier=order.n_classes > 0
    )
    job = job._replace(
        targets=job.targets._replace(y=y, n_classes=order.n_classes),  # The shard may lack a class.
        start=order.trees.start,
        stop=order.trees.stop,
        n_jobs=growing.count_threads(job.n_jobs),
    )
    return growing.grow(Grower(job), order.trees)
