"""Input handling: tables become numeric matrices, and y, weights and rows become vectors."""

from gpuforest.tables.column import Column
from gpuforest.tables.learning import Survey, learn, merge_surveys, survey
from gpuforest.tables.schema import Schema
from gpuforest.tables.storage import labels_from_json, labels_to_json
from gpuforest.tables.values import ColumnError
from gpuforest.tables.vectors import as_labels, as_nodes, as_rows, as_targets, as_weights

__all__ = [
    "Column",
    "ColumnError",
    "Schema",
    "Survey",
    "as_labels",
    "as_nodes",
    "as_rows",
    "as_targets",
    "as_weights",
    "labels_from_json",
    "labels_to_json",
    "learn",
    "merge_surveys",
    "survey",
]
