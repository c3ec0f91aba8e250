"""A fitted model as text, bytes and NumPy arrays: what an estimator hands to a serializer.

skops, which MLflow uses, loads only the classes that its caller trusts. This state names none, so
the estimator's own class is all that needs trust. It is checked on the way back, as a file is.
"""

import contextlib
import json
from typing import Any

import numpy as np

from gpuforest.fit.fitted import Fitted
from gpuforest.io import state
from gpuforest.tables import Schema, labels_from_json, labels_to_json


def to_plain(fitted: Fitted) -> dict[str, object]:
    """Return the whole model as a dict of text, bytes and arrays, for any serializer.

    Class labels that JSON cannot hold with their types stay Python objects.
    """
    version, header, arrays, (schema, outputs, out_of_bag) = state.pickled_parts(fitted)
    return {
        "format": version,
        "header": json.dumps(header),
        "schema": json.dumps(schema.to_json(), separators=(",", ":")),
        "outputs": [_plain_labels(labels) for labels in outputs],
        "arrays": arrays,
        "out_of_bag": out_of_bag,
    }


def from_plain(plain: dict[str, Any]) -> Fitted:
    """Check the dict of text, bytes and arrays that `to_plain` made, and return its model."""
    schema = Schema.from_json(json.loads(plain["schema"]))
    outputs = [
        labels_from_json(json.loads(labels)) if isinstance(labels, str) else labels
        for labels in plain["outputs"]
    ]
    objects = schema, outputs, plain["out_of_bag"]
    return state.unpickle(plain["format"], json.loads(plain["header"]), plain["arrays"], objects)


def _plain_labels(labels: np.ndarray | None) -> np.ndarray | str | None:
    """Return labels that are Python objects, such as dates, as JSON if that keeps their types."""
    if labels is not None and labels.dtype == object:
        with contextlib.suppress(ValueError):
            stored = labels_to_json(labels)
            if list(map(type, labels_from_json(stored))) == list(map(type, labels)):
                return json.dumps(stored)
    return labels
