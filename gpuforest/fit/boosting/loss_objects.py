"""scikit-learn's loss objects, which its boosters take as `loss` in place of a name."""

from collections.abc import Mapping
from typing import Any

_NAMES = {
    "HalfSquaredError": "squared_error",
    "AbsoluteError": "absolute_error",
    "PinballLoss": "quantile",
    "HalfPoissonLoss": "poisson",
    "HalfGammaLoss": "gamma",
    "HalfTweedieLoss": "tweedie",
    "HalfBinomialLoss": "log_loss",
    "HalfMultinomialLoss": "log_loss",
}
_OWN_PARAMETERS = {"quantile": "quantile", "tweedie": "power"}


def with_loss_by_name(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return an estimator's parameters, with a loss object's name and settings in its place.

    Any other `loss` is left as it is. That includes a subclass, whose arithmetic may be its own.
    """
    loss = parameters.get("loss")
    name = _NAMES.get(type(loss).__name__)
    if name is None or not type(loss).__module__.startswith("sklearn."):
        return parameters
    named = {**parameters, "loss": name}
    if own := _OWN_PARAMETERS.get(name):
        named[own] = getattr(parameters["loss"].closs, own)
    return named
