"""Input handling: tables become numeric matrices, and y, weights and rows become vectors.

A table of any library is opened as an `InputTable` (source.py), whose columns are read into one
common form, `Cells` (values.py, native.py). A fit learns from those how to encode each column
(learning.py, column.py). The resulting `Schema` (schema.py) turns the training rows, and all later
rows, into the *matrix*: the floats that trees compare with their thresholds.

It may import `core` and `backends`.
"""

from gpuforest.tables.classes import are_equal, as_classes, as_labels, join_classes, positions_in
from gpuforest.tables.column import Column
from gpuforest.tables.learning import Survey, learn, learn_more, merge_surveys, survey
from gpuforest.tables.messages import ColumnError, ColumnWarning
from gpuforest.tables.native import argument_to_host, to_host
from gpuforest.tables.schema import Encoded, Schema
from gpuforest.tables.source import open_training_table
from gpuforest.tables.storage import labels_from_json, labels_to_json
from gpuforest.tables.vectors import (
    as_nodes,
    as_rows,
    as_targets,
    as_weights,
    open_vector,
    output_columns,
    require_counts,
)

__all__ = [
    "Column",
    "ColumnError",
    "ColumnWarning",
    "Encoded",
    "Schema",
    "Survey",
    "are_equal",
    "argument_to_host",
    "as_classes",
    "as_labels",
    "as_nodes",
    "as_rows",
    "as_targets",
    "as_weights",
    "join_classes",
    "labels_from_json",
    "labels_to_json",
    "learn",
    "learn_more",
    "merge_surveys",
    "open_training_table",
    "open_vector",
    "output_columns",
    "positions_in",
    "require_counts",
    "survey",
    "to_host",
]
