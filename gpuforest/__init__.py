"""Fast decision trees and random forests, the same bit for bit on CPU and GPU."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuforest.estimators.forest import RandomForestClassifier, RandomForestRegressor
    from gpuforest.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
    from gpuforest.finder.search import Split, SplitFinder, find_best_split
    from gpuforest.io.files import load

__version__ = "0.1.0"

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Split",
    "SplitFinder",
    "find_best_split",
    "load",
]

# joblib needs these, and Python refuses to import them once the main thread has returned.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

# Each name is imported on first use, so that the split finder does not wait for scikit-learn.
_MODULES = {
    "DecisionTreeClassifier": "estimators.tree",
    "DecisionTreeRegressor": "estimators.tree",
    "RandomForestClassifier": "estimators.forest",
    "RandomForestRegressor": "estimators.forest",
    "Split": "finder.search",
    "SplitFinder": "finder.search",
    "find_best_split": "finder.search",
    "load": "io.files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gpuforest.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
