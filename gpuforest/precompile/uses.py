"""The calls that forests and boosters have in common."""

import io
from typing import Any

from gpuforest import load
from gpuforest.precompile.inputs import FEW_ROWS, MANY_ROWS, Data


def predict(model: Any, data: Data) -> None:
    """Predict batches of each size, in each way that the model has."""
    for name in "predict", "predict_proba", "predict_log_proba", "predict_trees", "apply":
        for n_rows in (1, FEW_ROWS, MANY_ROWS) if hasattr(model, name) else ():
            getattr(model, name)(data.X[:n_rows])
    for name in "staged_predict", "staged_predict_proba":
        for n_rows in (1, MANY_ROWS) if hasattr(model, name) else ():
            list(getattr(model, name)(data.X[:n_rows]))


def explain(model: Any, data: Data) -> None:
    """Work out a model's SHAP values and importances, and its contributions if it has those."""
    for name in "shap_values", "predict_contributions":
        for n_rows in (1, FEW_ROWS) if hasattr(model, name) else ():
            getattr(model, name)(data.X[:n_rows])
    _ = model.feature_importances_


def save(model: Any, data: Data) -> None:
    """Save a model, and load it again."""
    model.save(file := io.BytesIO())
    load(io.BytesIO(file.getvalue())).predict(data.X[:1])
