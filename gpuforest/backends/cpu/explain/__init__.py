"""Explanations on the CPU: SHAP values, contributions, quantiles, importances and similar rows.

It may import `core`, `model`, `backends.cpu.data`, `backends.cpu.predict`, `backends.cpu.simd`,
`backends.protocol` and `backends.sampling`.
"""
