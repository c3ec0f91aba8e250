"""SHAP values in the form that the plots of the shap package take."""

from gpuforest import tables
from gpuforest.core.arrays import dense
from gpuforest.explain.contributions import shap_values_of
from gpuforest.explain.query import ExplainedRows
from gpuforest.fit.task import Task
from gpuforest.tables.display import displayed

try:
    from shap import Explanation
except ImportError as error:
    raise ImportError(
        f"shap_explanation needs the shap package, which failed to import: {error}. Run "
        "pip install shap, or call shap_values, which does not need it."
    ) from error


def explanation_of(
    query: ExplainedRows, X: object, schema: tables.Schema, task: Task
) -> Explanation | list[Explanation]:
    """Return the SHAP values of X as a `shap.Explanation`, with the bias, X's values and the names
    of features and classes. `query` holds the forest and the encoded X.

    A classifier of several outputs gives a list, with an explanation for each. A booster of two
    classes explains its one raw score, and so has no axis for them.
    """
    has_one_score = query.forest.base is not None and query.forest.n_outputs == 1
    found = map(tables.to_host, shap_values_of(query))
    bias, values = (own[..., 0] if has_one_score else task.shaped(own) for own in found)
    shown = displayed(schema, X, tables.to_host(dense(query.matrix, "shap_explanation")))
    labels = schema.labels or (f"x[{feature}]" for feature in range(schema.n_features))
    names = [*map(str, labels)]

    def labelled(own_values: object, own_bias: object, output: Task) -> Explanation:
        """Return an `Explanation` of these SHAP values and bias, with the names of the features
        and, for a classifier, of the classes of the task `output`."""
        classes = [*map(str, output.classes)] if task.is_for_classes and not has_one_score else None
        return Explanation(own_values, own_bias, *shown, feature_names=names, output_names=classes)

    if isinstance(values, list) and isinstance(bias, list):
        return [*map(labelled, values, bias, task.parts)]
    return labelled(values, bias, task)
