"""Models of earlier releases, whose trees drew rows by a rotation or kept fewer records.

Release 0.2.0 saved the files of format 2, and listed their samples in format2_rotation.json.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpuforest

DATA = Path(__file__).parents[1] / "data"
RECORDED = json.loads((DATA / "format2_rotation.json").read_text())
X, Y = np.column_stack([np.arange(40.0), np.arange(40) * 7 % 40]), np.arange(40) < 6


def load(name):
    return gpuforest.load(DATA / f"{name}.gpuforest")


def samples(model):
    return [rows.tolist() for rows in model.estimators_samples_]


def copies(model, folder):
    model.save(folder / "model")
    return model, gpuforest.load(folder / "model"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("name", ["rotation", "rotation_twice"])
def test_rotated_samples_survive_loading_saving_and_pickling(name, tmp_path):
    for model in copies(load(f"format2_{name}"), tmp_path):
        assert samples(model) == RECORDED[name]


def test_a_rotated_model_keeps_its_predictions_and_its_score():
    model = load("format2_rotation")
    assert model.predict_proba(X)[:, 1].tolist() == RECORDED["shares"]
    assert model.oob_score_ == RECORDED["oob_score"]


def test_a_warm_start_keeps_rotated_trees_and_adds_ones_that_draw_by_weight(tmp_path):
    old = load("format2_rotation").set_params(n_estimators=30, warm_start=True)
    new = clone(old).fit(X, Y)
    expected = RECORDED["rotation"] + samples(new)[22:]
    for model in copies(old.fit(X, Y), tmp_path):
        assert samples(model) == expected
        assert_array_equal(model.oob_decision_function_, new.oob_decision_function_)
        assert_array_equal(
            model.oob_importances(X, Y, random_state=0).importances,
            new.oob_importances(X, Y, random_state=0).importances,
        )


def test_a_rotated_model_has_the_importances_of_a_new_one(device):
    old = load("format2_rotation")
    expected = clone(old).fit(X, Y).oob_importances(X, Y, random_state=0).importances
    found = old.set_params(device=device).oob_importances(X, Y, random_state=0).importances
    assert expected[0].mean() > 0.05
    assert_array_equal(found, expected)


def test_a_rotated_model_notices_other_rows():
    model = load("format2_rotation")
    with pytest.raises(ValueError, match="do not reach the leaves"):
        model.oob_importances(X[::-1], Y)
    with pytest.raises(ValueError, match="oob_score with warm_start"):
        model.set_params(n_estimators=23, warm_start=True).fit(X[::-1], Y)


def test_a_weighted_model_of_format_1_has_todays_samples_and_goes_on(tmp_path):
    old, rows = load("format1_balanced"), (np.arange(24.0)[:, None], np.arange(24) < 3)
    recorded = json.loads((DATA / "format1_balanced.json").read_text())
    for model in (*copies(old, tmp_path), clone(old).fit(*rows)):
        assert samples(model) == recorded
    old.set_params(warm_start=True, oob_score=True, n_estimators=9).fit(*rows)
    assert_array_equal(old.oob_decision_function_, clone(old).fit(*rows).oob_decision_function_)


def test_a_checksum_of_some_rows_still_tells_the_targets(tmp_path):
    x = np.arange(20_000.0)[:, None]
    old = load("format2_long").set_params(n_estimators=3, warm_start=True)
    expected = clone(old).fit(x, x[:, 0]).oob_importances(x, x[:, 0], random_state=0).importances
    with pytest.raises(ValueError, match="y is not the one"):
        old.oob_importances(x, -x[:, 0])
    for model in copies(old.fit(x, x[:, 0]), tmp_path):
        assert_array_equal(model.oob_importances(x, x[:, 0], random_state=0).importances, expected)
