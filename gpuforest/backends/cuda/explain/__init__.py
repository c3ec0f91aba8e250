"""Explanations on a GPU: SHAP values, the targets behind quantiles, importances and similar rows.

It may import `core`, `model`, `backends.cuda.data`, `backends.cuda.driver`, `backends.cuda.errors`,
`backends.cuda.runtime` and `backends.protocol`.
"""
