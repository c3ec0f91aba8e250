"""The migration of format 1: its pickles name modules that have since moved."""

import sys

from gpuforest.fit import fitted
from gpuforest.io import trees
from gpuforest.model import kept_targets

_MOVED = {"estimators.fitted": fitted, "model.storage": trees, "model.targets": kept_targets}
sys.modules.update({f"gpuforest.{path}": module for path, module in _MOVED.items()})
