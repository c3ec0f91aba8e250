"""The benchmarks keep up with the package, and time only what they say they do."""

import json
import sys
import time
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import (
    boosted_accuracy,
    boosters,
    boosting,
    choice,
    estimates,
    first_run,
    gpu_host,
    peers,
    tuned_boosting,
    workloads,
)
from gpuforest.backends.estimates import RATES


def test_the_hosts_share_of_a_gpu_fit_is_timed_stage_by_stage(monkeypatch, capsys):
    monkeypatch.setattr(gpu_host, "N_ROWS", 1000)
    gpu_host.main()
    printed = capsys.readouterr().out
    for stage in "Edges", "Ordering rows", "Trees from downloaded arrays":
        assert f"| {stage} |" in printed


@pytest.mark.parametrize(("used", "is_timed"), [("cuda:0", True), ("cpu", False)])
def test_xgboost_is_a_peer_on_a_gpu_only_if_it_runs_there(monkeypatch, capsys, used, is_timed):
    config = json.dumps({"learner": {"generic_param": {"device": used}}})
    booster = SimpleNamespace(save_config=lambda: config, inplace_predict=lambda X, **_: X[:, 0])
    xgboost = SimpleNamespace(
        __spec__=ModuleSpec("xgboost", None),
        DMatrix=lambda *_: None,
        QuantileDMatrix=lambda *_, **__: None,
        train=lambda *_: booster,
    )
    monkeypatch.setitem(sys.modules, "xgboost", xgboost)
    assert ("XGBoost" in peers.available("cuda")) == is_timed

    def constant(case, *_):
        return lambda *_: boosters.Model(lambda X: np.zeros(len(X)), lambda: case.n_rounds)

    monkeypatch.setitem(boosting.CASES, "cuda", [boosting.Case(50, 3, 0, 2)])
    monkeypatch.setitem(boosters.PEERS, "XGBoost", constant)
    monkeypatch.setattr(boosters, "ours", constant)
    boosting.run(1, "cuda")
    printed = capsys.readouterr().out
    assert ("Lead over XGBoost" in printed) == ("x |" in printed) == is_timed


@pytest.mark.parametrize("extra", ["weights", "validation", "own loop"])
def test_boosters_at_equal_settings_reach_about_the_same_loss(extra):
    case = boosting.Case(2000, 5, 0, 5, 8, extra, depth=3)
    found = boosting.compare(case, boosting.make(case), ["scikit-learn"], 1, "cpu", time.time)
    assert found["gpuforest"].loss == pytest.approx(found["scikit-learn"].loss, 0.03)


def test_a_booster_that_grows_too_few_rounds_is_not_timed():
    case = boosting.Case(50, 3, 0, 2)
    with pytest.raises(RuntimeError, match="grew 1 rounds"):
        boosting.measure(lambda *_: boosters.Model(None, lambda: 1), case, boosting.make(case), int)


@pytest.fixture
def small_jobs(monkeypatch):
    for name, value in {"N_ROWS": 300, "N_FEATURES": 4, "N_TREES": 1, "N_SEARCHES": 1}.items():
        monkeypatch.setattr(estimates, name, value)


def test_the_check_of_the_estimates_uses_every_rate(small_jobs):
    assert {name for _, work, _ in estimates.jobs(1) for name in work.units} == set(RATES)


def test_the_check_of_the_estimates_times_each_job_on_both_devices(
    cuda, small_jobs, monkeypatch, capsys
):
    monkeypatch.setattr(estimates, "seconds_to_start", lambda: 1.0)  # It needs a real CuPy.
    estimates.run(1)
    rows = [line for line in capsys.readouterr().out.splitlines() if "| CPU, " in line]
    assert len(rows[1:]) == len(list(estimates.jobs(1)))


@pytest.mark.parametrize(
    ("estimated", "taken", "words"),
    [(3, 2.5, "GPU, rightly"), (3, 1.5, "too small"), (3, 0.9, "SLOWER"), (1, 3, "missing a gain")],
)
def test_a_wrong_estimate_is_named(estimated, taken, words):
    assert words in estimates.verdict(estimated, taken)


def test_a_first_run_is_timed_in_each_checkout_with_an_empty_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "gpuforest").mkdir()
    (tmp_path / "gpuforest" / "__init__.py").write_text("SECONDS = 8")
    (tmp_path / "cells.py").write_text(
        "import json, os, pathlib\n"
        "mark = pathlib.Path(os.environ['NUMBA_CACHE_DIR'], 'mark')\n"
        "seconds = 1 if mark.exists() else 2\n"
        "if not os.path.exists('benchmarks'): from gpuforest import SECONDS as seconds\n"
        "mark.touch()\n"
        "for title in 'ab': print(json.dumps([title, seconds, seconds]))\n"
    )
    monkeypatch.setattr(first_run, "NOTEBOOK", tmp_path / "cells.py")
    first_run.run(tmp_path)
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == "| All | 4.00 s (4.00) | 2.00 s (2.00) | 16.00 s (16.00) | 0.25 (0.25) |"


@pytest.fixture
def small_job(tmp_path):
    X, y = workloads.synthetic(600, 3)
    pd.DataFrame(X, columns=list("abc")).assign(target=y).to_parquet(path := tmp_path / "t.parquet")
    (job,) = workloads.from_files([str(path)])
    return job


def test_the_errors_of_models_are_held_out_and_beat_a_constant(small_job):
    constant, errors, _ = choice.measure(small_job, 1, "cpu")
    assert all(0.4 < error < constant for error in errors.values())  # The noise alone gives 0.5.
    tuned, _ = tuned_boosting.measure_gpuforest(tuned_boosting.sample_of(small_job, 0), 0)
    assert tuned == errors["Tuned booster"]


def test_boosters_are_compared_on_the_same_splits(small_job):
    ours, theirs = boosted_accuracy.losses(small_job, {"max_iter": 5}, 2, 1, "cpu")
    np.testing.assert_allclose(ours, theirs, rtol=0.02)
    assert ours[0] != pytest.approx(ours[1], rel=0.02)
