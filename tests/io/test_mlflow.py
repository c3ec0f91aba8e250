"""A model goes through MLflow's default format and comes back. Install mlflow to run this."""

import numpy as np
import pytest

import gpuforest
from tests.io.test_saving import table

pytestmark = pytest.mark.slow


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow, with its store in a temporary folder and its telemetry off."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.chdir(tmp_path)
    module = pytest.importorskip("mlflow")
    module.set_tracking_uri(f"sqlite:///{tmp_path / 'mlflow.db'}")
    return module


@pytest.mark.parametrize(
    "name", ["RandomForestRegressor", "RandomForestClassifier", "HistGradientBoostingClassifier"]
)
@pytest.mark.parametrize("has_signature", [False, True])
def test_a_logged_model_predicts_alike_from_a_raw_frame(mlflow, name, has_signature):
    X, y, labels, _ = table()
    categorical = X.astype({"città": "category"})
    model = getattr(gpuforest, name)(random_state=0)
    model.fit(categorical, y if "Regressor" in name else labels)
    X = X if has_signature else categorical  # A signature has no type for categories.
    with mlflow.start_run():
        logged = mlflow.sklearn.log_model(
            model,
            name="forest",
            skops_trusted_types=[f"{type(model).__module__}.{name}"],
            input_example=X[:20] if has_signature else None,
            pip_requirements=["gpuforest"],
        )
    assert logged.flavors["sklearn"]["serialization_format"] == "skops"
    assert (logged.signature is not None) == has_signature
    for flavor in mlflow.sklearn, mlflow.pyfunc:
        predicted = flavor.load_model(logged.model_uri).predict(X)
        np.testing.assert_array_equal(predicted, model.predict(categorical))
