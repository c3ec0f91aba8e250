"""The migration of format 1, which release 0.1.0 wrote. Nothing here serves a newer model.

Its pickles name five things in three modules that are gone. This module stands in for all three:
a pickle names its estimator first, and importing that imports this.
"""

import sys
from typing import Any

import numpy as np

from gpuforest.core.criteria import CRITERIA
from gpuforest.fit import fitted
from gpuforest.fit.task import task_of
from gpuforest.io.packing import Reader
from gpuforest.io.trees import Layout, take_forest, take_targets
from gpuforest.model.explain.kept_targets import KeptTargets
from gpuforest.model.tree import Forest

for _path in ("estimators.fitted", "model.storage", "model.targets"):
    sys.modules[f"gpuforest.{_path}"] = sys.modules[__name__]

Batch, OutOfBag = fitted.TreeBatch, fitted.OutOfBag


def Fitted(*values: Any) -> fitted.Fitted:
    """Return today's `Fitted` from the fields, by position, of one that format 1 pickled."""
    names = ["schema", "forest", "classes", "criterion", "max_features", "device", "seed"]
    fields = dict(zip([*names, "tree_batches", "out_of_bag", "targets"], values, strict=True))
    fields["criterion"] = CRITERIA[("squared_error", "std", "gini", "entropy")[fields["criterion"]]]
    return fitted.Fitted(task=task_of([fields.pop("classes")]), **fields)


def unpickle_forest(version: int, data: bytes, n_features: int, n_classes: int) -> Forest:
    """Return the forest whose packed arrays a pickle of format 1 holds."""
    return take_forest(Reader(data, version), Layout(n_features, n_classes, (max(1, n_classes),)))


def unpickle_targets(version: int, data: bytes) -> KeptTargets:
    """Return the leaves' training targets, from the packed arrays in a pickle of format 1."""
    reader = Reader(data, version)
    return take_targets(reader, reader.take(np.int64, "tree sizes"))


def upgraded_header(header: dict[str, object]) -> dict[str, object]:
    """Return the header of a file of format 1, with its fields as format 2 has them."""
    new = {"outputs": [header.pop("classes", None)], "cohorts": header.pop("batches", None)}
    return header | new
