"""Time a call, with the compilation at first use kept out of the result."""

import time
from collections.abc import Callable
from typing import Any

from sklearn.base import clone

from gpuforest.backends.cuda.driver import unusable_reason


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The function's result, and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def warm_up(model: Any, X: Any, y: Any) -> None:
    """Fit and run a small copy of the model on each device that it may choose."""
    X, y = X[:2000], y[:2000]
    small = clone(model).set_params(
        **{"max_iter" if hasattr(model, "max_iter") else "n_estimators": 2}
    )
    if model.device == "auto":
        if not unusable_reason():
            small.set_params(device="cuda").fit(X, y).predict(X)
        small.set_params(device="cpu")
    small.fit(X, y).predict(X)
