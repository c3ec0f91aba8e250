"""Fast gradient boosting, forests and decision trees, the same bit for bit on CPU and GPU."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from gpuforest.core.version import __version__ as __version__
from gpuforest.finder import export as _export

if TYPE_CHECKING:
    from gpuforest.estimators.boosting import (
        HistGradientBoostingClassifier,
        HistGradientBoostingRegressor,
    )
    from gpuforest.estimators.extra import (
        ExtraTreeClassifier,
        ExtraTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
    )
    from gpuforest.estimators.forest import RandomForestClassifier, RandomForestRegressor
    from gpuforest.estimators.loading import load
    from gpuforest.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
    from gpuforest.finder.partition import Partition
    from gpuforest.finder.results import Split, Splits, ThresholdScores
    from gpuforest.finder.search import SplitFinder, find_best_split

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "Partition",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Split",
    "SplitFinder",
    "Splits",
    "ThresholdScores",
    "find_best_split",
    "load",
]

# joblib needs these, and Python refuses to import them once the main thread has returned.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

# Each name is imported on first use, so that the split finder does not wait for scikit-learn.
_MODULES = {
    **dict.fromkeys(("DecisionTreeClassifier", "DecisionTreeRegressor"), "estimators.tree"),
    **dict.fromkeys(("ExtraTreeClassifier", "ExtraTreeRegressor"), "estimators.extra"),
    **dict.fromkeys(("ExtraTreesClassifier", "ExtraTreesRegressor"), "estimators.extra"),
    **dict.fromkeys(("RandomForestClassifier", "RandomForestRegressor"), "estimators.forest"),
    **dict.fromkeys(("SplitFinder", "find_best_split"), "finder.search"),
    **dict.fromkeys(("Split", "Splits", "ThresholdScores"), "finder.results"),
    "HistGradientBoostingClassifier": "estimators.boosting",
    "HistGradientBoostingRegressor": "estimators.boosting",
    "Partition": "finder.partition",
    "load": "estimators.loading",
}


def _estimator_of(grown: _export.PartitionTree) -> object:
    """Return a fitted tree estimator for a tree that was grown with the split finder.

    It serves `Partition.to_tree`. The import is here so that the finder needs no scikit-learn until
    then.
    """
    from gpuforest.estimators.from_partition import estimator_of

    return estimator_of(grown)


_export.install(_estimator_of)


def __getattr__(name: str) -> object:
    """Import a public name from its module on first use, cache it here, and return it."""
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    try:
        module = import_module(f"gpuforest.{_MODULES[name]}")
    except AttributeError as error:  # Python would take that to mean that there is no such name.
        raise ImportError(f"gpuforest.{name} could not be imported: {error}") from error
    value = globals()[name] = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
