"""The steps of a fit, which a local fit and one on Dask share, and the model that they leave.

It may import `core`, `model`, `backends` and `tables`.
"""
