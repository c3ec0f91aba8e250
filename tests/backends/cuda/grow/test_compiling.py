"""A first fit and the self-check compile what they launch beforehand, on several threads."""

import threading

import numpy as np
import pytest

from gpuforest import (
    ExtraTreesRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gpuforest.backends import select
from gpuforest.backends.cuda import driver
from gpuforest.backends.cuda.runtime import gpu, sources
from gpuforest.backends.cuda.runtime.layout import CHUNK
from gpuforest.backends.cuda.runtime.signature import kernel_names
from gpuforest.check import report

X = np.random.default_rng(0).integers(-9, 9, (CHUNK + 1, 2)).astype(float)
Y = abs(X[:, 0] * X[:, 1]) / 30
SETTINGS = {"n_estimators": 1, "max_depth": 4, "random_state": 0, "device": "cuda", "n_jobs": 4}
STUMP = {"max_depth": 1, "bootstrap": False}
FITS = {
    "regressor": (RandomForestRegressor, 600, Y, {}),
    "few rows": (RandomForestRegressor, 100, Y, {}),
    "a stump of many rows": (
        RandomForestRegressor,
        len(X),
        Y,
        STUMP,
    ),
    "counts": (RandomForestRegressor, 600, Y, {"criterion": "poisson"}),
    "classes": (RandomForestClassifier, 600, np.digitize(Y, [0.2, 1]), {}),
    "many rows of classes": (RandomForestClassifier, len(X), np.digitize(Y, [0.2, 1]), STUMP),
    "outputs": (RandomForestRegressor, 600, X, {}),
    "medians": (RandomForestRegressor, len(X), Y, STUMP | {"criterion": "absolute_error"}),
    "sets": (RandomForestRegressor, 100, Y, {"categorical_features": [1]}),
    "random": (ExtraTreesRegressor, 600, Y, {}),
    "random sets": (ExtraTreesRegressor, 600, Y, {"categorical_features": [1]}),
}


@pytest.mark.parametrize(("kind", "n_rows", "y", "options"), FITS.values(), ids=FITS)
def test_a_fit_compiles_ahead_just_what_grows_its_trees(
    emulator, monkeypatch, kind, n_rows, y, options
):
    launched = {}

    def launch(index, source, name, *rest):
        launched.setdefault(source, name)
        emulator.launch(index, source, name, *rest)

    monkeypatch.setattr(driver, "launch", launch)
    kind(**SETTINGS | options).fit(X[:n_rows], y[:n_rows])
    assert emulator.compiled <= launched.keys()
    later = {launched[source] for source in launched.keys() - emulator.compiled}
    assert later - {"list_leaves"} == {"fill_bins"}  # These come before and after growth.


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "absolute_error", "max_features": 0.5, "early_stopping": True}],
    ids=["usual", "all files"],
)
def test_a_booster_compiles_ahead_just_what_it_launches(emulator, monkeypatch, options):
    launched = {}

    def launch(index, source, name, *rest):
        launched.setdefault(source, name)
        emulator.launch(index, source, name, *rest)

    monkeypatch.setattr(driver, "launch", launch)
    model = HistGradientBoostingRegressor(max_iter=1, max_depth=2, device="cuda", n_jobs=4)
    model.set_params(random_state=0, **options).fit(X[:200], Y[:200])
    assert emulator.compiled <= launched.keys()
    assert {launched[source] for source in launched.keys() - emulator.compiled} == {"fill_bins"}


def test_sources_are_compiled_at_the_same_time(emulator, monkeypatch):
    together, threads = threading.Barrier(4, timeout=60), set()

    def compile_source(index, source):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            together.wait()

    monkeypatch.setattr(driver, "compile_source", compile_source)
    RandomForestRegressor(**SETTINGS).fit(X[:600], Y[:600])
    assert len(threads) == 4 and not together.broken


def test_one_thread_compiles_only_as_it_launches(emulator):
    RandomForestRegressor(**SETTINGS | {"n_jobs": 1}).fit(X[:100], Y[:100])
    assert emulator.launches and not emulator.compiled


def test_a_fit_goes_on_if_compiling_ahead_finds_the_card_full(emulator, monkeypatch):
    def compile_source(index, source):
        raise MemoryError

    monkeypatch.setattr(driver, "compile_source", compile_source)
    assert RandomForestRegressor(**SETTINGS).fit(X[:100], Y[:100]).device_ == "cuda:0"


def test_the_check_first_compiles_the_very_texts_that_launches_use(emulator, monkeypatch):
    monkeypatch.setattr(select, "count_threads", lambda n_jobs: 4)
    monkeypatch.setattr(report, "STAGES", {})
    monkeypatch.setattr(report, "REFERENCES", {})
    report.check()
    assert emulator.compiled == {
        gpu.prepare(kernel_names(text)[0], frozenset(variant.items()))[0]
        for file, text in sources.files().items()
        if file.endswith(".cu")
        for variant in sources.variants(file)
    }
