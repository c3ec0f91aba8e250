"""Loading an estimator from the file that `save` wrote."""

from typing import Any

from gpuforest.estimators import boosting, extra, forest, tree
from gpuforest.estimators.base import BaseModel, adopt
from gpuforest.estimators.booster import BaseBooster
from gpuforest.estimators.docstrings import documented
from gpuforest.fit.fitted import Fitted
from gpuforest.fit.task import kind_of
from gpuforest.io import files
from gpuforest.io.packing import require, require_support

_CLASSES = {
    cls.__name__: cls
    for cls in (
        *(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
        *(forest.RandomForestClassifier, forest.RandomForestRegressor),
        *(extra.ExtraTreeClassifier, extra.ExtraTreeRegressor),
        *(extra.ExtraTreesClassifier, extra.ExtraTreesRegressor),
        *(boosting.HistGradientBoostingClassifier, boosting.HistGradientBoostingRegressor),
    )
}


@documented
def load(path: files.Source) -> Any:
    """Return the estimator that `save` wrote to this file. Nothing in the file is run as code.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file. A file object is read from its position to its end, and is left open.

    Returns
    -------
    estimator
        Fitted, of the class that was saved. It predicts the same bits on any machine.

    Raises
    ------
    ValueError
        If the file is of another kind, is damaged, or needs a newer gpuforest.

    Examples
    --------
    $regressor
    >>> import gpuforest
    >>> model.save("model.gpuforest")
    >>> gpuforest.load("model.gpuforest").predict([[0], [9]])
    array([10., 20.])
    """
    with files.reading(path) as file:
        require_support(file.name in _CLASSES, f"the estimator {file.name!r}")
        model = _CLASSES[file.name]()
        unknown = sorted(file.parameters.keys() - vars(model).keys())
        require_support(not unknown, f"the parameters {unknown}")
        model.__dict__.update(file.parameters)
        try:
            model._checked_parameters()
        except ValueError as error:  # `save` checked them, so they were valid where it ran.
            require_support(False, f"a setting ({error})")
        fitted = file.fitted()
        require(kind_of(fitted.task) is model._task_type, "only a classifier has labels")
        require(_is_of_kind(fitted, model), "the trees are not those of this estimator")
    return adopt(model, fitted)


def _is_of_kind(fitted: Fitted, model: BaseModel) -> bool:
    """Return whether a fitted model is of the estimator's kind: a booster, a forest or a tree."""
    if isinstance(model, BaseBooster) or fitted.history:
        return isinstance(model, BaseBooster) and fitted.history is not None
    if isinstance(model, forest.BaseForest):
        return bool(fitted.tree_batches)
    return len(fitted.forest.trees) == 1
