"""`help()` is enough: every public name documents all that it takes and has, with an example."""

import doctest
import inspect
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from sklearn.base import BaseEstimator, is_classifier

import gpuforest

RESULTS = {gpuforest.Partition, gpuforest.Split, gpuforest.Splits, gpuforest.ThresholdScores}
EXTRAS = {"gpuforest.dask": "distributed", "gpuforest.plot": "matplotlib"}


def is_ours(member):
    function = member.fget if isinstance(member, property) else member
    return getattr(function, "__module__", "").startswith("gpuforest.")


def public_objects():
    """Each once, by the name under which it is defined."""
    modules = [gpuforest, *(import_module(name) for name, needs in EXTRAS.items() if has(needs))]
    tops = [getattr(m, name) for m in modules for name in m.__all__]
    found = {f"{top.__module__}.{top.__name__}": top for top in tops}
    for cls in filter(inspect.isclass, tops):
        for name, member in inspect.getmembers_static(cls):
            is_callable = isinstance(member, property) or inspect.isfunction(member)
            if is_callable and is_ours(member) and not name.startswith("_"):
                found[getattr(member, "fget", member).__qualname__] = member
    return found


def has(package):
    return find_spec(package) is not None


def entries(thing, section):
    """The described entries of a NumPy-style section: what follows the colon, by name."""
    body = re.search(rf"(?ms)^{section}\n-+\n(.*?)(\n\n\w+\n-+\n|\Z)", inspect.getdoc(thing) or "")
    lines = re.findall(r"(?m)^(\S.*?)(?: : (.*))?\n    \S", body[1]) if body else []
    return {name: kind for names, kind in lines for name in names.split(", ")}


PUBLIC = public_objects()
each_public = pytest.mark.parametrize("thing", PUBLIC.values(), ids=PUBLIC)


@pytest.mark.parametrize("cls", sorted(RESULTS | {gpuforest.SplitFinder}, key=repr))
def test_the_finder_and_its_results_document_their_attributes(cls):
    finder = gpuforest.SplitFinder([1, 2])
    part = finder.partition([0, 1])
    made = (
        finder,
        part,
        part.best_splits(),
        finder.best_split([0, 1]),
        finder.score_thresholds([0, 1]),
    )
    (own,) = [each for each in made if type(each) is cls]
    names = {name for name in dir(own) if name[0] != "_" and not callable(getattr(own, name))}
    assert entries(cls, "Attributes").keys() == names


# Users do not construct results.
@pytest.mark.parametrize("thing", [each for each in PUBLIC.values() if each not in RESULTS])
def test_every_parameter_is_documented_in_order_with_its_default(thing):
    signature = inspect.signature(getattr(thing, "fget", thing))
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    documented = entries(thing, "Parameters")
    assert list(documented) == [each.name for each in parameters]
    for each in parameters:
        default = documented[each.name].partition(", default=")[2]
        assert default == ("" if each.default is each.empty else repr(each.default))
    assert bool(entries(thing, "Returns")) == (signature.return_annotation is not None)
    assert "$" not in thing.__doc__


@each_public
def test_every_example_gives_what_it_shows(thing, tmp_path, monkeypatch):
    text = thing.__doc__.partition("Examples\n")[2]
    if "to_onnx" in text:
        pytest.importorskip("onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = doctest.DocTestParser().get_doctest(text, {}, "the example", None, None)
    n_failed, n_tried = doctest.DocTestRunner(verbose=False).run(example)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert n_tried and not n_failed


@pytest.mark.parametrize(
    "cls", [x for x in PUBLIC.values() if inspect.isclass(x) and issubclass(x, BaseEstimator)]
)
def test_the_documented_attributes_are_the_fitted_ones(cls):
    model, X = cls(), pd.DataFrame({"x": range(40)})
    if "oob_score" in model.get_params():
        model.set_params(bootstrap=True, oob_score=True, max_features="oob", random_state=0)
    if "tune" in model.get_params():
        model.set_params(tune=True, random_state=0)
    model.fit(X, X["x"] // 20 if is_classifier(model) else X["x"])
    fitted = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    assert entries(cls, "Attributes").keys() == fitted
    if hasattr(model, "tree_"):
        arrays = {name for name in dir(model.tree_) if not name.startswith("_")}
        arrays -= {name for name in arrays if callable(getattr(model.tree_, name))}
        assert entries(model.tree_, "Attributes").keys() == arrays


def test_the_estimators_work_without_docstrings():
    code = "import gpuforest; print(gpuforest.RandomForestRegressor(3), gpuforest.load.__doc__)"
    command = [sys.executable, "-OO", "-c", code]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert output == "RandomForestRegressor(n_estimators=3) None\n"
