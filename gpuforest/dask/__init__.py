"""Fit and predict on a Dask cluster: several GPUs or machines, and tables too large for one.

It may import `core`, `model`, `backends`, `tables`, `fit` and `estimators`.
"""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('gpuforest.dask needs Dask: pip install "dask[complete]"') from error

from gpuforest.dask.fitting import fit
from gpuforest.dask.prediction import predict, predict_proba

__all__ = ["fit", "predict", "predict_proba"]
