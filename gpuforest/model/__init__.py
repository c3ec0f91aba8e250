"""The fitted model: the arrays of its trees, and what is computed from them.

It may import `core`.
"""
