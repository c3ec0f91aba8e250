"""The random choices of a fit that are made once for every back end, and their probabilities.

It may import `core` and `backends.protocol`.
"""
