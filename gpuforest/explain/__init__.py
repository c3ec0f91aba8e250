"""What looks inside a prediction: SHAP values, contributions and quantiles.

It may import `core`, `model`, `backends`, `tables` and `fit`.
"""
