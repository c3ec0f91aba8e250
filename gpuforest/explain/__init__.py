"""Explanations of a fitted forest: SHAP values, contributions, quantiles, permutation
importances and similar rows.

These modules check the arguments and shape the results. A back end's `Predictor` runs the loops.

It may import `core`, `model`, `backends`, `tables` and `fit`.
"""
