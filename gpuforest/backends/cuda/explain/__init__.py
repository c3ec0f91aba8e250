"""Explanations on a GPU: SHAP values, kept targets, importances and similar rows.

It may import `core`, `model`, `backends.cuda.data`, `backends.cuda.driver`, `backends.cuda.errors`,
`backends.cuda.runtime` and `backends.protocol`.
"""
