"""The tables that explain a forest: for SHAP values, contributions and quantiles.

They are built once on the host, and both back ends read them.

It may import `core`, `model.leaves`, `model.nodes` and `model.tree`.
"""
